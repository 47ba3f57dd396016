// A text file in the cache folder: a version line, then rows with tabs between their fields.
#pragma once

#include <string>
#include <vector>

#include "base/log.h"

namespace pumice::engine {

/// A file that cannot be read or written costs only what it holds, with a warning.
class TableFile {
 public:
  using Row = std::vector<std::string>;

  /// An empty `path` keeps nothing on disk.
  TableFile(std::string path, std::string version_line, Log log)
      : path_(std::move(path)), version_line_(std::move(version_line)), log_(std::move(log)) {}

  const std::string& path() const { return path_; }
  std::vector<Row> read() const;
  /// Returns whether the rows are now on disk.
  bool write(const std::vector<Row>& rows) const;

 private:
  std::string path_, version_line_;
  Log log_;
};

}  // namespace pumice::engine

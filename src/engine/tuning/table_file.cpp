#include "engine/tuning/table_file.h"

#include <sstream>

#include "base/system.h"
#include "pumice/error.h"

namespace pumice::engine {
namespace {

bool read_line(std::istream& text, std::string& line) {
  if (!std::getline(text, line)) return false;
  if (line.ends_with('\r')) line.pop_back();
  return true;
}

}  // namespace

std::vector<TableFile::Row> TableFile::read() const {
  const std::optional<std::string> contents = path_.empty() ? std::nullopt : read_file(path_);
  if (!contents) return {};
  std::istringstream text(*contents);
  std::string line;
  if (!read_line(text, line) || !line.ends_with(version_line_)) {
    log_(LogLevel::warning, "ignoring {}, which does not start with '{}'", path_, version_line_);
    return {};
  }
  std::vector<Row> rows;
  while (read_line(text, line)) {
    std::istringstream fields(line);
    Row& row = rows.emplace_back();
    for (std::string field; std::getline(fields, field, '\t');) row.push_back(field);
  }
  return rows;
}

bool TableFile::write(const std::vector<Row>& rows) const {
  if (path_.empty()) return false;
  std::string text = version_line_ + "\n";
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) text.append(row[i]).append(i + 1 < row.size() ? "\t" : "\n");
  }
  try {
    write_file_atomically(path_, {std::as_bytes(std::span(text))});
    return true;
  } catch (const Error& error) {
    log_(LogLevel::warning, "the choice of kernels will not outlast this process: {}", error.what());
    return false;
  }
}

}  // namespace pumice::engine

// Which variant to use for each problem: what tuning found, and what is known to fail on this device and driver.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "engine/tuning/table_file.h"

namespace pumice::engine {

/// A variant for each of some problems.
using Choices = std::map<std::string, std::string>;

/// Kept in a text file: a version line, then "use" or "avoid", a problem and a variant on each line, with tabs between.
/// A variant to use serves all sizes up to the same powers of two, and one to avoid is avoided at every size.
/// Thread-safe. A file that cannot be read or written only costs the tuning.
class SavedChoices {
 public:
  /// An empty `path` keeps nothing on disk.
  SavedChoices(std::string path, Log log);

  /// The variants that tuning found for this problem and for its size class, in that order.
  std::vector<std::string> tuned(const std::string& problem) const;
  bool is_avoided(const std::string& problem, const std::string& variant) const;
  void use(const Choices& winners);
  /// Unless `lasting`, only until the device is closed.
  void avoid(const std::string& problem, const std::string& variant, bool lasting = true);

 private:
  using Entry = std::pair<std::string, std::string>;
  void read();
  void index();
  void write() const;

  TableFile file_;
  mutable std::mutex mutex_;
  Choices used_;
  /// Whether each is kept in the file.
  std::map<Entry, bool> avoided_;
  /// The same two, by size class and without sizes.
  std::map<std::string, std::vector<std::string>> used_in_class_;
  std::set<Entry> avoided_at_any_size_;
};

}  // namespace pumice::engine

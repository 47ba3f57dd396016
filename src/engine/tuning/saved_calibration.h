// What `calibrate` measured on this device, and the variant that this suggests for a problem of any model.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "engine/tuning/table_file.h"
#include "kernels/size_class.h"

namespace pumice::engine {

struct Measurement {
  kernels::SizeClass size_class;
  std::string variant;
  bool is_right;
  int64_t nanoseconds;  ///< 0 if it was not timed.
};

/// Its rows are "time", a kind, its sizes, a variant and nanoseconds; or "wrong", a kind and a variant. The first time
/// of a size class is that of the default rules' variant. Thread-safe.
class SavedCalibration {
 public:
  SavedCalibration(std::string path, Log log);

  bool is_wrong(const std::string& kind, const std::string& variant) const;
  /// Which of `variants` was fastest at similar sizes; nothing unless it was clearly faster than the first.
  std::optional<size_t> fastest(const kernels::SizeClass& size_class, const std::vector<std::string>& variants) const;
  /// These replace earlier measurements of the same variants. Returns the file, or nothing if they were not saved.
  std::string add(const std::vector<Measurement>& measurements);

 private:
  using Times = std::vector<std::pair<std::string, int64_t>>;
  void set_time(const kernels::SizeClass& size_class, const std::string& variant, int64_t nanoseconds);

  TableFile file_;
  mutable std::mutex mutex_;
  std::map<kernels::SizeClass, Times> times_;
  std::set<std::pair<std::string, std::string>> wrong_;
};

}  // namespace pumice::engine

#include "engine/tuning/saved_calibration.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace pumice::engine {
namespace {

// Times are compared by their natural logarithms, and sizes by their binary ones.
/// What a variant is taken to lose against the default rules, at sizes where it was not timed.
constexpr double untimed_loss = 0.15;
/// The rules are overruled only by more than timings wander.
constexpr double least_gain = 0.14;
/// Sizes further away than this say nothing.
constexpr double furthest = 4;

double distance(const std::vector<int64_t>& a, const std::vector<int64_t>& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double ratio =
        static_cast<double>(std::max<int64_t>(a[i], 1)) / static_cast<double>(std::max<int64_t>(b[i], 1));
    squares += std::pow(std::log2(ratio), 2);
  }
  return std::sqrt(squares);
}

std::vector<int64_t> parse_numbers(const std::string& text) {
  std::istringstream words(text);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; words >> number;) numbers.push_back(number);
  return numbers;
}

}  // namespace

SavedCalibration::SavedCalibration(std::string path, Log log)
    : file_(std::move(path), "pumice calibration 1", std::move(log)) {
  for (const TableFile::Row& row : file_.read()) {
    if (row.size() == 3 && row[0] == "wrong") wrong_.emplace(row[1], row[2]);
    if (row.size() != 5 || row[0] != "time") continue;
    if (const std::vector<int64_t> time = parse_numbers(row[4]); time.size() == 1)
      set_time({row[1], parse_numbers(row[2])}, row[3], time[0]);
  }
}

void SavedCalibration::set_time(const kernels::SizeClass& size_class, const std::string& variant, int64_t nanoseconds) {
  if (nanoseconds <= 0 || size_class.sizes.empty()) return;
  Times& times = times_[size_class];
  const auto found = std::ranges::find(times, variant, &Times::value_type::first);
  (found != times.end() ? *found : times.emplace_back(variant, 0)).second = nanoseconds;
}

bool SavedCalibration::is_wrong(const std::string& kind, const std::string& variant) const {
  const std::lock_guard lock(mutex_);
  return !wrong_.empty() && wrong_.contains({kind, variant});
}

std::optional<size_t> SavedCalibration::fastest(const kernels::SizeClass& size_class,
                                                const std::vector<std::string>& variants) const {
  const std::lock_guard lock(mutex_);
  std::vector<double> losses(variants.size());
  double total_weight = 0;
  for (auto at = times_.lower_bound({size_class.kind}); at != times_.end() && at->first.kind == size_class.kind; ++at) {
    const auto& [measured, times] = *at;
    if (measured.sizes.size() != size_class.sizes.size()) continue;
    const double apart = distance(measured.sizes, size_class.sizes);
    if (apart > furthest) continue;
    const double weight = std::pow(0.25 + apart * apart, -2);
    total_weight += weight;
    for (size_t i = 0; i < variants.size(); ++i) {
      const auto timed = std::ranges::find(times, variants[i], &Times::value_type::first);
      const double loss = timed == times.end()
                              ? untimed_loss
                              : std::log(static_cast<double>(timed->second) / static_cast<double>(times[0].second));
      // The first variant is the rules' choice for these sizes, so it does no worse than their choice for those.
      losses[i] += weight * (i == 0 ? std::min(loss, 0.0) : loss);
    }
  }
  if (total_weight == 0 || variants.empty()) return std::nullopt;
  const auto best = static_cast<size_t>(std::ranges::min_element(losses) - losses.begin());
  return losses[0] - losses[best] > least_gain * total_weight ? std::optional(best) : std::nullopt;
}

std::string SavedCalibration::add(const std::vector<Measurement>& measurements) {
  const std::lock_guard lock(mutex_);
  for (const Measurement& item : measurements) wrong_.erase({item.size_class.kind, item.variant});
  for (const Measurement& item : measurements) {
    if (!item.is_right) wrong_.emplace(item.size_class.kind, item.variant);
    set_time(item.size_class, item.variant, item.nanoseconds);
  }
  std::vector<TableFile::Row> rows;
  for (const auto& [kind, variant] : wrong_) rows.push_back({"wrong", kind, variant});
  for (const auto& [size_class, times] : times_) {
    std::string sizes;
    for (const int64_t size : size_class.sizes) sizes += fmt::format("{}{}", sizes.empty() ? "" : " ", size);
    for (const auto& [variant, nanoseconds] : times)
      rows.push_back({"time", size_class.kind, sizes, variant, std::to_string(nanoseconds)});
  }
  return file_.write(rows) ? file_.path() : "";
}

}  // namespace pumice::engine

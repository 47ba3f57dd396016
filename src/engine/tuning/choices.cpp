#include "engine/tuning/choices.h"

#include <algorithm>
#include <bit>
#include <charconv>

namespace pumice::engine {
namespace {

// A problem reads as "matmul [5, 24] [24, 72] fp32 #1a2b3c4d": the family, the sizes, the precision and the structure.

std::string without_sizes(const std::string& problem) {
  const size_t first = problem.find('[');
  const size_t last = problem.rfind(']');
  return first < last && last != std::string::npos ? problem.substr(0, first) + problem.substr(last + 1) : problem;
}

/// With each size rounded up to a power of two.
std::string size_class(const std::string& problem) {
  std::string text = without_sizes(problem);
  const size_t end = problem.rfind(']');
  for (size_t at = problem.find('['); at < end && end != std::string::npos; ++at) {
    uint64_t size = 0;
    const auto [next, error] = std::from_chars(problem.data() + at, problem.data() + end, size);
    if (error != std::errc()) continue;
    text += fmt::format(" {}", std::bit_width(std::max<uint64_t>(size, 1) - 1));
    at = next - problem.data();
  }
  return text;
}

}  // namespace

SavedChoices::SavedChoices(std::string path, Log log) : file_(std::move(path), "pumice tuning 1", std::move(log)) {
  read();
  index();
}

std::vector<std::string> SavedChoices::tuned(const std::string& problem) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> variants;
  if (const auto exact = used_.find(problem); exact != used_.end()) variants.push_back(exact->second);
  if (const auto alike = used_in_class_.find(size_class(problem)); alike != used_in_class_.end())
    variants.insert(variants.end(), alike->second.begin(), alike->second.end());
  return variants;
}

bool SavedChoices::is_avoided(const std::string& problem, const std::string& variant) const {
  const std::lock_guard lock(mutex_);
  return avoided_at_any_size_.contains({without_sizes(problem), variant});
}

void SavedChoices::use(const Choices& winners) {
  const std::lock_guard lock(mutex_);
  read();  // Another process may have added to the file.
  for (const auto& [problem, variant] : winners) used_[problem] = variant;
  index();
  write();
}

void SavedChoices::avoid(const std::string& problem, const std::string& variant, bool lasting) {
  const std::lock_guard lock(mutex_);
  read();
  avoided_[{problem, variant}] |= lasting;
  index();
  if (lasting) write();
}

void SavedChoices::index() {
  used_in_class_.clear();
  for (const auto& [problem, variant] : used_) used_in_class_[size_class(problem)].push_back(variant);
  for (const auto& [entry, lasting] : avoided_) avoided_at_any_size_.emplace(without_sizes(entry.first), entry.second);
}

void SavedChoices::read() {
  for (const TableFile::Row& row : file_.read()) {
    if (row.size() != 3) continue;
    if (row[0] == "use") used_.emplace(row[1], row[2]);
    if (row[0] == "avoid") avoided_[{row[1], row[2]}] = true;
  }
}

void SavedChoices::write() const {
  std::vector<TableFile::Row> rows;
  for (const auto& [problem, variant] : used_) rows.push_back({"use", problem, variant});
  for (const auto& [entry, lasting] : avoided_) {
    if (lasting) rows.push_back({"avoid", entry.first, entry.second});
  }
  file_.write(rows);
}

}  // namespace pumice::engine

#include "engine/tuning/choices.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <sstream>

#include "base/system.h"
#include "pumice/error.h"

namespace pumice::engine {
namespace {

constexpr std::string_view version_line = "pumice tuning 1";

bool read_line(std::istream& text, std::string& line) {
  if (!std::getline(text, line)) return false;
  if (line.ends_with('\r')) line.pop_back();
  return true;
}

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

SavedChoices::SavedChoices(std::string path, Log log) : path_(std::move(path)), log_(std::move(log)) {
  read();
  index();
}

size_t SavedChoices::choose(const std::string& problem, const std::vector<std::string>& variants) const {
  const std::lock_guard lock(mutex_);
  const std::string kernel = without_sizes(problem);
  const auto works = [&](const std::string& variant) { return !avoided_at_any_size_.contains({kernel, variant}); };
  std::vector<std::string> tuned;
  if (const auto exact = used_.find(problem); exact != used_.end()) tuned.push_back(exact->second);
  if (const auto alike = used_in_class_.find(size_class(problem)); alike != used_in_class_.end())
    tuned.insert(tuned.end(), alike->second.begin(), alike->second.end());
  for (const std::string& variant : tuned) {
    const auto found = std::find(variants.begin(), variants.end(), variant);
    if (found != variants.end() && works(variant)) return found - variants.begin();
  }
  return std::find_if(variants.begin(), variants.end(), works) - variants.begin();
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
  const std::optional<std::string> contents = path_.empty() ? std::nullopt : read_file(path_);
  if (!contents) return;
  std::istringstream text(*contents);
  std::string line;
  if (!read_line(text, line) || !line.ends_with(version_line)) {
    log_(LogLevel::warning, "ignoring {}, which does not start with '{}'", path_, version_line);
    return;
  }
  while (read_line(text, line)) {
    const size_t first = line.find('\t');
    const size_t last = line.rfind('\t');
    if (first == last) continue;
    std::pair entry(line.substr(first + 1, last - first - 1), line.substr(last + 1));
    if (line.starts_with("use\t")) used_.insert(entry);
    if (line.starts_with("avoid\t")) avoided_[entry] = true;
  }
}

void SavedChoices::write() const {
  if (path_.empty()) return;
  std::string text = fmt::format("{}\n", version_line);
  for (const auto& [problem, variant] : used_) text += fmt::format("use\t{}\t{}\n", problem, variant);
  for (const auto& [entry, lasting] : avoided_) {
    if (lasting) text += fmt::format("avoid\t{}\t{}\n", entry.first, entry.second);
  }
  try {
    write_file_atomically(path_, {std::as_bytes(std::span(text))});
  } catch (const Error& error) {
    log_(LogLevel::warning, "the choice of kernels will not outlast this process: {}", error.what());
  }
}

}  // namespace pumice::engine

#include "engine/choices.h"

#include <algorithm>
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

}  // namespace

SavedChoices::SavedChoices(std::string path, Log log) : path_(std::move(path)), log_(std::move(log)) { read(); }

size_t SavedChoices::choose(const std::string& problem, const std::vector<std::string>& variants) const {
  const std::lock_guard lock(mutex_);
  const auto works = [&](const std::string& variant) { return !avoided_.contains({problem, variant}); };
  if (const auto tuned = used_.find(problem); tuned != used_.end() && works(tuned->second)) {
    const auto found = std::find(variants.begin(), variants.end(), tuned->second);
    if (found != variants.end()) return found - variants.begin();
  }
  return std::find_if(variants.begin(), variants.end(), works) - variants.begin();
}

bool SavedChoices::is_avoided(const std::string& problem, const std::string& variant) const {
  const std::lock_guard lock(mutex_);
  return avoided_.contains({problem, variant});
}

void SavedChoices::use(const Choices& winners) {
  const std::lock_guard lock(mutex_);
  read();  // Another process may have added to the file.
  for (const auto& [problem, variant] : winners) used_[problem] = variant;
  write();
}

void SavedChoices::avoid(const std::string& problem, const std::string& variant, bool lasting) {
  const std::lock_guard lock(mutex_);
  read();
  avoided_[{problem, variant}] |= lasting;
  if (lasting) write();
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

#include "engine/tuning/known_spills.h"

#include <charconv>

namespace pumice::engine {
namespace {

std::string key_of(uint64_t module) { return fmt::format("{:016x}", module); }

}  // namespace

KnownSpills::KnownSpills(std::string path, Log log) : file_(std::move(path), "pumice spills 1", std::move(log)) {
  read();
}

uint32_t KnownSpills::of(uint64_t module) const {
  const std::lock_guard lock(mutex_);
  if (spills_.empty()) return 0;
  const auto found = spills_.find(key_of(module));
  return found == spills_.end() ? 0 : found->second;
}

void KnownSpills::add(const std::map<uint64_t, uint32_t>& spills) {
  const std::lock_guard lock(mutex_);
  read();  // Another process may have added to the file.
  for (const auto& [module, count] : spills) spills_[key_of(module)] = count;
  std::vector<TableFile::Row> rows;
  rows.reserve(spills_.size());
  for (const auto& [module, count] : spills_) rows.push_back({module, std::to_string(count)});
  file_.write(rows);
}

void KnownSpills::read() {
  for (const TableFile::Row& row : file_.read()) {
    if (row.size() == 2) std::from_chars(row[1].data(), row[1].data() + row[1].size(), spills_[row[0]]);
  }
}

}  // namespace pumice::engine

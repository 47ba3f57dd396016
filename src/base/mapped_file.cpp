#include "base/mapped_file.h"

#include <map>
#include <mutex>

#include "base/error.h"

namespace pumice {

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  static std::mutex mutex;
  static std::multimap<std::string, std::weak_ptr<const MappedFile>> alive;
  auto file = std::make_shared<const MappedFile>(path);
  const std::lock_guard lock(mutex);
  std::erase_if(alive, [](const auto& entry) { return entry.second.expired(); });
  // A program that compiles many temporary files must not run out of descriptors.
  constexpr size_t few_files = 64;
  if (alive.size() > few_files) {
    for (const auto& [name, entry] : alive) {
      if (const auto other = entry.lock()) other->close_if_deleted();
    }
  }
  for (auto [entry, end] = alive.equal_range(path); entry != end; ++entry) {
    if (auto known = entry->second.lock(); known && known->is_same_file(*file) && known->is_unchanged()) return known;
  }
  alive.emplace(path, file);
  return file;
}

void MappedFile::require_unchanged() const {
  if (!watch_ || is_unchanged()) return;
  fail(ErrorKind::invalid_file,
       "'{}' has changed since the model was loaded, and this call reads weights from it; load the model again. To "
       "replace a file that is in use, save under another name and rename that over it",
       path_);
}

}  // namespace pumice

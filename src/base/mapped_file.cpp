#include "base/mapped_file.h"

#include <map>
#include <mutex>

namespace pumice {

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<const MappedFile>> alive;
  auto file = std::make_shared<const MappedFile>(path);
  const std::lock_guard lock(mutex);
  std::erase_if(alive, [](const auto& entry) { return entry.second.expired(); });
  if (auto known = alive[path].lock(); known && known->identity_ == file->identity_) return known;
  alive[path] = file;
  return file;
}

}  // namespace pumice

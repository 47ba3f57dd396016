#include "base/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <utility>

#include "base/error.h"

namespace pumice {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::error_code write_parts(const std::string& path, std::initializer_list<std::span<const std::byte>> parts) {
  File file(std::fopen(path.c_str(), "wbx"));
  bool written = file != nullptr;
  for (const auto& part : parts) {
    written = written && (part.empty() || std::fwrite(part.data(), part.size(), 1, file.get()) == 1);
  }
  if (written && std::fclose(file.release()) == 0) return {};
  return {errno, std::generic_category()};
}

}  // namespace

std::shared_ptr<void> open_vulkan_library() {
  for (const char* name : {"libvulkan.so.1", "libvulkan.so", "libvulkan.1.dylib", "libMoltenVK.dylib"}) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return {library, dlclose};
  }
  return nullptr;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

std::string default_cache_dir() {
  if (const std::string folder = environment("XDG_CACHE_HOME"); !folder.empty()) return folder + "/pumice";
  if (const std::string home = environment("HOME"); !home.empty()) return home + "/.cache/pumice";
  return "";
}

std::optional<std::string> read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) return std::nullopt;
  std::string contents;
  std::array<char, 65536> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get()))
    contents.append(block.data(), count);
  if (std::ferror(file.get()) != 0) return std::nullopt;
  return contents;
}

void write_file_atomically(const std::string& path, std::initializer_list<std::span<const std::byte>> parts) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::random_device random;
  const std::string temporary = fmt::format("{}.{:08x}{:08x}.tmp", path, random(), random());
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (!error) error = write_parts(temporary, parts);
  if (!error) std::filesystem::rename(temporary, path, error);
  if (error) {
    static_cast<void>(std::remove(temporary.c_str()));
    fail(ErrorKind::invalid_file, "cannot write {}: {}", path, error.message());
  }
}

LockedFile::LockedFile(std::string path) : path_(std::move(path)) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), ignored);
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor_ < 0) return;
  // The last holder may have removed the file between our opening and our locking it.
  struct stat status {};
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 || fstat(descriptor_, &status) != 0 || status.st_nlink == 0) {
    close(std::exchange(descriptor_, -1));
  }
}

LockedFile::~LockedFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<char> LockedFile::read() const {
  char letter = 0;
  return descriptor_ >= 0 && pread(descriptor_, &letter, 1, 0) == 1 ? std::optional(letter) : std::nullopt;
}

void LockedFile::write(char letter) const {
  if (descriptor_ >= 0 && pwrite(descriptor_, &letter, 1, 0) != 1) remove();
}

void LockedFile::remove() const {
  if (descriptor_ >= 0) unlink(path_.c_str());
}

}  // namespace pumice

// Every system call that the library makes on Linux, Android and macOS.
#ifndef _WIN32

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/system.h"

namespace pumice {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

struct Descriptor {
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  int number;
};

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

std::FILE* open_file(const std::string& path, FileMode mode) {
  return std::fopen(path.c_str(), mode == FileMode::read ? "rb" : "wbx");
}

MappedFile::MappedFile(const std::string& path) : path_(path) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::invalid_file, "cannot read '{}': {}", path, reason);
  };
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) refuse(std::generic_category().message(errno));
  if (!S_ISREG(status.st_mode)) refuse(S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file");
#ifdef __APPLE__
  const timespec changed = status.st_ctimespec;
#else
  const timespec changed = status.st_ctim;
#endif
  identity_ = {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
               int64_t{changed.tv_sec} * 1'000'000'000 + changed.tv_nsec};
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (address == MAP_FAILED) refuse(std::generic_category().message(errno));
  bytes_ = {static_cast<const std::byte*>(address), size};
  owner_ = std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); });
}

LockedFile::LockedFile(std::string path) : path_(std::move(path)) {
  make_folder_for(path_);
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

void LockedFile::write(char letter) {
  if (descriptor_ >= 0 && pwrite(descriptor_, &letter, 1, 0) != 1) remove();
}

void LockedFile::remove() {
  if (descriptor_ >= 0) unlink(path_.c_str());
}

}  // namespace pumice

#endif

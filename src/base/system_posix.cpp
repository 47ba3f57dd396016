// Every system call that the library makes on Linux, Android and macOS.
#ifndef _WIN32

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <sys/syscall.h>
#endif

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/system.h"

namespace pumice {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// When the contents last changed, and when they or the name, links, owner or mode did.
struct Times {
  explicit Times(const struct stat& status) {
#ifdef __APPLE__
    const timespec written = status.st_mtimespec, touched = status.st_ctimespec;
#else
    const timespec written = status.st_mtim, touched = status.st_ctim;
#endif
    contents = {written.tv_sec, written.tv_nsec};
    anything = {touched.tv_sec, touched.tv_nsec};
  }
  std::pair<int64_t, int64_t> contents, anything;
};

bool is_same_inode(const struct stat& a, const struct stat& b) { return a.st_dev == b.st_dev && a.st_ino == b.st_ino; }

/// In the order in which to try them.
std::vector<std::string> vulkan_library_paths() {
#ifdef __APPLE__
  // For a bare name, macOS searches neither /usr/local/lib, where the Vulkan SDK installs, nor Homebrew's folder.
  std::vector<std::string> paths;
  // An app's own copy comes first. Elsewhere a loader is preferred to MoltenVK alone, which has no layers.
  const auto names = {"libvulkan.1.dylib", "libMoltenVK.dylib"};
  for (const char* name : names) paths.push_back(std::string("@executable_path/../Frameworks/") + name);
  std::vector<std::string> folders{"", "/opt/homebrew/lib/", "/usr/local/lib/"};
  if (const std::string sdk = environment("VULKAN_SDK"); !sdk.empty()) folders.insert(folders.begin(), sdk + "/lib/");
  for (const char* name : names) {
    for (const std::string& folder : folders) paths.push_back(folder + name);
  }
  return paths;
#else
  return {"libvulkan.so.1", "libvulkan.so"};
#endif
}

}  // namespace

struct MappedFile::Watch {
  Watch() = default;
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() {
    if (descriptor >= 0) close(descriptor);
  }

  std::mutex mutex;
  int descriptor = -1;
  std::filesystem::path absolute_path;
  struct stat status {};
  bool has_changed = false;
};

void call_at_exit(void (*handler)()) { static_cast<void>(std::atexit(handler)); }

bool call_first_at_exit([[maybe_unused]] void (*handler)()) {
#ifdef __GLIBC__
  // glibc destroys the main thread's variables only in `exit`, before anything else.
  struct AtThreadEnd {
    ~AtThreadEnd() { handler(); }
    void (*handler)();
  };
  if (syscall(SYS_gettid) != getpid()) return false;
  thread_local const AtThreadEnd hook{handler};
  return true;
#else
  return false;
#endif
}

void call_at_fork(void (*before)(), void (*in_child)()) { pthread_atfork(before, nullptr, in_child); }

void skip_earlier_exit_handlers() {
#ifdef __GLIBC__
  const auto finish = [](int status, void* /*argument*/) {
    std::fflush(nullptr);
    _exit(status);
  };
  on_exit(finish, nullptr);
#endif
}

std::shared_ptr<void> open_vulkan_library() {
  for (const std::string& path : vulkan_library_paths()) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return {library, dlclose};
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

MappedFile::MappedFile(const std::string& path) : path_(path), watch_(std::make_shared<Watch>()) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::invalid_file, "cannot read '{}': {}", path, reason);
  };
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = watch_->descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat& status = watch_->status;
  if (file < 0 || fstat(file, &status) != 0) refuse(std::generic_category().message(errno));
  if (!S_ISREG(status.st_mode)) refuse(S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file");
  std::error_code ignored;
  watch_->absolute_path = std::filesystem::absolute(path, ignored);
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (address == MAP_FAILED) refuse(std::generic_category().message(errno));
  bytes_ = {static_cast<const std::byte*>(address), size};
  owner_ = std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); });
}

std::shared_ptr<const std::byte> map_part(int descriptor, uint64_t offset, uint64_t size) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::invalid_file, "cannot map {} bytes from byte {} of the descriptor {}: {}", size, offset, descriptor,
         reason);
  };
  struct stat status {};
  if (fstat(descriptor, &status) != 0) refuse(std::generic_category().message(errno));
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  const auto whole = static_cast<uint64_t>(status.st_size);
  if (size == 0 || offset > whole || size > whole - offset) refuse(fmt::format("the file has {} bytes", whole));
  const uint64_t before = offset % static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  void* address = mmap(nullptr, before + size, PROT_READ, MAP_PRIVATE, descriptor, static_cast<off_t>(offset - before));
  if (address == MAP_FAILED) refuse(std::generic_category().message(errno));
  const std::shared_ptr<void> mapping(address, [length = before + size](void* start) { munmap(start, length); });
  return {mapping, static_cast<const std::byte*>(address) + before};
}

bool MappedFile::is_unchanged() const {
  const std::lock_guard lock(watch_->mutex);
  struct stat now {};
  if (watch_->has_changed || watch_->descriptor < 0) return !watch_->has_changed;
  // A network file system fails here once the file is gone.
  if (fstat(watch_->descriptor, &now) != 0) return false;
  const struct stat before = std::exchange(watch_->status, now);
  if (now.st_size != before.st_size || Times(now).contents != Times(before).contents) {
    watch_->has_changed = true;
  } else if (Times(now).anything != Times(before).anything) {
    // A writer may set the time of the contents back, as `cp -p` does. So some other change must explain this one.
    struct stat named {};
    const bool was_renamed = stat(watch_->absolute_path.c_str(), &named) != 0 || !is_same_inode(named, now);
    watch_->has_changed = !was_renamed && now.st_nlink == before.st_nlink && now.st_mode == before.st_mode &&
                          now.st_uid == before.st_uid && now.st_gid == before.st_gid;
  }
  return !watch_->has_changed;
}

bool MappedFile::is_same_file(const MappedFile& other) const {
  const std::scoped_lock lock(watch_->mutex, other.watch_->mutex);
  return is_same_inode(watch_->status, other.watch_->status);
}

void MappedFile::close_if_deleted() const {
  is_unchanged();
  const std::lock_guard lock(watch_->mutex);
  if (watch_->descriptor >= 0 && watch_->status.st_nlink == 0) close(std::exchange(watch_->descriptor, -1));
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

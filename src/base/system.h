// What we need of the operating system, apart from mapping files. Paths are UTF-8.
#pragma once

#include <cstddef>
#include <cstdio>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>

namespace pumice {

/// The system's Vulkan loader, which stays loaded while the pointer lives; null if there is none.
std::shared_ptr<void> open_vulkan_library();
void* find_symbol(void* library, const char* name);

/// Adds a handler, which runs at `exit` before those that were added earlier.
void call_at_exit(void (*handler)());
/// Where the system allows it, `handler` runs before all exit handlers if the main thread exits. Call it on that
/// thread.
bool call_first_at_exit(void (*handler)());
void call_at_fork(void (*before)(), void (*in_child)());
/// Makes `exit` flush the C streams and end the process, in place of running the handlers that were added so far. Only
/// glibc allows it.
void skip_earlier_exit_handlers();

/// Our folder within the user's cache folder; empty if the user has none.
std::string default_cache_dir();

enum class FileMode { read, create };
/// Null on failure, with `errno` set.
std::FILE* open_file(const std::string& path, FileMode mode);
bool file_exists(const std::string& path);
/// The path of `name` in the folder of `file`. Nothing if it leads out of that folder, by its spelling or by a symbolic
/// link. If `file` is itself a link, as in Hugging Face's cache, a link may also lead into the folder of its target.
std::optional<std::string> path_beside(const std::string& file, const std::string& name);
/// Makes the folders that the file `path` lies in.
std::error_code make_folder_for(const std::string& path);

/// Nothing if the file cannot be read.
std::optional<std::string> read_file(const std::string& path);
/// Writes `parts` to a new file and renames that to `path`, so that readers see all of it or none. Makes missing
/// folders. Throws `ErrorKind::invalid_file`.
void write_file_atomically(const std::string& path, std::initializer_list<std::span<const std::byte>> parts);
using WritePart = std::function<void(std::span<const std::byte>)>;
/// The same with the parts that `produce` writes. If that throws, `path` stays as it was.
void write_file_atomically(const std::string& path, const std::function<void(const WritePart&)>& produce);

/// A file of one letter, which no other thread or process has open in this way. If one has, or the file cannot be made,
/// it reads as empty and writing does nothing. The lock ends with the process, and what was written stays.
class LockedFile {
 public:
  explicit LockedFile(std::string path);
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile();

  std::optional<char> read() const;
  void write(char letter);
  void remove();

 private:
  std::string path_;
  int descriptor_;
};

}  // namespace pumice

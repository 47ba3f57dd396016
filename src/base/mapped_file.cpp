#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace pumice {
namespace {

[[noreturn]] void fail_to_read(const std::string& path) {
  fail(ErrorKind::invalid_file, "cannot read '{}': {}", path, std::generic_category().message(errno));
}

class Descriptor {
 public:
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  explicit Descriptor(const std::string& path) : number_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (number_ < 0) fail_to_read(path);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }
  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  return std::make_shared<const MappedFile>(path);
}

MappedFile::MappedFile(const std::string& path) : path_(path) {
  const Descriptor file(path);
  struct stat status {};
  if (::fstat(file.number(), &status) != 0) fail_to_read(path);
  if (S_ISDIR(status.st_mode)) fail(ErrorKind::invalid_file, "cannot read '{}': it is a directory", path);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::invalid_file, "cannot read '{}': it is not a regular file", path);
  if (status.st_size == 0) return;
  void* address = ::mmap(nullptr, static_cast<size_t>(status.st_size), PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_to_read(path);
  bytes_ = {static_cast<const std::byte*>(address), static_cast<size_t>(status.st_size)};
  owner_ = std::shared_ptr<void>(address, [size = bytes_.size()](void* start) { ::munmap(start, size); });
}

}  // namespace pumice

// A whole file, mapped read-only, so that weights are paged in as they are read and never held twice.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace pumice {

class MappedFile {
 public:
  /// Shared, so that tensors which borrow its bytes can own it. Throws `ErrorKind::invalid_file`.
  static std::shared_ptr<const MappedFile> open(const std::string& path) {
    return std::make_shared<const MappedFile>(path);
  }

  explicit MappedFile(const std::string& path);
  /// Stands for a file whose `bytes` the caller already holds, and keeps their `owner` alive.
  MappedFile(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
      : path_("(memory)"), bytes_(bytes), owner_(std::move(owner)) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

}  // namespace pumice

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
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(address_), size_}; }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  void* address_ = nullptr;
  size_t size_ = 0;
};

}  // namespace pumice

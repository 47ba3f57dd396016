// A whole file, mapped read-only, so that weights are paged in as they are read and never held twice.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace pumice {

class MappedFile {
 public:
  /// Shared, so that tensors which borrow its bytes can own it. While one is alive, opening the unchanged file gives it
  /// again, so that its methods find their common weights at the same addresses. Throws `ErrorKind::invalid_file`.
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  explicit MappedFile(const std::string& path);
  /// Stands for a file whose `bytes` the caller already holds, and keeps their `owner` alive.
  MappedFile(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
      : path_("(memory)"), bytes_(bytes), owner_(std::move(owner)) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }
  const std::string& path() const { return path_; }
  bool has_owner() const { return owner_ != nullptr; }

 private:
  std::string path_;
  std::array<int64_t, 4>
      identity_{};  ///< The volume, the file's number there, its size and the time of its last change.
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

}  // namespace pumice

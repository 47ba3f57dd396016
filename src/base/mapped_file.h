// A whole file, mapped read-only, so that weights are paged in as they are read and never held twice.
#pragma once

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
      : path_(in_memory), bytes_(bytes), owner_(std::move(owner)) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }
  const std::string& path() const { return path_; }
  bool is_on_disk() const { return path_ != in_memory; }
  /// Throws `ErrorKind::invalid_file` if the file was written to since it was mapped: `bytes` would then show the new
  /// contents, or raise SIGBUS. Renaming or deleting the file, or renaming another over it, does no harm.
  void require_unchanged() const;

 private:
  static constexpr const char* in_memory = "(memory)";

  /// The open file, with what the system said about it when it was mapped.
  struct Watch;

  // These three are in the file of each system.
  bool is_unchanged() const;
  bool is_same_file(const MappedFile& other) const;
  /// Closes the file if it has no name left by which it could be written to.
  void close_if_deleted() const;

  std::string path_;
  std::shared_ptr<Watch> watch_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

/// Maps `size` bytes of an open file, from any offset. Throws `ErrorKind::invalid_file`.
std::shared_ptr<const std::byte> map_part(int descriptor, uint64_t offset, uint64_t size);

}  // namespace pumice

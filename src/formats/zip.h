// The directory of a zip archive whose entries are stored uncompressed, as PyTorch writes them. Reads zip64.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

namespace pumice::formats {

struct ZipEntry {
  std::span<const std::byte> bytes;  ///< Within the archive.
  bool is_stored;                    ///< Neither compressed nor encrypted.
};

bool is_zip(std::span<const std::byte> file);
/// The entries by name. Throws `ErrorKind::invalid_file`.
std::map<std::string, ZipEntry> read_zip(std::span<const std::byte> file);

}  // namespace pumice::formats

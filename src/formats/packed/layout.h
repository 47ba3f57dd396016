// The frame of a packed file: a header, blocks of bytes, the index, and a trailer that finds the index.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace pumice::formats::packed {

/// Its first byte is not ASCII and its last is a line feed, so a transfer in text mode shows.
constexpr std::array<char, 8> file_tag{'\x89', 'P', 'U', 'M', 'I', 'C', 'E', '\n'};
constexpr uint64_t newest_version = 1;
constexpr uint64_t block_alignment = 16;

struct Header {
  std::array<char, 8> tag = file_tag;
  uint64_t version = newest_version;
};

struct Trailer {
  uint64_t index_offset, index_size, index_checksum;
  std::array<char, 8> tag = file_tag;
};

uint64_t checksum_of(std::span<const std::byte> bytes);

}  // namespace pumice::formats::packed

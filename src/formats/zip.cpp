#include "formats/zip.h"

#include <cstdint>

#include "base/error.h"

namespace pumice::formats {
namespace {

using Bytes = std::span<const std::byte>;

constexpr uint32_t local_header_mark = 0x04034b50;
constexpr uint32_t directory_entry_mark = 0x02014b50;
constexpr uint32_t end_mark = 0x06054b50;
constexpr uint32_t end64_mark = 0x06064b50;
constexpr uint32_t end64_locator_mark = 0x07064b50;
constexpr uint64_t end_size = 22;
constexpr uint64_t end64_locator_size = 20;
constexpr uint64_t directory_entry_size = 46;
constexpr uint64_t local_header_size = 30;
constexpr uint64_t longest_comment = 0xffff;
constexpr uint64_t in_zip64_field = 0xffffffff;

[[noreturn]] void damaged(const char* cause) {
  fail(ErrorKind::invalid_file, "the archive is damaged or cut short ({}); copy or export it again", cause);
}

Bytes part(Bytes bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) damaged("a record reaches past its end");
  return bytes.subspan(offset, size);
}

uint64_t number(Bytes bytes, uint64_t offset, unsigned width) {
  const Bytes digits = part(bytes, offset, width);
  uint64_t value = 0;
  for (unsigned i = 0; i < width; ++i) value |= static_cast<uint64_t>(digits[i]) << (8 * i);
  return value;
}

uint64_t find_end_record(Bytes file) {
  for (uint64_t comment = 0; comment <= longest_comment && comment + end_size <= file.size(); ++comment) {
    const uint64_t at = file.size() - end_size - comment;
    if (number(file, at, 4) == end_mark && number(file, at + 20, 2) <= comment) return at;
  }
  damaged("its directory is missing");
}

Bytes find_directory(Bytes file) {
  const uint64_t end = find_end_record(file);
  if (end < end64_locator_size || number(file, end - end64_locator_size, 4) != end64_locator_mark) {
    return part(file, number(file, end + 16, 4), number(file, end + 12, 4));
  }
  const Bytes end64 = part(file, number(file, end - end64_locator_size + 8, 8), 56);
  if (number(end64, 0, 4) != end64_mark) damaged("its zip64 record is missing");
  return part(file, number(end64, 48, 8), number(end64, 40, 8));
}

Bytes find_zip64_field(Bytes extra) {
  for (uint64_t at = 0; at + 4 <= extra.size(); at += 4 + number(extra, at + 2, 2)) {
    if (number(extra, at, 2) == 1) return part(extra, at + 4, number(extra, at + 2, 2));
  }
  return {};
}

ZipEntry read_entry(Bytes file, Bytes record, Bytes extra) {
  const Bytes zip64 = find_zip64_field(extra);
  uint64_t next_wide = 0;
  const auto widened = [&](uint64_t offset) {
    const uint64_t narrow = number(record, offset, 4);
    return narrow == in_zip64_field ? number(zip64, 8 * next_wide++, 8) : narrow;
  };
  const uint64_t size = widened(24);
  const uint64_t stored_size = widened(20);
  const uint64_t offset = widened(42);
  const Bytes header = part(file, offset, local_header_size);
  if (number(header, 0, 4) != local_header_mark) damaged("an entry has no header");
  const bool is_stored = number(record, 10, 2) == 0 && (number(record, 8, 2) & 1U) == 0;
  if (is_stored && size != stored_size) damaged("an entry has two sizes");
  const uint64_t start = offset + local_header_size + number(header, 26, 2) + number(header, 28, 2);
  return {part(file, start, stored_size), is_stored};
}

}  // namespace

bool is_zip(Bytes file) { return file.size() >= 4 && number(file, 0, 4) == local_header_mark; }

std::map<std::string, ZipEntry> read_zip(Bytes file) {
  const Bytes directory = find_directory(file);
  std::map<std::string, ZipEntry> entries;
  for (uint64_t at = 0; at < directory.size();) {
    const Bytes record = part(directory, at, directory_entry_size);
    if (number(record, 0, 4) != directory_entry_mark) damaged("its directory is garbled");
    const Bytes name = part(directory, at + record.size(), number(record, 28, 2));
    const Bytes extra = part(directory, at + record.size() + name.size(), number(record, 30, 2));
    entries.emplace(std::string(reinterpret_cast<const char*>(name.data()), name.size()),
                    read_entry(file, record, extra));
    at += record.size() + name.size() + extra.size() + number(record, 32, 2);
  }
  return entries;
}

}  // namespace pumice::formats

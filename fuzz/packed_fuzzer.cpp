// A packed file. The checksum of its index is put right first, or else no change to the index would get past it.
#include <cstring>

#include "formats/packed/layout.h"
#include "formats/packed/packed.h"
#include "fuzzing.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pumice;
  namespace packed = formats::packed;
  const std::span<const std::byte> given = fuzz::as_bytes(data, size);
  std::vector<std::byte> bytes(given.begin(), given.end());
  if (packed::Trailer trailer{}; size >= sizeof(trailer)) {
    std::memcpy(&trailer, &bytes[size - sizeof(trailer)], sizeof(trailer));
    if (trailer.index_offset <= size && trailer.index_size <= size - trailer.index_offset)
      trailer.index_checksum = packed::checksum_of(std::span(bytes).subspan(trailer.index_offset, trailer.index_size));
    std::memcpy(&bytes[size - sizeof(trailer)], &trailer, sizeof(trailer));
  }
  return fuzz::survives([&] {
    const packed::Reader reader(std::make_shared<const MappedFile>(bytes, nullptr));
    reader.rounding();
    for (const std::string& name : reader.method_names()) reader.method(name);
    for (const std::string& name : reader.attachment_names()) reader.attachment(name);
  });
}

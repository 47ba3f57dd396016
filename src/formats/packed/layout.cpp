#include "formats/packed/layout.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace pumice::formats::packed {

uint64_t checksum_of(std::span<const std::byte> bytes) { return XXH64(bytes.data(), bytes.size(), 0); }

}  // namespace pumice::formats::packed

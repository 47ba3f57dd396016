// Bytes that lie within 16 values, as 32-bit words of eight each, with the first in the lowest bits.
#pragma once

#include "graph/build.h"

namespace pumice {

/// Whether `dtype` is a byte that holds `lowest`.
bool fits_nibbles(DType dtype, int64_t lowest);

/// `q - lowest`, with neighbours along the last dimension in each word, and each row filled up with zeros. Where `q`
/// only rearranges whole words that `from_nibbles` took apart, the result moves those words and computes nothing.
Value to_nibbles(const Value& q, int64_t lowest);

/// The shape of the words that hold a tensor of `shape` in row-major order, with no gaps between its rows.
Shape nibble_words_for(const Shape& shape);
Value from_nibbles(const Value& words, int64_t lowest, DType dtype, const Shape& shape);

}  // namespace pumice

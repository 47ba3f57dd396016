// Integer weights that stay packed on the device. Their dequantization is ordinary elementwise work on top of
// `op::Packed`, which kernels take in as they load.
#pragma once

#include "graph/build.h"

namespace pumice {

/// `parameters` [ceil(size / block)...] repeated over the blocks of a tensor of `shape`.
Value over_blocks(const Value& parameters, const Shape& shape, const Shape& block);

/// `(q - zero) * scale` in float32, for integers `q` within `values`. `scale` and `zero` broadcast to q's shape. If `q`
/// is an 8-bit weight it is never widened in memory, and takes 4 bits an element where `values` allow.
Value dequantize(const Value& q, Range values, const Value& scale, const std::optional<Value>& zero = {});

/// Whether `x` comes of weights alone, a packed one among them, by views and elementwise work.
bool is_packed_weight(const Value& x);

}  // namespace pumice

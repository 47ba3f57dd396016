// Packed integers, and rounding to a grid.
#pragma once

#include "graph/build.h"

namespace pumice::aten {

/// The first `width` fields of `bits` bits in each row of the bytes `packed`, as uint8.
Value bit_fields(const Value& packed, const Expr& width, int bits, bool first_is_low = true);
/// `round(steps) + zero` within `range`, as the integer `dtype`.
Value round_to_grid(const Value& steps, const Value& zero, DType dtype, Range range);

}  // namespace pumice::aten

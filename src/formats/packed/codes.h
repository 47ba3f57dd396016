// The numbers that stand for the IR's enums in a packed file. A value's code is its position in its list here, which
// follows packed.fbs and not the IR, so the IR's enums may be reordered.
#pragma once

#include <algorithm>
#include <array>

#include "expr/formula.h"
#include "formats/executorch/buffers.h"
#include "graph/primitives.h"
#include "packed_generated.h"

namespace pumice::formats::packed {

using executorch::damaged;

// clang-format off
constexpr auto values_of(stored::DType /*code*/) {
  using enum DType;
  return std::array{boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64, u16, u32, c64, c128};
}
constexpr auto values_of(stored::SizeKind /*code*/) {
  using enum AtomKind;
  // No file has a local, whose place is that of a sum.
  return std::array{local, symbol, axis, product, floor_div, mod, min, max, formula};
}
constexpr auto values_of(stored::FloatOp /*code*/) {
  using enum FloatOp;
  return std::array{constant, operand, neg, abs, sqrt, log2, floor, ceil, trunc, round, to_float32_bits,
                    from_float32_bits, add, sub, mul, div, floor_div, mod, pow, min, max, less, less_equal, equal, select};
}
constexpr auto values_of(stored::Function /*code*/) {
  using enum Function;
  return std::array{cast, bitcast, neg, abs, bit_not, floor, ceil, trunc, round, sqrt, rsqrt, exp, expm1, log, log1p, sin,
                    cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, sigmoid, add, sub, mul,
                    div, fmod, floor_div, remainder, pow, min, max, atan2, copysign, bit_and, bit_or, bit_xor, shift_left,
                    shift_right, equal, not_equal, less, less_equal, select, real, imag, complex, threefry};
}
constexpr auto values_of(stored::Combine /*code*/) {
  using enum Combine;
  return std::array{sum, product, min, max};
}
constexpr auto values_of(stored::Cell /*code*/) {
  using enum op::Recurrence::Cell;
  return std::array{lstm, gru, tanh, relu};
}
// clang-format on

template <class Code>
auto decode(Code code) {
  constexpr auto values = values_of(Code{});
  if (code >= values.size()) damaged("it has a code that means nothing");
  return values[code];
}

template <class Code, class Value>
Code encode(Value value) {
  constexpr auto values = values_of(Code{});
  const auto found = std::ranges::find(values, value);
  ensure(found != values.end(), "the packed format has a code for each value");
  return static_cast<Code>(found - values.begin());
}

}  // namespace pumice::formats::packed

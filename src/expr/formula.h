// Float arithmetic on sizes. The host evaluates it in doubles, as Python does: `int(100 * 0.29)` is 28.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "expr/expr.h"

namespace pumice {

// clang-format off
enum class FloatOp : uint8_t {
  constant, operand,  // `operand` pushes the next of the formula's integer operands.
  neg, abs, sqrt, log2, floor, ceil, trunc, round,
  to_float32_bits, from_float32_bits,  // The bits are an int32.
  add, sub, mul, div, floor_div, mod, pow, min, max,
  less, less_equal, equal,  // These give 0 or 1.
  select,                   // (condition, where true, where false).
};
// clang-format on

/// A postfix program over integer operands.
struct Formula {
  struct Step {
    FloatOp op;
    double constant = 0;
    friend bool operator==(const Step& a, const Step& b);
  };
  std::vector<Step> steps;

  /// Whether the steps take exactly so many operands, and leave one result.
  bool takes(size_t operands) const;
  double evaluate(std::span<const int64_t> operands) const;
  /// Truncated, and clamped to ±`Range::unbounded`. NaN gives 0.
  int64_t evaluate_integer(std::span<const int64_t> operands) const;
  /// Bounds on `evaluate_integer`.
  Range range(std::span<const Expr> operands) const;
  uint64_t hash() const;
  std::string str(std::span<const Expr> operands) const;
  bool operator==(const Formula&) const = default;
};

}  // namespace pumice

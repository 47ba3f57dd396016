// Python's arithmetic on sizes, done exactly. It serves declared shapes, guards and the scalar calls in a graph.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/expr.h"

namespace pumice::formats {

/// An integer, a truth value (0 or 1) or a fraction, in terms of the symbols. The denominator is positive.
struct Ratio {
  Expr numerator;
  Expr denominator = 1;

  bool is_integer() const { return denominator == Expr(1); }
};

/// The simplest fraction that rounds to `value`, if there is a small one.
std::optional<Ratio> to_ratio(double value);

/// Applies a function named as in Python's `operator` and `math` modules ("add", "floordiv", "le", "ceil"), or "min",
/// "max", "float", "round" or "where". "and_" and "or_" are logical, not bitwise. Gives nothing if the result is no
/// ratio of expressions.
std::optional<Ratio> calculate(std::string_view function, std::span<const Ratio> operands);

}  // namespace pumice::formats

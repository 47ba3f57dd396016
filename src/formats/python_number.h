// Python's arithmetic on sizes, with Python's results. It serves declared shapes, guards and the scalar calls in a
// graph.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "expr/formula.h"

namespace pumice::formats {

/// An int, a bool (0 or 1) or a float, in terms of the symbols.
class Number {
 public:
  static Number of_integer(Expr value);
  static Number of_float(double value);
  /// The float32 whose bits are the int32 `bits`.
  static Number of_float32_bits(const Expr& bits);

  bool is_integer() const { return formula_.steps.empty(); }
  const Expr& integer() const;
  /// Its value as a float, if it depends on no symbol.
  std::optional<double> constant() const;
  /// The bits of the nearest float32, as an int32.
  Expr float32_bits() const;
  /// 1 where it is not zero.
  Expr truth() const;

 private:
  friend class FloatArithmetic;
  /// The denominator is positive.
  struct Fraction {
    Expr numerator, denominator = 1;
  };

  std::vector<Expr> operands_;  ///< An integer is its only operand.
  Formula formula_;
  /// A fraction that rounds to the same integers as the float does. It keeps `int(n * 0.5)` a plain expression.
  std::optional<Fraction> fraction_;
};

/// Applies a function named as in Python's `operator` and `math` modules ("add", "floordiv", "le", "ceil"), or "min",
/// "max", "float", "round" or "where". "and_" and "or_" are logical, not bitwise. Gives nothing if the function is
/// unknown, divides by the constant 0, or would make too large an expression.
std::optional<Number> calculate(std::string_view function, std::span<const Number> operands);
inline std::optional<Number> calculate(std::string_view function, std::initializer_list<Number> operands) {
  return calculate(function, {operands.begin(), operands.size()});
}

}  // namespace pumice::formats

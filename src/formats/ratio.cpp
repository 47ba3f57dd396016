#include "formats/ratio.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

namespace pumice::formats {
namespace {

/// Bounds on what is multiplied out, so that no file can overflow a coefficient or blow up an expression.
constexpr double largest_product = 0x1p62;
constexpr size_t most_terms = 256;
constexpr int64_t largest_exponent = 62;

double magnitude(const Expr& e) {
  double largest = std::abs(static_cast<double>(e.offset()));
  for (const Term& term : e.terms()) largest = std::max(largest, std::abs(static_cast<double>(term.coefficient)));
  return largest;
}

double magnitude(const Ratio& x) { return std::max(magnitude(x.numerator), magnitude(x.denominator)); }
size_t term_count(const Ratio& x) { return x.numerator.terms().size() + x.denominator.terms().size() + 1; }

bool can_multiply(const Ratio& a, const Ratio& b) {
  return magnitude(a) * magnitude(b) < largest_product && term_count(a) * term_count(b) <= most_terms;
}

Ratio reduced(const Expr& numerator, const Expr& denominator) {
  const Expr common = std::max<int64_t>(std::gcd(numerator.divisor(), denominator.divisor()), 1);
  return {numerator / common, denominator / common};
}

Expr is_true(const Ratio& x) {
  const Range range = x.numerator.range();
  return range.low >= 0 && range.high <= 1 ? x.numerator : 1 - is_equal(x.numerator, 0);
}

std::optional<Ratio> quotient(const Expr& a, const Expr& b) {
  if (b == Expr(0)) return std::nullopt;
  if (b.range().low >= 0) return reduced(a, b);
  if (b.range().high <= 0) return reduced(-a, -b);
  return reduced(a * (1 - 2 * is_less(b, 0)), max(b, -b));
}

std::optional<Ratio> power(const Ratio& base, const Ratio& exponent) {
  if (!exponent.is_integer() || !exponent.numerator.is_constant()) return std::nullopt;
  const int64_t count = exponent.numerator.value();
  if (count < -largest_exponent || count > largest_exponent) return std::nullopt;
  Ratio result{1};
  for (int64_t i = 0; i < std::abs(count); ++i) {
    if (!can_multiply(result, base)) return std::nullopt;
    result = {result.numerator * base.numerator, result.denominator * base.denominator};
  }
  return count < 0 ? quotient(result.denominator, result.numerator) : result;
}

std::optional<Ratio> unary(std::string_view function, const Ratio& x) {
  const auto& [n, d] = x;
  if (function == "float" || function == "pos") return x;
  if (function == "neg") return Ratio{-n, d};
  if (function == "abs") return Ratio{max(n, -n), d};
  if (function == "not_") return Ratio{1 - is_true(x)};
  if (function == "floor") return Ratio{n / d};
  if (function == "ceil") return Ratio{ceil_div(n, d)};
  if (function == "trunc") return Ratio{x.is_integer() ? n : max(n, 0) / d - max(-n, 0) / d};
  if (function == "round" && magnitude(x) < largest_product / 4) {
    const Expr half_up = (2 * n + d) / (2 * d);
    return Ratio{half_up - is_equal((2 * n + d) % (2 * d), 0) * (half_up % 2)};
  }
  return std::nullopt;
}

/// `a` and `b` are the operands' numerators over their common denominator `d`.
std::optional<Ratio> on_common_denominator(std::string_view function, const Expr& a, const Expr& b, const Expr& d) {
  if (function == "add") return reduced(a + b, d);
  if (function == "sub") return reduced(a - b, d);
  if (function == "min") return reduced(min(a, b), d);
  if (function == "max") return reduced(max(a, b), d);
  if (function == "eq") return Ratio{is_equal(a, b)};
  if (function == "ne") return Ratio{1 - is_equal(a, b)};
  if (function == "lt") return Ratio{is_less(a, b)};
  if (function == "gt") return Ratio{is_less(b, a)};
  if (function == "le") return Ratio{1 - is_less(b, a)};
  if (function == "ge") return Ratio{1 - is_less(a, b)};
  if (b == Expr(0)) return std::nullopt;
  if (function == "truediv") return quotient(a, b);
  if (function == "floordiv") return Ratio{a / b};
  if (function == "mod") return reduced(a % b, d);
  return std::nullopt;
}

std::optional<Ratio> binary(std::string_view function, const Ratio& a, const Ratio& b) {
  if (function == "pow") return power(a, b);
  if (function == "lshift" || function == "rshift") {
    const std::optional<Ratio> factor = power({2}, b);
    return factor ? binary(function == "lshift" ? "mul" : "floordiv", a, *factor) : std::nullopt;
  }
  if (function == "and_") return Ratio{min(is_true(a), is_true(b))};
  if (function == "or_") return Ratio{max(is_true(a), is_true(b))};
  if (function == "mul") {
    if (!can_multiply(a, b)) return std::nullopt;
    return reduced(a.numerator * b.numerator, a.denominator * b.denominator);
  }
  if (!can_multiply(a, {b.denominator}) || !can_multiply(b, {a.denominator})) return std::nullopt;
  return on_common_denominator(function, a.numerator * b.denominator, b.numerator * a.denominator,
                               a.denominator * b.denominator);
}

}  // namespace

std::optional<Ratio> to_ratio(double value) {
  constexpr double largest = 1 << 24;
  if (!(std::abs(value) < largest * largest)) return std::nullopt;
  // The convergents of the continued fraction, the last two at a time.
  double numerator = 1, denominator = 0, last_numerator = 0, last_denominator = 1;
  for (double rest = value; denominator < largest; rest = 1 / (rest - std::floor(rest))) {
    last_numerator += std::floor(rest) * numerator;
    last_denominator += std::floor(rest) * denominator;
    std::swap(numerator, last_numerator);
    std::swap(denominator, last_denominator);
    if (denominator < largest && numerator / denominator == value) {
      return Ratio{static_cast<int64_t>(numerator), static_cast<int64_t>(denominator)};
    }
  }
  return std::nullopt;
}

std::optional<Ratio> calculate(std::string_view function, std::span<const Ratio> operands) {
  if (operands.size() == 1) return unary(function, operands[0]);
  if (function == "where" && operands.size() == 3) {
    const std::optional<Ratio> difference = binary("sub", operands[1], operands[2]);
    const std::optional<Ratio> step = difference ? binary("mul", {is_true(operands[0])}, *difference) : std::nullopt;
    return step ? binary("add", operands[2], *step) : std::nullopt;
  }
  if (operands.empty()) return std::nullopt;
  std::optional<Ratio> result = operands[0];
  for (const Ratio& operand : operands.subspan(1)) {
    if (result) result = binary(function, *result, operand);
  }
  return result;
}

}  // namespace pumice::formats

// Special functions, as series of the elementwise primitives.
#include <cmath>
#include <initializer_list>
#include <numbers>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

/// The asymptotic series are exact to float32 from here on, and recurrences carry smaller arguments up to it.
constexpr int series_start = 6;
constexpr double pi = std::numbers::pi;

template <Value (*Formula)(const Value&)>
Item by_formula(Call& call) {
  return cast(Formula(call.operand("self", DType::f32)), floating(call.input().dtype()));
}

/// Highest power first.
Value polynomial(const Value& x, std::initializer_list<double> coefficients) {
  std::optional<Value> sum;
  for (const double coefficient : coefficients) sum = sum ? *sum * x + coefficient : number_like(x, coefficient);
  return sum.value();
}

/// `pi * x`, less the multiple of pi that is nearest.
Value reduced_angle(const Value& x) { return (x - unary(Function::round, x)) * pi; }

Value log_gamma(const Value& x) {
  Value z = select(x < 0, 1 - x, x);
  Value product = number_like(x, 1);
  for (int step = 0; step < series_start; ++step) {
    product = select(z < series_start, product * z, product);
    z = select(z < series_start, z + 1, z);
  }
  const Value correction = polynomial(1 / (z * z), {1.0 / 1260, -1.0 / 360, 1.0 / 12}) / z;
  const Value stirling = (z - 0.5) * (log(z) - 1) - log(product) + (correction + (0.5 * std::log(2 * pi) - 0.5));
  const Value reflected = log(pi / abs(unary(Function::sin, reduced_angle(x)))) - stirling;
  return replace(replace(select(x < 0, reflected, stirling), equal(x, 1) | equal(x, 2), 0), is_infinite(x), infinity);
}

Value digamma(const Value& x) {
  Value z = select(x < 0, 1 - x, x);
  Value skipped = number_like(x, 0);
  for (int step = 0; step < series_start; ++step) {
    skipped = select(z < series_start, skipped + 1 / z, skipped);
    z = select(z < series_start, z + 1, z);
  }
  const Value result = log(z) - 0.5 / z - polynomial(1 / (z * z), {1.0 / 252, -1.0 / 120, 1.0 / 12, 0}) - skipped;
  const Value reflected =
      replace(result - pi / unary(Function::tan, reduced_angle(x)), equal(x, floor(x)), not_a_number);
  return select(equal(x, 0), -(1 / x), select(x < 0, reflected, result));
}

/// Winitzki's estimate, refined by Newton's method. Near 1 the steps use erfc, where erf would cancel.
Value inverse_erf(const Value& y) {
  constexpr double a = 0.147;
  const Value size = abs(y);
  const Value logarithm = log((1 - size) * (size + 1));
  const Value middle = logarithm * 0.5 + 2 / (pi * a);
  Value x = select(size < 0.1, size * (std::sqrt(pi) / 2), sqrt(sqrt(middle * middle - logarithm / a) - middle));
  for (int step = 0; step < 3; ++step) {
    const Value excess = select(size < 0.5, unary(Function::erf, x) - size, (1 - size) - unary(Function::erfc, x));
    x = x - excess * exp(x * x) * (std::sqrt(pi) / 2);
  }
  return binary(Function::copysign, replace(x, equal(size, 1), infinity), y);
}

}  // namespace

Lowerings special_lowerings() {
  return {
      {"lgamma special_gammaln", by_formula<log_gamma>},
      {"digamma special_digamma special_psi", by_formula<digamma>},
      {"erfinv special_erfinv", by_formula<inverse_erf>},
  };
}

}  // namespace pumice::aten

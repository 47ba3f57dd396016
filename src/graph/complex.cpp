#include "graph/complex.h"

#include <cmath>

#include "base/error.h"

namespace pumice {
namespace {

using F = Function;

Value of(Function function, const Value& x) { return apply(function, {x}); }
Value of(Function function, const Value& a, const Value& b) { return apply(function, {a, b}); }
Value number(const Value& like, double value) { return fill_like(like, value); }
Value is_zero(const Value& x) { return of(F::equal, x, number(x, 0)); }
bool is_all_zero(const Value& x) { return number_in(x) == 0.0; }

[[noreturn]] void refuse(std::string_view what) {
  fail(ErrorKind::unsupported, "'{}' is not defined on complex numbers", what);
}

/// Whether its parts are at hand, so that it need not be put together only to be taken apart.
bool is_made_of_parts(Value z) {
  while (z.node().is<op::View>()) z = z.operand(0);
  return z.node().is(F::complex) || z.node().is<op::Fill>();
}

Value part(const Value& z, Function which) {
  const Node& node = z.node();
  const auto own = [&](const Literal& value) { return which == F::real ? value : int64_t{0}; };
  if (!is_made_of_parts(z)) return add_node(*z.graph, op::Elementwise{which}, {z}, DType::f32, z.shape());
  if (const auto* same = node.as<op::Fill>()) return fill(*z.graph, own(same->value), DType::f32, z.shape());
  if (node.is(F::complex)) return z.operand(which == F::real ? 0 : 1);
  op::View map = *node.as<op::View>();
  map.fill = own(map.fill);
  return view(part(z.operand(0), which), z.shape(), std::move(map));
}

}  // namespace

Value complex(const Value& real_part, const Value& imaginary_part) {
  const Shape shape = broadcast_shapes(real_part.shape(), imaginary_part.shape());
  const Value x = expand(real_part, shape);
  const Value y = expand(imaginary_part, shape);
  if (x.node().is(F::real) && y.node().is(F::imag) && x.node().inputs == y.node().inputs) return x.operand(0);
  return add_node(*x.graph, op::Elementwise{F::complex}, {x, y}, DType::c64, shape);
}

Value real(const Value& z) { return is_complex(z.dtype()) ? part(z, F::real) : z; }
Value imag(const Value& z) { return is_complex(z.dtype()) ? part(z, F::imag) : fill_like(z, int64_t{0}); }
Value conjugate(const Value& z) { return is_complex(z.dtype()) ? complex(real(z), of(F::neg, imag(z))) : z; }
Value angle_of(const Value& z) { return of(F::atan2, imag(z), real(z)); }

Value polar(const Value& magnitude, const Value& angle) {
  return complex(magnitude * of(F::cos, angle), magnitude * of(F::sin, angle));
}

Value multiply_complex(const Value& a, const Value& b,
                       const std::function<Value(const Value&, const Value&)>& product) {
  const Value ax = real(a), ay = imag(a), bx = real(b), by = imag(b);
  if (is_all_zero(by)) return complex(product(ax, bx), product(ay, bx));
  if (is_all_zero(ay)) return complex(product(ax, bx), product(ax, by));
  return complex(product(ax, bx) - product(ay, by), product(ax, by) + product(ay, bx));
}

Value combine_complex(Combine combine, const std::vector<Value>& operands,
                      const std::function<Value(const std::vector<Value>&, Combine)>& join) {
  const auto joined = [&](Value (*take)(const Value&), Combine how) {
    std::vector<Value> parts;
    for (const Value& operand : operands) parts.push_back(take(operand));
    return join(parts, how);
  };
  if (combine == Combine::sum) return complex(joined(real, combine), joined(imag, combine));
  if (combine != Combine::product) refuse(combine == Combine::min ? "min" : "max");
  return polar(joined([](const Value& z) { return of(F::abs, z); }, combine), joined(angle_of, Combine::sum));
}

namespace {

Value times_i(const Value& z) { return complex(of(F::neg, imag(z)), real(z)); }
Value over_i(const Value& z) { return complex(imag(z), of(F::neg, real(z))); }

/// Scaled by the greater part, so that no square overflows or vanishes.
Value magnitude(const Value& z) {
  const Value x = of(F::abs, real(z)), y = of(F::abs, imag(z));
  const Value greater = of(F::max, x, y);
  const Value ratio = select(of(F::equal, x, y), number(x, 1), of(F::min, x, y) / greater);
  return greater * of(F::sqrt, number(x, 1) + ratio * ratio);
}

/// Smith's method.
Value quotient(const Value& a, const Value& b) {
  const Value ax = real(a), ay = imag(a), bx = real(b), by = imag(b);
  if (is_all_zero(by)) return complex(ax / bx, ay / bx);
  const Value is_flat = of(F::less_equal, of(F::abs, by), of(F::abs, bx));
  const Value greater = select(is_flat, bx, by), lesser = select(is_flat, by, bx);
  const Value ratio = select(is_zero(greater), number(bx, 0), lesser / greater);
  const Value scale = greater + lesser * ratio;
  return complex(select(is_flat, ax + ay * ratio, ax * ratio + ay) / scale,
                 select(is_flat, ay - ax * ratio, ay * ratio - ax) / scale);
}

Value root(const Value& z) {
  const Value x = real(z), y = imag(z);
  const Value greater = of(F::sqrt, magnitude(z) * number(x, 0.5) + of(F::abs, x) * number(x, 0.5));
  const Value lesser = select(is_zero(greater), greater, of(F::abs, y) / (greater + greater));
  const Value is_left = of(F::less, x, number(x, 0));
  return complex(select(is_left, lesser, greater), of(F::copysign, select(is_left, greater, lesser), y));
}

Value log_of_one_plus(const Value& z) {
  const Value x = real(z), y = imag(z);
  const Value shifted = complex(x + number(x, 1), y);
  const Value near_zero = of(F::log1p, x * (x + number(x, 2)) + y * y) * number(x, 0.5);
  return complex(select(of(F::less, magnitude(z), number(x, 0.5)), near_zero, of(F::log, magnitude(shifted))),
                 angle_of(shifted));
}

Value exp_minus_one(const Value& z) {
  const Value x = real(z), y = imag(z);
  const Value half_sine = of(F::sin, y * number(y, 0.5));
  return complex(of(F::expm1, x) * of(F::cos, y) - half_sine * half_sine * number(y, 2), of(F::exp, x) * of(F::sin, y));
}

/// (tanh x + i tan y) / (1 + i tanh x tan y), in which nothing overflows.
Value hyperbolic_tangent(const Value& z) {
  const Value a = of(F::tanh, real(z)), b = of(F::tan, imag(z));
  const Value secant = number(a, 1) / of(F::cosh, real(z));
  const Value divisor = number(a, 1) + a * b * (a * b);
  return complex(a * (number(a, 1) + b * b) / divisor, b * secant * secant / divisor);
}

/// Kahan's formulas, from "Branch Cuts for Complex Elementary Functions" (1987).
Value inverse_of_circular(Function function, const Value& z) {
  const Value x = real(z), y = imag(z), one = number(x, 1);
  const Value a = root(function == F::acosh ? complex(x - one, y) : complex(one - x, of(F::neg, y)));
  const Value b = root(complex(one + x, y));
  const Value ax = real(a), ay = imag(a), bx = real(b), by = imag(b);
  if (function == F::asin) return complex(of(F::atan2, x, ax * bx - ay * by), of(F::asinh, ax * by - ay * bx));
  if (function == F::acos) return complex(of(F::atan2, ax, bx) * number(x, 2), of(F::asinh, bx * ay - by * ax));
  return complex(of(F::asinh, ax * bx + ay * by), of(F::atan2, ay, bx) * number(x, 2));
}

Value power(const Value& base, const Value& exponent) {
  const Value undefined = number(real(base), NAN);
  const Value is_positive = of(F::less, number(real(exponent), 0), real(exponent));
  const Value of_zero = select(is_positive, number(base, 0), complex(undefined, undefined));
  return select(is_zero(exponent), number(base, 1),
                select(is_zero(base), of_zero, of(F::exp, exponent * of(F::log, base))));
}

}  // namespace

Value apply_to_complex(Function function, const Value& a, const Value& b) {
  const Value x = real(a), y = imag(a);
  // clang-format off
  switch (function) {
    case F::neg: return complex(of(F::neg, x), of(F::neg, y));
    case F::abs: return magnitude(a);
    case F::add: case F::sub: return complex(of(function, x, real(b)), of(function, y, imag(b)));
    case F::mul: return multiply_complex(a, b, [](const Value& p, const Value& q) { return p * q; });
    case F::div: return quotient(a, b);
    case F::pow: return power(a, b);
    case F::equal: return of(F::bit_and, of(F::equal, x, real(b)), of(F::equal, y, imag(b)));
    case F::not_equal: return of(F::bit_not, of(F::equal, a, b));
    case F::sqrt: return root(a);
    case F::rsqrt: return number(a, 1) / root(a);
    case F::exp: return polar(of(F::exp, x), y);
    case F::expm1: return exp_minus_one(a);
    case F::log: return complex(of(F::log, magnitude(a)), angle_of(a));
    case F::log1p: return log_of_one_plus(a);
    case F::sigmoid: return number(a, 1) / (number(a, 1) + of(F::exp, of(F::neg, a)));
    case F::sinh: return complex(of(F::sinh, x) * of(F::cos, y), of(F::cosh, x) * of(F::sin, y));
    case F::cosh: return complex(of(F::cosh, x) * of(F::cos, y), of(F::sinh, x) * of(F::sin, y));
    case F::tanh: return hyperbolic_tangent(a);
    case F::sin: return over_i(of(F::sinh, times_i(a)));
    case F::cos: return of(F::cosh, times_i(a));
    case F::tan: return over_i(of(F::tanh, times_i(a)));
    case F::asin: case F::acos: case F::acosh: return inverse_of_circular(function, a);
    case F::asinh: return over_i(of(F::asin, times_i(a)));
    case F::atanh: return (log_of_one_plus(a) - log_of_one_plus(of(F::neg, a))) * number(a, 0.5);
    case F::atan: return over_i(of(F::atanh, times_i(a)));
    default: refuse(name_of(function));
  }
  // clang-format on
}

}  // namespace pumice

// Functions of one element.
#include <cmath>
#include <numbers>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

Value float_input(Call& call) { return cast(call.input(), floating(call.input().dtype())); }

template <Function Primitive>
Item of_float(Call& call) {
  return unary(Primitive, float_input(call));
}

template <Value (*Formula)(const Value&)>
Item by_formula(Call& call) {
  const Value x = float_input(call);
  return cast(Formula(widen(x)), x.dtype());
}

template <Function Primitive>
Item rounded(Call& call) {
  const Value x = call.input();
  return is_inexact(x.dtype()) ? unary(Primitive, x) : x;
}

Item round_to_decimals(Call& call) {
  const int64_t decimals = call.has("decimals") ? call.integer("decimals") : 0;
  if (decimals == 0) return rounded<Function::round>(call);
  const Value x = widen(float_input(call));
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return cast(decimals > 0 ? unary(Function::round, x * scale) / scale : unary(Function::round, x / scale) * scale,
              call.input().dtype());
}

/// Exact at the powers of two, whose logarithms are often floored.
Value binary_logarithm(const Value& x) {
  constexpr double fraction_bits = 0x7fffff;
  if (is_complex(x.dtype())) return log(x) * std::numbers::log2e;
  const Value bits = bitcast(x, DType::i32);
  const Value result = log(x) * std::numbers::log2e;
  return select(equal(bits & number_like(bits, fraction_bits), 0), unary(Function::round, result), result);
}

Value decimal_logarithm(const Value& x) { return log(x) / std::numbers::ln10; }
Value power_of_two(const Value& x) { return binary(Function::pow, number_like(x, 2), x); }
Value reciprocal(const Value& x) { return 1 / x; }
Value to_radians(const Value& x) { return x * (std::numbers::pi / 180); }
Value to_degrees(const Value& x) { return x * (180 / std::numbers::pi); }
Value fraction(const Value& x) { return x - unary(Function::trunc, x); }
Value normal_cdf(const Value& x) { return (unary(Function::erf, x * std::sqrt(0.5)) + 1) * 0.5; }
Value entropy(const Value& x) { return replace(replace(-x * log(x), equal(x, 0), 0), x < 0, -infinity); }

Value sinc(const Value& x) {
  const Value angle = x * std::numbers::pi;
  return replace(unary(Function::sin, angle) / angle, equal(x, 0), 1);
}

Item logit(Call& call) {
  Value x = widen(float_input(call));
  if (call.has("eps") && call.real("eps") >= 0) {
    const double eps = call.real("eps");
    x = replace(replace(x, x > 1 - eps, 1 - eps), x < eps, eps);
  }
  return cast(log(x / (1 - x)), floating(call.input().dtype()));
}

Item sign(Call& call) {
  const Value x = call.input();
  if (is_complex(x.dtype())) return replace(x / cast(abs(x), x.dtype()), equal(x, 0), 0);
  return x.dtype() == DType::boolean ? x : cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
}

Item sign_bit(Call& call) {
  const Value x = call.input();
  if (!is_float(x.dtype())) return x < 0;
  return bitcast(x, is_half(x.dtype()) ? DType::i16 : DType::i32) < 0;
}

Item is_finite(Call& call) {
  const Value x = call.input();
  return is_float(x.dtype()) ? abs(x) < infinity : ~(is_infinite(x) | is_nan(x));
}

Item nan_to_num(Call& call) {
  const Value x = call.input();
  const auto given = [&](Call::Name name, double otherwise) { return call.has(name) ? call.real(name) : otherwise; };
  double largest = std::numeric_limits<float>::max();
  if (is_half(x.dtype())) largest = x.dtype() == DType::f16 ? 0x1.ffcp15 : 0x1.fep127;
  call.ignore({"nan", "posinf", "neginf"});
  const auto cleaned = [&](const Value& part) {
    const Value bounded = replace(replace(part, equal(part, infinity), given("posinf", largest)),
                                  equal(part, -infinity), given("neginf", -largest));
    return replace(bounded, is_nan(part), given("nan", 0));
  };
  if (is_complex(x.dtype())) return complex(cleaned(real(x)), cleaned(imag(x)));
  return is_float(x.dtype()) ? cleaned(x) : x;
}

Item fake_quantize(Call& call) {
  const Value x = widen(call.input());
  const auto parameter = [&](Call::Name name) {
    const Value value = call.operand(name, DType::f32);
    return call.takes("axis") ? along(value, call.axis("axis", x.rank()), x.rank()) : reshape(value, {});
  };
  const Value scale = parameter("scale");
  const Value zero = parameter("zero_point");
  const Value level = unary(Function::round, x * (1 / scale)) + zero;
  return cast((at_most(at_least(level, call.real("quant_min")), call.real("quant_max")) - zero) * scale,
              call.input().dtype());
}

}  // namespace

Lowerings unary_lowerings() {
  return {
      {"sqrt", of_float<Function::sqrt>},
      {"rsqrt", of_float<Function::rsqrt>},
      {"exp", of_float<Function::exp>},
      {"expm1 special_expm1", of_float<Function::expm1>},
      {"log", of_float<Function::log>},
      {"log1p special_log1p", of_float<Function::log1p>},
      {"sin", of_float<Function::sin>},
      {"cos", of_float<Function::cos>},
      {"tan", of_float<Function::tan>},
      {"asin arcsin", of_float<Function::asin>},
      {"acos arccos", of_float<Function::acos>},
      {"atan arctan", of_float<Function::atan>},
      {"sinh", of_float<Function::sinh>},
      {"cosh", of_float<Function::cosh>},
      {"tanh", of_float<Function::tanh>},
      {"asinh arcsinh", of_float<Function::asinh>},
      {"acosh arccosh", of_float<Function::acosh>},
      {"atanh arctanh", of_float<Function::atanh>},
      {"erf special_erf", of_float<Function::erf>},
      {"erfc special_erfc", of_float<Function::erfc>},
      {"sigmoid special_expit", of_float<Function::sigmoid>},
      {"log2", by_formula<binary_logarithm>},
      {"log10", by_formula<decimal_logarithm>},
      {"exp2 special_exp2", by_formula<power_of_two>},
      {"reciprocal", by_formula<reciprocal>},
      {"deg2rad", by_formula<to_radians>},
      {"rad2deg", by_formula<to_degrees>},
      {"frac", by_formula<fraction>},
      {"sinc special_sinc", by_formula<sinc>},
      {"special_ndtr", by_formula<normal_cdf>},
      {"special_entr", by_formula<entropy>},
      {"logit special_logit", logit},
      {"floor", rounded<Function::floor>},
      {"ceil", rounded<Function::ceil>},
      {"trunc fix", rounded<Function::trunc>},
      {"round special_round", round_to_decimals},
      {"abs absolute", [](Call& call) -> Item { return abs(call.input()); }},
      {"neg negative", [](Call& call) -> Item { return -call.input(); }},
      {"square",
       [](Call& call) -> Item {
         return power(call.input().dtype() == DType::boolean ? cast(call.input(), DType::i64) : call.input(), 2);
       }},
      {"sign sgn", sign},
      {"signbit", sign_bit},
      {"bitwise_not", [](Call& call) -> Item { return ~call.input(); }},
      {"logical_not", [](Call& call) -> Item { return ~cast(call.input(), DType::boolean); }},
      {"isnan", [](Call& call) -> Item { return is_nan(call.input()); }},
      {"isinf", [](Call& call) -> Item { return is_infinite(call.input()); }},
      {"isposinf", [](Call& call) -> Item { return is_infinite(call.input()) & (call.input() > 0); }},
      {"isneginf", [](Call& call) -> Item { return is_infinite(call.input()) & (call.input() < 0); }},
      {"isfinite", is_finite},
      {"nan_to_num", nan_to_num},
      {"fake_quantize_per_tensor_affine fake_quantize_per_channel_affine", fake_quantize},
  };
}

}  // namespace pumice::aten

// Elementwise ops of two or three operands, any of which may be a Python number.
#include <numbers>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

/// The first two arguments, promoted.
struct Pair {
  Value a, b;
  DType dtype;  ///< Of the result.
};

DType common_dtype(Call& call) { return call.promoted({call.name_at(0), call.name_at(1)}); }

Pair pair_in(Call& call, DType computed, DType result) {
  return {call.operand(call.name_at(0), computed), call.operand(call.name_at(1), computed), result};
}

/// Both operands are rounded to the result's dtype before they are widened.
Pair wide_pair(Call& call, DType result) {
  const Pair narrow = pair_in(call, result, result);
  return {widen(narrow.a), widen(narrow.b), result};
}

/// For products and quotients: PyTorch keeps a second operand of one element in float32, however narrow the first.
Pair scaling_pair(Call& call, DType result) {
  const Value second = call.tensor(call.name_at(1));
  if (!is_half(result) || second.dtype() == result || second.rank() > 0) return pair_in(call, result, result);
  return {widen(call.operand(call.name_at(0), result)), call.operand(call.name_at(1), DType::f32), result};
}

template <Function Primitive>
Item promoted(Call& call) {
  const auto [a, b, dtype] = pair_in(call, common_dtype(call), common_dtype(call));
  return binary(Primitive, a, b);
}

template <Function Primitive>
Item swapped(Call& call) {
  const auto [a, b, dtype] = pair_in(call, common_dtype(call), common_dtype(call));
  return binary(Primitive, b, a);
}

template <Function Primitive>
Item logical(Call& call) {
  const auto [a, b, dtype] = pair_in(call, DType::boolean, DType::boolean);
  return binary(Primitive, a, b);
}

template <Value (*Formula)(const Value&, const Value&)>
Item by_formula(Call& call) {
  const auto [a, b, dtype] = wide_pair(call, floating(common_dtype(call)));
  return cast(Formula(a, b), dtype);
}

template <Function Primitive>
Item add_scaled(Call& call) {
  auto [a, b, dtype] = pair_in(call, common_dtype(call), common_dtype(call));
  if (call.op() == "rsub") std::swap(a, b);
  if (call.equals("alpha", 1)) return binary(Primitive, a, b);
  return cast(binary(Primitive, widen(a), widen(b) * widen(call.operand("alpha", dtype))), dtype);
}

Item multiply(Call& call) {
  const auto [a, b, dtype] = scaling_pair(call, common_dtype(call));
  return cast(call.equals("other", 1) ? a : a * b, dtype);
}

Item divide(Call& call) {
  const std::string mode = call.op() == "floor_divide" ? "floor" : call.text("rounding_mode");
  const auto [a, b, dtype] = scaling_pair(call, mode.empty() ? floating(common_dtype(call)) : common_dtype(call));
  if (mode.empty()) return cast(a / b, dtype);
  if (mode == "floor") return cast(binary(Function::floor_div, a, b), dtype);
  if (mode != "trunc") refuse("the rounding mode '{}'", mode);
  return cast(is_float(dtype) ? unary(Function::trunc, a / b) : a / b, dtype);
}

Item raise(Call& call) {
  const DType dtype = call.op() == "float_power" ? promote(DType::f32, common_dtype(call)) : common_dtype(call);
  const auto* exponent = call.item("exponent").as<Scalar>();
  const auto [a, b, unused] = wide_pair(call, dtype);
  if (exponent == nullptr || !exponent->literal) return cast(binary(Function::pow, a, b), dtype);
  return cast(power(a, call.real("exponent")), dtype);
}

Value arc_tangent(const Value& y, const Value& x) { return binary(Function::atan2, y, x); }
Value copy_sign(const Value& a, const Value& b) { return binary(Function::copysign, a, b); }
Value scale_by_power_of_two(const Value& a, const Value& b) { return a * binary(Function::pow, number_like(b, 2), b); }
Value x_log_y(const Value& x, const Value& y) { return replace(x * log(y), equal(x, 0) & ~is_nan(y), 0); }
Value x_log_1p_y(const Value& x, const Value& y) {
  return replace(x * unary(Function::log1p, y), equal(x, 0) & ~is_nan(y), 0);
}

Value hypotenuse(const Value& a, const Value& b) {
  const Value larger = maximum(abs(a), abs(b));
  const Value ratio = minimum(abs(a), abs(b)) / larger;
  return replace(replace(larger * sqrt(ratio * ratio + 1), equal(larger, 0), 0), is_infinite(a) | is_infinite(b),
                 infinity);
}

Value log_add_exp2(const Value& a, const Value& b) {
  const Value rest = unary(Function::log1p, exp(abs(a - b) * -std::numbers::ln2)) * std::numbers::log2e;
  return select(is_infinite(a) & equal(a, b), a, maximum(a, b) + rest);
}

template <Function Primitive>
Item ignoring_nan(Call& call) {
  const auto [a, b, dtype] = pair_in(call, common_dtype(call), common_dtype(call));
  return select(is_nan(a), b, select(is_nan(b), a, binary(Primitive, a, b)));
}

Item heaviside(Call& call) {
  const auto [x, at_zero, dtype] = pair_in(call, common_dtype(call), common_dtype(call));
  return select(equal(x, 0), at_zero, cast(x > 0, dtype));
}

Item clamp(Call& call) {
  const DType dtype = call.promoted({"self", "min", "max"});
  Value x = call.operand("self", dtype);
  if (call.has("min")) x = maximum(x, call.operand("min", dtype));
  if (call.has("max")) x = minimum(x, call.operand("max", dtype));
  return x;
}

Item lerp(Call& call) {
  const auto [start, end, dtype] = wide_pair(call, common_dtype(call));
  const Value weight = call.operand("weight", start.dtype());
  return cast(select(abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight)), dtype);
}

template <Function Primitive>
Item add_product(Call& call) {
  const DType dtype = call.promoted({"self", "tensor1", "tensor2"});
  const auto wide = [&](Call::Name name) { return widen(call.operand(name, dtype)); };
  const Value scaled =
      call.equals("value", 1) ? wide("tensor1") : call.operand("value", widened(dtype)) * wide("tensor1");
  return cast(wide("self") + binary(Primitive, scaled, wide("tensor2")), dtype);
}

Value are_close(Call& call) {
  const auto [a, b, dtype] = pair_in(call, common_dtype(call), common_dtype(call));
  const Value reference = cast(b, floating(dtype));
  const Value error = abs(cast(a, floating(dtype)) - reference);
  const Value allowed = cast(abs(widen(reference) * call.real("rtol")), error.dtype()) + call.real("atol");
  const Value close = equal(a, b) | ((error < infinity) & (error <= allowed));
  return call.flag("equal_nan") ? close | (is_nan(a) & is_nan(b)) : close;
}

Item all_true(const Value& x) { return Scalar::of_element(reduce_over(x, Combine::min, all_axes(x))); }

Item all_equal(Call& call) {
  if (call.input().shape() != call.tensor("other").shape()) {
    if (!is_static(joined(call.input().shape(), call.tensor("other").shape())))
      refuse("shapes that may or may not be equal");
    return Scalar::of_bool(0);
  }
  return all_true(promoted<Function::equal>(call).tensor());
}

}  // namespace

Lowerings arithmetic_lowerings() {
  return {
      {"add", add_scaled<Function::add>},
      {"sub subtract rsub", add_scaled<Function::sub>},
      {"mul multiply", multiply},
      {"div divide true_divide floor_divide", divide},
      {"pow float_power", raise},
      {"fmod", promoted<Function::fmod>},
      {"remainder", promoted<Function::remainder>},
      {"minimum", promoted<Function::min>},
      {"maximum", promoted<Function::max>},
      {"fmin", ignoring_nan<Function::min>},
      {"fmax", ignoring_nan<Function::max>},
      {"bitwise_and __and__", promoted<Function::bit_and>},
      {"bitwise_or __or__", promoted<Function::bit_or>},
      {"bitwise_xor __xor__", promoted<Function::bit_xor>},
      {"bitwise_left_shift __lshift__", promoted<Function::shift_left>},
      {"bitwise_right_shift __rshift__", promoted<Function::shift_right>},
      {"logical_and", logical<Function::bit_and>},
      {"logical_or", logical<Function::bit_or>},
      {"logical_xor", logical<Function::bit_xor>},
      {"eq", promoted<Function::equal>},
      {"ne not_equal", promoted<Function::not_equal>},
      {"lt less", promoted<Function::less>},
      {"le less_equal", promoted<Function::less_equal>},
      {"gt greater", swapped<Function::less>},
      {"ge greater_equal", swapped<Function::less_equal>},
      {"atan2 arctan2", by_formula<arc_tangent>},
      {"copysign", by_formula<copy_sign>},
      {"hypot", by_formula<hypotenuse>},
      {"ldexp", by_formula<scale_by_power_of_two>},
      {"xlogy special_xlogy", by_formula<x_log_y>},
      {"special_xlog1py", by_formula<x_log_1p_y>},
      {"logaddexp", by_formula<log_add_exp>},
      {"logaddexp2", by_formula<log_add_exp2>},
      {"heaviside", heaviside},
      {"clamp clip clamp_min clamp_max", clamp},
      {"lerp", lerp},
      {"addcmul", add_product<Function::mul>},
      {"addcdiv", add_product<Function::div>},
      {"isclose", [](Call& call) -> Item { return are_close(call); }},
      {"allclose", [](Call& call) { return all_true(are_close(call)); }},
      {"equal", all_equal},
  };
}

}  // namespace pumice::aten

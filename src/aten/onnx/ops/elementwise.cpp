// Arithmetic, comparisons and casts.
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

Results of_one(NodeCall& call) {
  std::string name(call.op());
  name[0] = static_cast<char>(name[0] - 'A' + 'a');
  auto function = Function::neg;
  // The graph's functions have ONNX's names, in lower case.
  while (name_of(function) != name) function = static_cast<Function>(static_cast<int>(function) + 1);
  const Value x = call.tensor(0);
  if (is_inexact(x.dtype()) || traits_of(function).domain != FunctionTraits::Domain::floats) return unary(function, x);
  return traits_of(function).rounds ? x : cast(unary(function, cast(x, DType::f32)), x.dtype());
}

Value folded_over(NodeCall& call, Function function) {
  const std::vector<Value> operands = broadcast(call, call.tensors());
  Value result = operands[0];
  for (const Value& next : std::span(operands).subspan(1)) result = binary(function, result, next);
  return result;
}

template <Function Joining>
Results of_all(NodeCall& call) {
  return folded_over(call, Joining);
}

template <Function Comparison>
Results swapped(NodeCall& call) {
  return apply(Comparison, broadcast(call, {call.tensor(1), call.tensor(0)}));
}

Results mean(NodeCall& call) { return folded_over(call, Function::add) / static_cast<double>(call.input_count()); }
Results modulo(NodeCall& call) { return folded_over(call, call.flag("fmod") ? Function::fmod : Function::remainder); }
Results shift(NodeCall& call) {
  return folded_over(call,
                     call.choice("direction", {"LEFT", "RIGHT"}) == 0 ? Function::shift_left : Function::shift_right);
}

Results raised(NodeCall& call) {
  const Value x = call.tensor(0);
  const std::vector<Value> both = broadcast(call, {x, call.tensor(1)});
  if (const std::optional<double> exponent = number_in(both[1]); exponent && is_float(x.dtype()))
    return cast(power(widen(both[0]), *exponent), x.dtype());
  const DType dtype = is_float(x.dtype()) || is_float(both[1].dtype()) ? DType::f32 : x.dtype();
  return cast(binary(Function::pow, cast(both[0], dtype), cast(both[1], dtype)), x.dtype());
}

Results where(NodeCall& call) {
  return apply(Function::select, broadcast(call, {call.tensor(0), call.tensor(1), call.tensor(2)}));
}

Results clip(NodeCall& call) {
  Value x = call.tensor(0);
  if (call.has("min")) x = at_least(x, call.real("min"));
  if (call.has("max")) x = at_most(x, call.real("max"));
  if (call.has(1)) x = maximum(x, reshaped(call, call.tensor(1), {}));
  return call.has(2) ? minimum(x, reshaped(call, call.tensor(2), {})) : x;
}

Results cast_to(NodeCall& call) {
  // These concern float8 alone.
  call.ignore({"saturate", "round_mode"});
  if (call.has(1) && call.operand(1).packed_bits != 0) refuse("a result of packed integers");
  return cast(call.tensor(0), call.has(1) ? call.tensor(1).dtype() : call.dtype("to"));
}

Results cast_bits(NodeCall& call) {
  const DType dtype = call.dtype("to");
  if (formats::onnx::element_type(call.integer("to")).dtype != dtype ||
      size_of(dtype) != size_of(call.tensor(0).dtype()))
    refuse("the bits of a double, which Pumice holds as a float");
  return bitcast(call.tensor(0), dtype);
}

Results infinite(NodeCall& call) {
  const Value x = call.tensor(0);
  const Value none = fill(call.graph, int64_t{0}, DType::boolean, x.shape());
  const Value positive = call.flag("detect_positive", true) ? equal(x, infinity) : none;
  return call.flag("detect_negative", true) ? positive | equal(x, -infinity) : positive;
}

Results sign(NodeCall& call) {
  const Value x = call.tensor(0);
  return replace(replace(x, x < 0, -1), x > 0, 1);
}

Results dropout(NodeCall& call) {
  call.ignore({"seed", "ratio"});
  call.ignore_input(1);
  const Value x = call.tensor(0);
  if (call.has(2)) {
    const Value is_off = ~call.tensor(2);
    call.check(call.has(1) ? is_off | equal(call.tensor(1), 0) : is_off, "Pumice has no training mode");
  }
  return {x, fill(call.graph, int64_t{1}, call.opset < 10 ? x.dtype() : DType::boolean, x.shape())};
}

}  // namespace

NodeLowerings elementwise_nodes() {
  return {
      {"Abs Neg Floor Ceil Round Sqrt Exp Expm1 Log Log1p Sin Cos", of_one},
      {"Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Sigmoid", of_one},
      {"Add Sum", of_all<Function::add>},
      {"Sub", of_all<Function::sub>},
      {"Mul", of_all<Function::mul>},
      {"Div", of_all<Function::div>},
      {"Min", of_all<Function::min>},
      {"Max", of_all<Function::max>},
      {"And BitwiseAnd", of_all<Function::bit_and>},
      {"Or BitwiseOr", of_all<Function::bit_or>},
      {"Xor BitwiseXor", of_all<Function::bit_xor>},
      {"Equal", of_all<Function::equal>},
      {"Less", of_all<Function::less>},
      {"LessOrEqual", of_all<Function::less_equal>},
      {"Greater", swapped<Function::less>},
      {"GreaterOrEqual", swapped<Function::less_equal>},
      {"Not BitwiseNot", [](NodeCall& call) -> Results { return ~call.tensor(0); }},
      {"Reciprocal", [](NodeCall& call) -> Results { return 1 / call.tensor(0); }},
      {"IsNaN", [](NodeCall& call) -> Results { return is_nan(call.tensor(0)); }},
      {"Identity", [](NodeCall& call) -> Results { return call.operand(0); }},
      {"Mean", mean},
      {"Mod", modulo},
      {"BitShift", shift},
      {"Pow", raised},
      {"Where", where},
      {"Clip", clip},
      {"Cast CastLike", cast_to},
      {"BitCast", cast_bits},
      {"IsInf", infinite},
      {"Sign", sign},
      {"Dropout", dropout},
  };
}

}  // namespace pumice::aten::onnx

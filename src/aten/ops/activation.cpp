// Activation functions, softmax, and dropout as inference sees it.
#include <cmath>
#include <numbers>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

template <Value (*Formula)(Call&, const Value&)>
Item by_formula(Call& call) {
  return cast(Formula(call, widen(call.input())), call.input().dtype());
}

Value sigmoid(const Value& x) { return unary(Function::sigmoid, x); }
Value log_1p(const Value& x) { return unary(Function::log1p, x); }

Value gelu(Call& call, const Value& x) {
  const std::string approximation = call.text("approximate");
  if (approximation == "none") return x * 0.5 * (unary(Function::erf, x * std::sqrt(0.5)) + 1);
  if (approximation != "tanh") refuse("the approximation '{}'", approximation);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and loses nothing to cancellation.
  return x * sigmoid((x + x * x * x * 0.044715) * (2 * std::sqrt(2 / std::numbers::pi)));
}

Value exponential_unit(const Value& x, double alpha, double scale, double input_scale) {
  return select(x > 0, x * scale, unary(Function::expm1, x * input_scale) * (alpha * scale));
}

Value elu(Call& call, const Value& x) {
  return exponential_unit(x, call.real("alpha"), call.real("scale"), call.real("input_scale"));
}
Value celu(Call& call, const Value& x) { return exponential_unit(x, call.real("alpha"), 1, 1 / call.real("alpha")); }
Value selu(Call& /*call*/, const Value& x) { return exponential_unit(x, 1.6732632423543773, 1.0507009873554805, 1); }
Value silu(Call& /*call*/, const Value& x) { return x * sigmoid(x); }
Value mish(Call& /*call*/, const Value& x) { return x * unary(Function::tanh, log_1p(exp(x))); }
Value hard_sigmoid(Call& /*call*/, const Value& x) { return at_most(at_least(x + 3, 0), 6) * (1.0 / 6); }
Value hard_swish(Call& call, const Value& x) { return x * hard_sigmoid(call, x); }
Value log_sigmoid(Call& /*call*/, const Value& x) { return at_most(x, 0) - log_1p(exp(-abs(x))); }
Value leaky_relu(Call& call, const Value& x) { return select(x > 0, x, x * call.operand("negative_slope", x.dtype())); }

Value random_relu(Call& call, const Value& x) {
  if (call.flag("training")) refuse("random slopes; call model.eval() before exporting");
  return select(x > 0, x, x * ((call.real("lower") + call.real("upper")) / 2));
}

Value softplus(Call& call, const Value& x) {
  const Value scaled = x * call.real("beta");
  return select(scaled > call.real("threshold"), x, log_1p(exp(scaled)) / call.real("beta"));
}

Value parametric_relu(Call& call, const Value& x) {
  Value slope = call.operand("weight", x.dtype());
  if (call.op() == "prelu") slope = x.rank() > 1 ? along(slope, 1, x.rank()) : reshape(slope, {});
  return select(x > 0, x, x * slope);
}

Value soft_shrink(Call& call, const Value& x) {
  const Value bound = widen(call.operand("lambd", call.input().dtype()));
  return x - minimum(maximum(x, -bound), bound);
}

Value gated_unit(Call& call, const Value& x) {
  const int axis = call.axis("dim", x.rank());
  const Expr half = x.size(axis) / 2;
  return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half));
}

Item hard_tanh(Call& call) {
  const Value x = call.input();
  // An unsigned tensor is not below a negative bound, which would wrap around.
  const bool skips_low = x.dtype() == DType::u8 && call.real("min_val") < 0;
  const Value raised = skips_low ? x : maximum(x, call.operand("min_val", x.dtype()));
  return minimum(raised, call.operand("max_val", x.dtype()));
}

Item threshold(Call& call) {
  const Value x = call.input();
  return select(widen(x) <= call.operand("threshold", widened(x.dtype())), call.operand("value", x.dtype()), x);
}

Value normalized_exponential(Call& call, bool logarithm) {
  const DType dtype = call.flag("half_to_float") ? DType::f32 : call.dtype("dtype", call.input().dtype());
  const Value x = converted(call.input(), dtype);
  return reshape(softmax(at_least_1d(x), call.axis("dim", x.rank()), logarithm), x.shape());
}

Item safe_softmax(Call& call) {
  const Value result = normalized_exponential(call, false);
  const Value x = call.input();
  return replace(result, reduce_over(equal(x, -infinity), Combine::min, call.axes("dim", x.rank()), true), 0);
}

Item dropout(Call& call) {
  call.ignore({"p", "train"});
  const bool is_training = !call.has("train") || call.flag("train");
  if (is_training && call.real("p") != 0) refuse("dropout in training mode; call model.eval() before exporting");
  if (call.op() != "native_dropout") return call.same();
  return Item::List{call.input(), fill(call.graph, int64_t{1}, DType::boolean, call.input().shape())};
}

}  // namespace

Lowerings activation_lowerings() {
  return {
      {"relu", [](Call& call) -> Item { return at_least(call.input(), 0); }},
      {"relu6", [](Call& call) -> Item { return at_most(at_least(call.input(), 0), 6); }},
      {"hardtanh", hard_tanh},
      {"threshold", threshold},
      {"hardshrink",
       [](Call& call) -> Item { return replace(call.input(), abs(call.input()) <= call.real("lambd"), 0); }},
      {"softshrink", by_formula<soft_shrink>},
      {"gelu", by_formula<gelu>},
      {"elu", by_formula<elu>},
      {"celu", by_formula<celu>},
      {"selu", by_formula<selu>},
      {"silu", by_formula<silu>},
      {"mish", by_formula<mish>},
      {"hardsigmoid", by_formula<hard_sigmoid>},
      {"hardswish", by_formula<hard_swish>},
      {"log_sigmoid", by_formula<log_sigmoid>},
      {"log_sigmoid_forward",
       [](Call& call) -> Item {
         return Item::List{by_formula<log_sigmoid>(call), formats::Unusable{"the buffer of log_sigmoid"}};
       }},
      {"leaky_relu", by_formula<leaky_relu>},
      {"rrelu", by_formula<random_relu>},
      {"prelu _prelu_kernel", by_formula<parametric_relu>},
      {"softplus", by_formula<softplus>},
      {"glu", by_formula<gated_unit>},
      {"softmax _softmax special_softmax", [](Call& call) -> Item { return normalized_exponential(call, false); }},
      {"log_softmax _log_softmax special_log_softmax",
       [](Call& call) -> Item { return normalized_exponential(call, true); }},
      {"_safe_softmax", safe_softmax},
      {"dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout", dropout},
  };
}

}  // namespace pumice::aten

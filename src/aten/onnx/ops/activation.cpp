// Activation functions and softmax.
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

template <Value (*Formula)(NodeCall&, const Value&)>
Results by_formula(NodeCall& call) {
  return cast(Formula(call, widen(call.tensor(0))), call.tensor(0).dtype());
}

Value with_second(NodeCall& call, Function function, const Value& x) {
  return apply(function, broadcast(call, {x, widen(call.tensor(1))}));
}

Value relu(NodeCall& /*call*/, const Value& x) { return at_least(x, 0); }
Value leaky_relu(NodeCall& call, const Value& x) { return select(x > 0, x, x * call.real("alpha", 0.01)); }
Value parametric_relu(NodeCall& call, const Value& x) { return select(x > 0, x, with_second(call, Function::mul, x)); }
Value thresholded_relu(NodeCall& call, const Value& x) { return replace(x, ~(x > call.real("alpha", 1)), 0); }
Value elu(NodeCall& call, const Value& x) { return call.aten("aten.elu.default", {x, call.real("alpha", 1)}); }
Value celu(NodeCall& call, const Value& x) { return call.aten("aten.celu.default", {x, call.real("alpha", 1)}); }
Value selu(NodeCall& call, const Value& x) {
  return call.aten("aten.elu.default",
                   {x, call.real("alpha", 1.6732632423543773), call.real("gamma", 1.0507009873554805)});
}
Value hard_sigmoid(NodeCall& call, const Value& x) {
  return at_most(at_least(x * call.real("alpha", 0.2) + call.real("beta", 0.5), 0), 1);
}
Value hard_swish(NodeCall& call, const Value& x) { return call.aten("aten.hardswish.default", {x}); }
Value softplus(NodeCall& call, const Value& x) { return call.aten("aten.softplus.default", {x}); }
Value softsign(NodeCall& /*call*/, const Value& x) { return x / (abs(x) + 1); }
Value mish(NodeCall& call, const Value& x) { return call.aten("aten.mish.default", {x}); }

Value swish(NodeCall& call, const Value& x) {
  const Value y = x * unary(Function::sigmoid, x * call.real("alpha", call.is_standard() ? 1 : 1.702));
  return call.has(1) ? with_second(call, Function::mul, y) : y;
}

Value gelu(NodeCall& call, const Value& x) {
  const Value y = call.aten("aten.gelu.default", {x, call.text("approximate", "none")});
  return call.has(1) ? with_second(call, Function::mul, y) : y;
}

Value biased_gelu(NodeCall& call, const Value& x) {
  const Value biased = call.has(1) ? with_second(call, Function::add, x) : x;
  if (call.op() != "BiasSplitGelu")
    return call.aten("aten.gelu.default", {biased, std::string(call.op() == "FastGelu" ? "tanh" : "none")});
  const Expr half = x.size(-1) / 2;
  return slice(biased, x.rank() - 1, 0, half) *
         call.aten("aten.gelu.default", {slice(biased, x.rank() - 1, half, half)});
}

Value shrink(NodeCall& call, const Value& x) {
  const double bias = call.real("bias", 0), bound = call.real("lambd", 0.5);
  return select(x < -bound, x + bias, replace(x - bias, ~(x > bound), 0));
}

Results softmax_or_hardmax(NodeCall& call) {
  const Value given = call.tensor(0);
  const int axis = call.axis(given.rank(), call.opset < 13 ? 1 : -1);
  // Before opset 13, all dimensions from the axis on count as one.
  const Value x = call.opset >= 13
                      ? given
                      : reshape(given, joined(part_of(given.shape(), 0, axis),
                                              {element_count(part_of(given.shape(), axis, given.rank()))}));
  if (call.op() != "Hardmax")
    return reshape(call.op() == "Softmax" ? softmax(x, axis) : log_softmax(x, axis), given.shape());
  const Value is_first =
      equal(arg_reduce(x, Combine::max, {axis}, true), iota(call.graph, x.size(axis), DType::i64, axis, x.rank()));
  return reshape(cast(is_first, x.dtype()), given.shape());
}

}  // namespace

NodeLowerings activation_nodes() {
  return {
      {"Relu", by_formula<relu>},
      {"LeakyRelu", by_formula<leaky_relu>},
      {"PRelu", by_formula<parametric_relu>},
      {"ThresholdedRelu", by_formula<thresholded_relu>},
      {"Elu", by_formula<elu>},
      {"Celu", by_formula<celu>},
      {"Selu", by_formula<selu>},
      {"HardSigmoid", by_formula<hard_sigmoid>},
      {"HardSwish", by_formula<hard_swish>},
      {"Softplus", by_formula<softplus>},
      {"Softsign", by_formula<softsign>},
      {"Mish", by_formula<mish>},
      {"Swish SwiGLU ms.QuickGelu", by_formula<swish>},
      {"Gelu GeGLU ms.Gelu", by_formula<gelu>},
      {"ms.BiasGelu ms.FastGelu ms.BiasSplitGelu", by_formula<biased_gelu>},
      {"Shrink", by_formula<shrink>},
      {"Softmax LogSoftmax Hardmax", softmax_or_hardmax},
  };
}

}  // namespace pumice::aten::onnx

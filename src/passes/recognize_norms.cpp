// Language models spell RMS norm out as `x * rsqrt(mean(x * x) + epsilon)`. As a primitive it takes one dispatch, and
// its squares never meet fp16.
#include "passes/passes.h"

namespace pumice::passes {
namespace {

/// The known number that `x` is combined with by `function`.
std::optional<double> number_applied(const Value& x, Function function) {
  return x.node().is(function) ? number_in(x.operand(1)) : std::nullopt;
}

std::optional<Value> as_rms_norm(const Value& x, const Value& factor) {
  // Where each step reads the one before it, in terms of x's axes.
  Index index = axes_of(x.shape());
  const auto behind_view = [&](const Value& y) {
    const auto* map = y.node().as<op::View>();
    if (map == nullptr || !map->conditions.empty()) return y;
    index = compose(map->index, index);
    return y.operand(0);
  };
  const Value root = behind_view(factor);
  if (!root.node().is(Function::rsqrt)) return std::nullopt;
  const Value shifted = behind_view(root.operand(0));
  const std::optional<double> epsilon = number_applied(shifted, Function::add);
  if (!epsilon) return std::nullopt;
  const Value mean = behind_view(shifted.operand(0));
  const std::optional<double> count = number_applied(mean, Function::div);
  if (!count) return std::nullopt;
  const Value total = behind_view(mean.operand(0));
  const auto* sum = total.node().as<op::Reduce>();
  if (sum == nullptr || sum->combine != Combine::sum) return std::nullopt;
  const Node& squares = total.operand(0).node();
  if (!squares.is(Function::mul) || squares.inputs != std::vector{x.id, x.id}) return std::nullopt;
  const Expr length = element_count(pick(x.shape(), sum->axes));
  if (!length.is_constant() || static_cast<double>(length.value()) != *count) return std::nullopt;
  if (index != pick(axes_of(x.shape()), other_axes(sum->axes, x.rank()))) return std::nullopt;
  return norm(x, sum->axes, *epsilon, false);
}

}  // namespace

Graph recognize_norms(const Graph& graph) {
  return rewrite(graph, [&](Graph& /*result*/, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    if (!graph[id].is(Function::mul) || graph[id].dtype != DType::f32) return std::nullopt;
    const std::optional<Value> found = as_rms_norm(operands[0], operands[1]);
    return found ? found : as_rms_norm(operands[1], operands[0]);
  });
}

}  // namespace pumice::passes

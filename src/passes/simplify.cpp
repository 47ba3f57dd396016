#include <array>

#include "passes/passes.h"
#include "reference/reference.h"

namespace pumice::passes {
namespace {

Literal only_element(const Tensor& tensor) {
  if (is_float(tensor.dtype())) return reference::convert(tensor, DType::f64).elements<double>()[0];
  return reference::convert(tensor, DType::i64).elements<int64_t>()[0];
}

bool is_fill(const Value& x, double value) {
  const auto* fill = x.node().as<op::Fill>();
  return fill != nullptr && to_double(fill->value) == value;
}

bool is_broadcast(const Value& x) {
  const auto* view = x.node().as<op::View>();
  return view != nullptr && view->conditions.empty() &&
         proves_less_equal(element_count(x.operand(0).shape()) * 2, element_count(x.shape()));
}

/// f(broadcast(a), broadcast(b)) as broadcast(f(a, b)), if both are broadcast alike.
std::optional<Value> before_broadcast(const Node& node, const std::vector<Value>& operands) {
  std::optional<Value> pattern;
  for (const Value& operand : operands) {
    if (operand.node().is<op::Fill>()) continue;
    if (!is_broadcast(operand)) return std::nullopt;
    if (pattern &&
        (pattern->node().op != operand.node().op || pattern->operand(0).shape() != operand.operand(0).shape())) {
      return std::nullopt;
    }
    pattern = operand;
  }
  if (!pattern) return std::nullopt;
  const Shape& small = pattern->operand(0).shape();
  std::vector<Value> sources;
  for (const Value& operand : operands) {
    const auto* same = operand.node().as<op::Fill>();
    sources.push_back(same != nullptr ? fill(*operand.graph, same->value, operand.dtype(), small) : operand.operand(0));
  }
  return view(add_node(*pattern->graph, node.op, sources, node.dtype, small), node.shape,
              *pattern->node().as<op::View>());
}

Value folded(const Value& x) {
  return fill(*x.graph, only_element(reference::evaluate(*x.graph, std::array{x.id})[0]), x.dtype());
}

std::optional<Value> simplify_elementwise(Graph& graph, const Node& node, const std::vector<Value>& operands) {
  if ((node.is(Function::mul) || node.is(Function::div)) && is_fill(operands[1], 1)) return operands[0];
  if (node.is(Function::mul) && is_fill(operands[0], 1)) return operands[1];
  if (node.is(Function::select) && is_fill(operands[0], 1)) return operands[1];
  if (node.is(Function::select) && is_fill(operands[0], 0)) return operands[2];
  std::vector<Value> numbers;
  for (const Value& operand : operands) {
    if (const auto* same = operand.node().as<op::Fill>()) numbers.push_back(fill(graph, same->value, operand.dtype()));
  }
  if (numbers.size() < operands.size()) return before_broadcast(node, operands);
  return expand(folded(add_node(graph, node.op, numbers, node.dtype, {})), node.shape);
}

}  // namespace

Graph simplify(const Graph& graph) {
  const std::vector<bool> known = graph.known_at_load();
  return rewrite(graph, [&](Graph& result, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    const Node& node = graph[id];
    if (known[id] && !node.is<op::Fill>() && element_count(node.shape) == 1) {
      return expand(folded(add_node(result, node.op, operands, node.dtype, node.shape)), node.shape);
    }
    if (!node.is<op::Input, op::State>() && element_count(node.shape) == 0)
      return fill(result, int64_t{0}, node.dtype, node.shape);
    if (node.is<op::Elementwise>()) return simplify_elementwise(result, node, operands);
    // A mask of zeros masks nothing.
    if (node.is<op::Attention>() && operands.size() == 4 && is_fill(operands[3], 0)) {
      return add_node(result, node.op, {operands[0], operands[1], operands[2]}, node.dtype, node.shape);
    }
    return std::nullopt;
  });
}

}  // namespace pumice::passes

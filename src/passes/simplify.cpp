#include <algorithm>
#include <array>
#include <cmath>

#include "base/zeros.h"
#include "passes/passes.h"
#include "reference/reference.h"

namespace pumice::passes {
namespace {

Literal only_element(const Tensor& tensor) {
  if (is_float(tensor.dtype())) return reference::convert(tensor, DType::f64).elements<double>()[0];
  return reference::convert(tensor, DType::i64).elements<int64_t>()[0];
}

bool is_fill(const Value& x, double value) { return number_in(x) == value; }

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

/// A fill has no imaginary part, so a complex number stays as it is.
Value folded(const Value& x) {
  if (is_complex(x.dtype())) return x;
  return fill(*x.graph, only_element(reference::evaluate(*x.graph, std::array{x.id})[0]), x.dtype());
}

/// Each element of the wide integers `x` in terms of its position, if it is made of positions and numbers alone.
std::optional<Expr> as_position(const Value& x, int depth = 8) {
  const Node& node = x.node();
  if (depth == 0 || (node.dtype != DType::i32 && node.dtype != DType::i64)) return std::nullopt;
  if (const auto* value = node.as<op::IndexValue>()) return value->expression;
  if (const std::optional<double> number = number_in(x))
    return std::abs(*number) < 1 << 24 ? std::optional<Expr>(static_cast<int64_t>(*number)) : std::nullopt;
  const auto* view = node.as<op::View>();
  const bool is_sum = node.is(Function::add) || node.is(Function::sub);
  if (!is_sum && (view == nullptr || !view->conditions.empty())) return std::nullopt;
  const std::optional<Expr> first = as_position(x.operand(0), depth - 1);
  if (!first) return std::nullopt;
  if (view != nullptr) return first->at(view->index);
  const std::optional<Expr> second = as_position(x.operand(1), depth - 1);
  if (!second) return std::nullopt;
  const Expr sum = node.is(Function::add) ? *first + *second : *first - *second;
  const bool may_wrap = node.dtype == DType::i32 && (sum.range().low < INT32_MIN || sum.range().high > INT32_MAX);
  return may_wrap ? std::nullopt : std::optional(sum);
}

/// The one result of a comparison of positions, as in the `arange(n) >= 0` that stands for no mask.
std::optional<bool> outcome_of(const Node& node, const std::vector<Value>& operands) {
  if (!node.is(Function::less) && !node.is(Function::less_equal)) return std::nullopt;
  const std::optional<Expr> left = as_position(operands[0]);
  const std::optional<Expr> right = as_position(operands[1]);
  if (!left || !right) return std::nullopt;
  const Expr least = node.is(Function::less) ? *left + 1 : *left;
  if (proves_less_equal(least, *right)) return true;
  return proves_less_equal(*right + 1, least) ? std::optional(false) : std::nullopt;
}

std::optional<Value> simplify_elementwise(Graph& graph, const Node& node, const std::vector<Value>& operands) {
  if ((node.is(Function::mul) || node.is(Function::div)) && is_fill(operands[1], 1)) return operands[0];
  if (node.is(Function::sub) && is_fill(operands[1], 0) &&
      !std::signbit(to_double(operands[1].node().as<op::Fill>()->value)))
    return operands[0];
  if (node.is(Function::mul) && is_fill(operands[0], 1)) return operands[1];
  if (node.is(Function::select) && is_fill(operands[0], 1)) return operands[1];
  if (node.is(Function::select) && is_fill(operands[0], 0)) return operands[2];
  if (const std::optional<bool> outcome = outcome_of(node, operands))
    return fill(graph, int64_t{*outcome}, node.dtype, node.shape);
  std::vector<Value> numbers;
  for (const Value& operand : operands) {
    if (const auto* same = operand.node().as<op::Fill>()) numbers.push_back(fill(graph, same->value, operand.dtype()));
  }
  if (numbers.size() < operands.size()) return before_broadcast(node, operands);
  return expand(folded(add_node(graph, node.op, numbers, node.dtype, {})), node.shape);
}

/// As the zero points of symmetric quantization are.
bool is_all_zeros(const Node& node) {
  const auto* constant = node.as<op::Constant>();
  if (constant == nullptr || is_float(node.dtype)) return false;
  return pumice::is_all_zeros(constant->tensor);
}

/// A weight of bytes that a model converts itself, with no dequantizing op to tell.
bool widens_a_byte_weight(const Graph& graph, const Node& node) {
  constexpr int64_t least_elements = 1024;
  if (!node.is(Function::cast) || size_of(node.dtype) == 1) return false;
  const Node& operand = graph[node.inputs[0]];
  const Node& source = operand.is<op::View>() ? graph[operand.inputs[0]] : operand;
  return source.is<op::Constant>() && source.dtype == DType::i8 && source.rank() >= 2 &&
         element_count(source.shape) == element_count(node.shape) &&
         element_count(source.shape).value() >= least_elements && !is_all_zeros(source);
}

/// A concat with each tensor in place of a run of its chunks, so that the tensor is written there and not copied.
std::optional<Value> with_chunks_rejoined(const std::vector<Value>& parts, int axis) {
  std::vector<Value> joined;
  for (size_t first = 0; first < parts.size();) {
    const bool is_view = parts[first].node().is<op::View>() && parts[first].operand(0).rank() == parts[first].rank();
    const Value whole = is_view ? parts[first].operand(0) : parts[first];
    size_t end = first;
    Expr covered = 0;
    while (is_view && end < parts.size() && proves_less_equal(covered + parts[end].size(axis), whole.size(axis)) &&
           slice(whole, axis, covered, parts[end].size(axis)).id == parts[end].id) {
      covered = covered + parts[end++].size(axis);
    }
    const bool is_whole = end > first + 1 && covered == whole.size(axis);
    joined.push_back(is_whole ? whole : parts[first]);
    first = is_whole ? end : first + 1;
  }
  return joined.size() < parts.size() ? std::optional(concat(joined, axis)) : std::nullopt;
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
    if (node.is<op::Materialize>() && operands[0].node().is<op::Fill>()) return operands[0];
    if (is_all_zeros(node)) return fill(result, int64_t{0}, node.dtype, node.shape);
    if (widens_a_byte_weight(graph, node))
      return cast(add_node(result, op::Packed{}, operands, DType::i8, node.shape), node.dtype);
    if (node.is<op::Elementwise>()) return simplify_elementwise(result, node, operands);
    if (const auto* op = node.as<op::Concat>()) return with_chunks_rejoined(operands, op->axis);
    // A mask of zeros masks nothing.
    if (const auto* op = node.as<op::Attention>();
        op != nullptr && op->has_mask && is_fill(operands[op::Attention::mask], 0))
      return attention(operands[0], operands[1], operands[2], std::nullopt, *op);
    return std::nullopt;
  });
}

}  // namespace pumice::passes

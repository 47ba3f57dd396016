#include <limits>

#include "passes/passes.h"

namespace pumice::passes {
namespace {

/// One workgroup gets through a row of this length in about the time that a second dispatch costs.
constexpr int64_t long_row = 32768;
/// Beyond this a thread's loop is too long for any device, however many rows there are.
constexpr int64_t huge_row = int64_t{1} << 21;
constexpr int64_t chunk = 2048;

Value reduce_in_chunks(const Value& x, Combine how, const std::vector<int>& axes) {
  const std::vector<int> kept = other_axes(axes, x.rank());
  const Shape row = pick(x.shape(), axes);
  const Expr length = element_count(row);
  Shape shape = pick(x.shape(), kept);
  const auto first = static_cast<int>(shape.size());
  shape.insert(shape.end(), {ceil_div(length, chunk), chunk});
  const Index index = axes_of(shape);
  const Expr position = index[first] * chunk + index[first + 1];
  op::View map{Index(x.rank()), {length - 1 - position}, identity_of(how, x.dtype())};
  const Index within = unflatten(position, row);
  for (size_t d = 0; d < kept.size(); ++d) map.index[kept[d]] = index[d];
  for (size_t d = 0; d < axes.size(); ++d) map.index[axes[d]] = within[d];
  const Value terms = cast(view(x, shape, map), is_float(x.dtype()) ? DType::f32 : x.dtype());
  return reduce(reduce(terms, how, {first + 1}), how, {first});
}

/// The reduction in float32, with the reduced dimensions kept.
Value row_statistic(const Value& x, Combine how, const std::vector<int>& axes) {
  Shape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  return reshape(reduce_in_chunks(x, how, axes), shape);
}

Value expand_norm(const Value& operand, const op::Norm& op) {
  Graph& graph = *operand.graph;
  Value x = cast(operand, DType::f32);
  const Value length = index_value(graph, element_count(pick(x.shape(), op.axes)), DType::f32);
  if (op.centered) x = x - row_statistic(x, Combine::sum, op.axes) / length;
  const Value variance = row_statistic(x * x, Combine::sum, op.axes) / length;
  return x * apply(Function::rsqrt, {variance + fill(graph, op.epsilon, DType::f32)});
}

Value expand_softmax(const Value& operand, const op::Softmax& op) {
  const Value x = cast(operand, DType::f32);
  const Value shifted = x - row_statistic(x, Combine::max, {op.axis});
  const Value weights = apply(Function::exp, {shifted});
  const Value total = row_statistic(weights, Combine::sum, {op.axis});
  return op.logarithm ? shifted - apply(Function::log, {total}) : weights / total;
}

}  // namespace

Graph split_long_rows(const Graph& graph, const Capabilities& capabilities) {
  const std::vector<bool> known = graph.known_at_load();
  const SymbolValues hints = graph.hints();
  const auto is_long = [&](const Value& x, const std::vector<int>& axes, int64_t threshold) {
    const int64_t length = element_count(pick(x.shape(), axes)).evaluate(hints);
    const int64_t rows = element_count(pick(x.shape(), other_axes(axes, x.rank()))).evaluate(hints);
    return length > huge_row ||
           (length > threshold && rows < 2 * std::max<int64_t>(capabilities.likely_compute_units(), 8));
  };
  return rewrite(graph, [&](Graph& /*result*/, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    const Node& node = graph[id];
    if (known[id]) return std::nullopt;
    if (const auto* op = node.as<op::Reduce>(); op != nullptr && is_long(operands[0], op->axes, long_row)) {
      return cast(reduce_in_chunks(operands[0], op->combine, op->axes), node.dtype);
    }
    // These take five dispatches when split.
    if (const auto* op = node.as<op::Norm>(); op != nullptr && is_long(operands[0], op->axes, 8 * long_row)) {
      return cast(expand_norm(operands[0], *op), node.dtype);
    }
    if (const auto* op = node.as<op::Softmax>(); op != nullptr && is_long(operands[0], {op->axis}, 8 * long_row)) {
      return cast(expand_softmax(operands[0], *op), node.dtype);
    }
    return std::nullopt;
  });
}

}  // namespace pumice::passes

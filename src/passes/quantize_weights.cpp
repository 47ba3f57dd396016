#include "graph/quantized.h"
#include "passes/passes.h"

namespace pumice::passes {
namespace {

constexpr int64_t group = 32;
/// Smaller weights save little, and tend to be the sensitive first layers.
constexpr int64_t least_elements = 4096;
/// Narrower tables are rarely embeddings, and often the sines and cosines of positions.
constexpr int64_t least_width = 256;

/// Symmetric, with a scale for each `block`.
Value quantized(const Value& weight, const Shape& block, int64_t most) {
  Graph& graph = *weight.graph;
  const Value x = cast(weight, DType::f32);
  Shape split;
  std::vector<int> within;
  for (int d = 0; d < x.rank(); ++d) {
    split.insert(split.end(), {x.size(d) / block[d], block[d]});
    within.push_back(2 * d + 1);
  }
  const auto number = [&](double value) { return fill(graph, value, DType::f32); };
  const Value top = reduce(reshape(x, split), Combine::max, within);
  const Value bottom = reduce(reshape(x, split), Combine::min, within);
  // The range has one more step below zero than above. The scale's sign gives that step to the largest magnitude.
  const Value extreme = select(apply(Function::less, {top + bottom, number(0)}), bottom, top);
  const Value step = extreme / number(-static_cast<double>(most + 1));
  const Value scale = over_blocks(select(apply(Function::equal, {step, number(0)}), number(1), step), x.shape(), block);
  const Value steps = apply(Function::min, {apply(Function::round, {x / scale}), number(static_cast<double>(most))});
  return dequantize(cast(steps, DType::i8), {-most - 1, most}, scale);
}

/// `depth` is the dimension that is summed over; `outputs` has a scale for each position.
Value quantized_along(const Value& weight, int depth, int outputs, int bits) {
  if (bits == 4 && weight.size(depth).divisor() % group == 0) {
    Shape block(weight.rank(), 1);
    block[depth] = group;
    return quantized(weight, block, 7);
  }
  Shape block = weight.shape();
  block[outputs] = 1;
  return quantized(weight, block, 127);
}

/// The matrices of a mixture of experts, [experts, depth, outputs], of which each row of a product picks one.
bool picks_matrices(const Node& node, const Value& weight) {
  const auto* gather = node.as<op::Gather>();
  return gather != nullptr && weight.rank() == 3 && !gather->index[0] && gather->index[1] && gather->index[2] &&
         proves_less_equal(least_width, weight.size(1));
}

}  // namespace

Graph quantize_weights(const Graph& graph, int bits, const PrecisionOptions& precision) {
  const std::vector<bool> known = graph.known_at_load();
  return rewrite(graph, [&](Graph& result, NodeId id, std::vector<Value> operands) -> std::optional<Value> {
    const Node& node = graph[id];
    if (known[id] || !is_float(node.dtype) || !node.is<op::Matmul, op::Conv, op::Gather>()) return std::nullopt;
    if (precision.keeps(node)) return std::nullopt;
    const int position = node.is<op::Gather>() ? 0 : 1;
    Value& weight = operands[position];
    // Seeing through a transpose lets an embedding and the output layer tied to it share their integers.
    const auto* map = weight.node().as<op::View>();
    const bool through_view =
        node.is<op::Matmul>() && map != nullptr && weight.operand(0).rank() == 2 && map->conditions.empty();
    const Value source = through_view ? weight.operand(0) : weight;
    const NodeId old = node.inputs[position];
    if (!known[through_view ? graph[old].inputs.at(0) : old] || source.node().is<op::Fill>() ||
        element_count(source.shape()).value() < least_elements)
      return std::nullopt;
    if (position == 0 && !proves_less_equal(least_width, source.size(-1))) return std::nullopt;
    if (const auto* conv = node.as<op::Conv>()) {
      weight = quantized_along(weight, conv->transposed ? 0 : 1, conv->transposed ? 1 : 0, bits);
    } else if (picks_matrices(node, weight)) {
      const bool in_groups = bits == 4 && weight.size(1).divisor() % group == 0;
      weight = quantized(weight, {1, in_groups ? Expr(group) : weight.size(1), 1}, in_groups ? 7 : 127);
    } else if (source.rank() != 2) {
      return std::nullopt;
    } else if (through_view) {
      const int depth = map->index[1].has(AtomKind::axis, weight.rank() - 2) ? 1 : 0;
      weight = view(quantized_along(source, depth, 1 - depth, bits), weight.shape(), *map);
    } else {
      weight = quantized_along(weight, 1 - position, position, bits);
    }
    // Rounding each weight to a 16-bit dtype would cost more than multiplying by it.
    if (position == 1) operands[0] = cast(operands[0], DType::f32);
    return cast(add_node(result, node.op, operands, DType::f32, node.shape), node.dtype);
  });
}

}  // namespace pumice::passes

// `(norm(x) * gain + shift) @ w` is `norm(x) @ (gain * w) + shift @ w`. A normalised row sums to 0, so the mean of each
// column of that weight may be taken out as well. Then the product can do without the centering, and needs only a
// factor for each row, which it may work out itself: see `kernels::FusedNorm`.
#include "graph/quantized.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace pumice::passes {
namespace {

/// Takes a known vector off `x`, if `function` applied one.
std::optional<Value> peel(Value& x, Function function, const Readers& readers) {
  for (int side = 0; x.node().is(function) && side < 2; ++side) {
    const std::optional<Value> vector =
        readers.is_constant(x.operand(side)) ? as_row_vector(x.operand(side)) : std::nullopt;
    if (!vector) continue;
    x = x.operand(1 - side);
    return vector;
  }
  return std::nullopt;
}

bool keeps_rows(const Value& view) {
  const Index& index = view.node().as<op::View>()->index;
  const auto varies = [&](const Expr& position) { return position.has(AtomKind::axis, view.rank() - 1); };
  return !index.empty() && view.size(-1) == view.operand(0).size(-1) && index.back() == axes_of(view.shape()).back() &&
         std::none_of(index.begin(), index.end() - 1, varies);
}

/// The product and its bias, and what replaces them.
std::optional<std::pair<NodeId, NodeId>> fold(const Value& product, const Readers& readers) {
  const Value left = product.operand(0);
  const bool is_view = is_plain_view(left) && keeps_rows(left);
  Value normed = is_view ? left.operand(0) : left;
  const std::optional<Value> shift = peel(normed, Function::add, readers);
  const std::optional<Value> gain = peel(normed, Function::mul, readers);
  const auto* norm = normed.node().as<op::Norm>();
  if (norm == nullptr || !norm->centered || norm->axes != std::vector{normed.rank() - 1}) return std::nullopt;
  const std::optional<Value> weight = weight_of(product, readers);
  // A weight with other readers would be stored twice.
  if (!weight || is_packed_weight(*weight) || !is_exclusive(product.operand(1), readers)) return std::nullopt;

  const Value columns = transpose(*weight, 0, 1);
  const Value scaled = gain ? columns * *gain : columns;
  const Value mean =
      reduce(scaled, Combine::sum, {1}, true) / fill(*product.graph, columns.size(1).value(), DType::f32);
  auto [result, bias] = with_bias(product, readers);
  if (shift) {
    const Value shifted = reduce(columns * *shift, Combine::sum, {1});
    bias = bias ? *bias + shifted : shifted;
  }
  const Value rows = is_view ? view(normed, left.shape(), *left.node().as<op::View>()) : normed;
  const Value folded = matmul(rows, transpose(scaled - mean, 0, 1), {.has_centered_columns = true});
  return std::pair(result.id, (bias ? folded + *bias : folded).id);
}

}  // namespace

Graph fold_layer_norms(Graph graph, const PrecisionOptions& precision) {
  if (!precision.half) return graph;
  const Readers readers(graph);
  std::map<NodeId, NodeId> replacements;
  for (NodeId id = 0, end = graph.size(); id < end; ++id) {
    const Value product{&graph, id};
    if (!graph[id].is<op::Matmul>() || product.dtype() != DType::f32 || readers.is_constant(product) ||
        precision.keeps(graph[id]) || graph[id].as<op::Matmul>()->has_centered_columns)
      continue;
    graph.current_origin = graph[id].origin;
    if (const auto replacement = fold(product, readers)) replacements.insert(*replacement);
  }
  return replace_nodes(graph, replacements);
}

}  // namespace pumice::passes

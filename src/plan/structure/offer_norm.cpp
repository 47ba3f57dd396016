// Finds the norms that a product could apply to its results, rather than wait for.
#include <algorithm>
#include <set>
#include <utility>

#include "plan/structure/placement.h"

namespace pumice::plan {
namespace {

using kernels::Layout;

bool is_plain_view(const Node& node) { return node.is<op::View>() && node.as<op::View>()->conditions.empty(); }

bool is_float_cast(const Graph& graph, const Node& node) {
  return node.is(Function::cast) && is_float(node.dtype) && is_float(graph[node.inputs[0]].dtype);
}

/// What lies behind views and casts.
NodeId source_of(const Graph& graph, const Layout& layout, NodeId id) {
  while (!layout.homes[id] && (is_plain_view(graph[id]) || is_float_cast(graph, graph[id]))) id = graph[id].inputs[0];
  return id;
}

bool is_gain(const Graph& graph, const Layout& layout, NodeId id) {
  const NodeId source = source_of(graph, layout, id);
  return graph[source].is<op::Fill>() || (layout.homes[source] && layout.homes[source].value().is_weight);
}

/// The tensors in memory behind `id`, not counting those behind `skipped`.
void find_reads(const Graph& graph, const Layout& layout, NodeId id, NodeId skipped, std::set<NodeId>& seen) {
  for (const NodeId input : graph[id].inputs) {
    if (id != skipped && seen.insert(input).second && !layout.homes[input])
      find_reads(graph, layout, input, skipped, seen);
  }
}

/// The norm that the left factor is a multiple of, element by element.
std::optional<kernels::FusedNorm> norm_behind(const Graph& graph, const Layout& layout, const Node& product) {
  kernels::FusedNorm fused{product.inputs[0], -1, axes_of(graph[product.inputs[0]].shape), {}, true};
  for (NodeId& id = fused.norm;;) {
    const Node& node = graph[id];
    if (layout.homes[id] && std::exchange(fused.stored, id) >= 0) return std::nullopt;
    if (node.is<op::Norm>()) return fused;
    size_t next = 0;
    if (is_plain_view(node) &&
        !composition_exceeds(node.as<op::View>()->index, fused.index, kernels::most_index_atoms)) {
      fused.index = compose(node.as<op::View>()->index, fused.index);
    } else if (is_float_cast(graph, node)) {
      fused.widened.push_back(id);
    } else if (node.is(Function::mul) &&
               (is_gain(graph, layout, node.inputs[0]) || is_gain(graph, layout, node.inputs[1]))) {
      fused.widened.push_back(id);
      fused.reads_halves = false;
      next = is_gain(graph, layout, node.inputs[0]) ? 1 : 0;
    } else {
      return std::nullopt;
    }
    id = node.inputs[next];
  }
}

bool normalizes_rows(const Node& norm, const Index& index, const Node& left) {
  const auto varies = [&](const Expr& position) { return position.has(AtomKind::axis, left.rank() - 1); };
  return norm.as<op::Norm>()->axes == std::vector{norm.rank() - 1} && norm.shape.back() == left.shape.back() &&
         norm.shape.back().is_constant() && index.back() == axes_of(left.shape).back() &&
         std::none_of(index.begin(), index.end() - 1, varies);
}

}  // namespace

void offer_norm(const Graph& graph, const Layout& layout, Task& task) {
  const Node& product = graph[task.group.anchor];
  if (task.group.is_copy || !product.is<op::Matmul>()) return;
  std::optional<kernels::FusedNorm> fused = norm_behind(graph, layout, product);
  if (!fused || !normalizes_rows(graph[fused->norm], fused->index, graph[product.inputs[0]])) return;
  // Every block of columns reads the input again, so it should not have to compute it.
  const NodeId input = source_of(graph, layout, graph[fused->norm].inputs[0]);
  const std::optional<kernels::Storage>& home = layout.homes[input];
  if (!home) return;
  fused->reads_halves = fused->reads_halves && home->dtype == DType::f16;
  // A variance from two plain sums loses less than rounding to halves has lost already.
  if (graph[fused->norm].as<op::Norm>()->centered &&
      !(fused->reads_halves && product.as<op::Matmul>()->has_centered_columns))
    return;

  std::set<NodeId> others{product.inputs[1]};
  find_reads(graph, layout, product.inputs[1], -1, others);
  find_reads(graph, layout, task.group.root, task.group.anchor, others);
  if (others.contains(fused->stored) ||
      std::ranges::any_of(fused->widened, [&](NodeId id) { return others.contains(id); }))
    return;
  std::set<NodeId> reads(task.plain.reads.begin(), task.plain.reads.end());
  reads.erase(fused->stored);
  reads.insert(input);
  for (const NodeId id : fused->widened) {
    for (const NodeId operand : graph[id].inputs) {
      if (const NodeId source = source_of(graph, layout, operand); layout.homes[source] && source != fused->stored)
        reads.insert(source);
    }
  }
  task.with_norm.reads.assign(reads.begin(), reads.end());
  task.group.norm = std::move(fused);
}

}  // namespace pumice::plan

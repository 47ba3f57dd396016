#include "plan/structure/layout.h"

#include <algorithm>
#include <cmath>

namespace pumice::plan {
namespace {

using kernels::StrideEstimates;

/// How a node is read, and how many elements of memory lie behind it.
struct Source {
  StrideEstimates strides;
  double weight = 0;
};

std::vector<int> row_major(const Node& node) { return other_axes({}, node.rank()); }

StrideEstimates without(const StrideEstimates& strides, const std::vector<int>& axes) {
  StrideEstimates kept;
  for (const int d : other_axes(axes, static_cast<int>(strides.size()))) kept.push_back(strides[d]);
  return kept;
}

Source natural_source(const Node& node, const std::vector<Source>& sources, const SymbolValues& hints) {
  if (node.inputs.empty()) return {StrideEstimates(node.rank())};
  const Source& first = sources[node.inputs[0]];
  if (const auto* view = node.as<op::View>())
    return {strides_through(first.strides, view->index, node.shape, hints), first.weight};
  if (const auto* gather = node.as<op::Gather>()) {
    Index index;
    for (const std::optional<Expr>& position : gather->index) index.push_back(position.value_or(0));
    StrideEstimates strides = strides_through(first.strides, index, node.shape, hints);
    // If the fastest dimension is the one that is looked up, the source says nothing useful.
    const bool looked_up = !index.empty() && !gather->index[kernels::order_by_stride(first.strides).back()];
    return {looked_up ? estimate_strides(dense_strides(node.shape, row_major(node)), node.shape, hints) : strides,
            first.weight};
  }
  if (const auto* op = node.as<op::Reduce>()) return {without(first.strides, op->axes), first.weight};
  if (const auto* op = node.as<op::ArgReduce>()) return {without(first.strides, op->axes), first.weight};
  if (node.is<op::Elementwise, op::Concat>()) {
    return sources[*std::max_element(node.inputs.begin(), node.inputs.end(),
                                     [&](NodeId a, NodeId b) { return sources[a].weight < sources[b].weight; })];
  }
  if (node.is<op::Materialize, op::Packed, op::Softmax, op::Norm, op::Scan>()) return first;
  std::vector<int> order = row_major(node);
  if (node.is<op::Attention>()) {
    // Heads and positions lie as in the queries, so that merging the heads again moves nothing.
    order = kernels::order_by_stride(without(first.strides, {node.rank() - 1}));
    order.push_back(node.rank() - 1);
  }
  return {estimate_strides(dense_strides(node.shape, order), node.shape, hints)};
}

}  // namespace

Index dense_strides(const Shape& shape, const std::vector<int>& order) {
  Index strides(shape.size());
  Expr stride = 1;
  for (auto d = order.rbegin(); d != order.rend(); ++d) {
    strides[*d] = stride;
    stride = stride * shape[*d];
  }
  return strides;
}

StrideEstimates estimate_strides(const Index& strides, const Shape& shape, const SymbolValues& hints) {
  StrideEstimates estimates;
  for (size_t d = 0; d < shape.size(); ++d)
    estimates.push_back(shape[d] == 1 ? 0 : static_cast<double>(strides[d].evaluate(hints)));
  return estimates;
}

StrideEstimates strides_through(const StrideEstimates& source, const Index& index, const Shape& shape,
                                const SymbolValues& hints) {
  std::vector<int64_t> position(shape.size());
  const auto address = [&] {
    double sum = 0;
    for (size_t d = 0; d < index.size(); ++d)
      sum += source[d] * static_cast<double>(index[d].evaluate(hints, position));
    return sum;
  };
  const double origin = address();
  StrideEstimates strides(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    // An upsampled dimension does not move on its first step.
    for (const int64_t distance : {int64_t{1}, shape[d].evaluate(hints) - 1}) {
      position[d] = distance;
      if (strides[d] == 0)
        strides[d] = std::abs(address() - origin) / static_cast<double>(std::max<int64_t>(distance, 1));
    }
    position[d] = 0;
  }
  return strides;
}

Arrangement arrange(const Graph& graph, const Fusion& fusion) {
  const SymbolValues hints = graph.hints();
  std::vector<Source> sources(graph.size());
  Arrangement result{std::vector<std::vector<int>>(graph.size())};
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const Keep keep = fusion.keep[id];
    const auto count = static_cast<double>(element_count(node.shape).evaluate(hints));
    Source& source = sources[id] = natural_source(node, sources, hints);
    // An epilogue follows its anchor, whose threads do the writing.
    if (is_anchor(node)) source.weight = 4 * count;
    if (keep != Keep::inlined) {
      std::vector<int>& order = result.orders[id] = kernels::order_by_stride(source.strides);
      if (keep == Keep::given || keep == Keep::weight || is_in_place(node)) order = row_major(node);
      if (const auto* fixed = node.as<op::Materialize>();
          fixed != nullptr && !fixed->order.empty() && keep == Keep::stored)
        order = fixed->order;
      const bool chosen = keep == Keep::stored || keep == Keep::joined;
      source = {estimate_strides(dense_strides(node.shape, order), node.shape, hints), count * (chosen ? 1 : 0.9)};
    }
    result.strides.push_back(source.strides);
  }
  return result;
}

}  // namespace pumice::plan

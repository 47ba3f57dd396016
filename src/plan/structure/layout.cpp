#include "plan/structure/layout.h"

#include <algorithm>
#include <cmath>

namespace pumice::plan {
namespace {

using kernels::Steps;

/// How a node is read, and how many elements of memory lie behind it.
struct Source {
  Steps steps;
  double weight = 0;
};

std::vector<int> row_major(const Node& node) { return other_axes({}, node.rank()); }

Steps without(const Steps& steps, const std::vector<int>& axes) {
  Steps kept;
  for (const int d : other_axes(axes, static_cast<int>(steps.size()))) kept.push_back(steps[d]);
  return kept;
}

Source natural_source(const Node& node, const std::vector<Source>& sources, const SymbolValues& hints) {
  if (node.inputs.empty()) return {Steps(node.rank())};
  const Source& first = sources[node.inputs[0]];
  if (const auto* view = node.as<op::View>())
    return {steps_through(first.steps, view->index, node.shape, hints), first.weight};
  if (const auto* gather = node.as<op::Gather>()) {
    Index index;
    for (const std::optional<Expr>& position : gather->index) index.push_back(position.value_or(0));
    Steps steps = steps_through(first.steps, index, node.shape, hints);
    // If the fastest dimension is the one that is looked up, the source says nothing useful.
    const bool looked_up = !index.empty() && !gather->index[kernels::order_by_step(first.steps).back()];
    return {looked_up ? steps_of(dense_strides(node.shape, row_major(node)), node.shape, hints) : steps, first.weight};
  }
  if (const auto* op = node.as<op::Reduce>()) return {without(first.steps, op->axes), first.weight};
  if (const auto* op = node.as<op::ArgReduce>()) return {without(first.steps, op->axes), first.weight};
  if (node.is<op::Elementwise, op::Concat>()) {
    return sources[*std::max_element(node.inputs.begin(), node.inputs.end(),
                                     [&](NodeId a, NodeId b) { return sources[a].weight < sources[b].weight; })];
  }
  if (node.is<op::Materialize, op::Packed, op::Softmax, op::Norm, op::Scan>()) return first;
  std::vector<int> order = row_major(node);
  if (node.is<op::Attention>()) {
    // Heads and positions lie as in the queries, so that merging the heads again moves nothing.
    order = kernels::order_by_step(without(first.steps, {node.rank() - 1}));
    order.push_back(node.rank() - 1);
  }
  return {steps_of(dense_strides(node.shape, order), node.shape, hints)};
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

Steps steps_of(const Index& strides, const Shape& shape, const SymbolValues& hints) {
  Steps steps;
  for (size_t d = 0; d < shape.size(); ++d)
    steps.push_back(shape[d] == 1 ? 0 : static_cast<double>(strides[d].evaluate(hints)));
  return steps;
}

Steps steps_through(const Steps& source, const Index& index, const Shape& shape, const SymbolValues& hints) {
  std::vector<int64_t> position(shape.size());
  const auto address = [&] {
    double sum = 0;
    for (size_t d = 0; d < index.size(); ++d)
      sum += source[d] * static_cast<double>(index[d].evaluate(hints, position));
    return sum;
  };
  const double origin = address();
  Steps steps(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    // An upsampled dimension does not move on its first step.
    for (const int64_t distance : {int64_t{1}, shape[d].evaluate(hints) - 1}) {
      position[d] = distance;
      if (steps[d] == 0) steps[d] = std::abs(address() - origin) / static_cast<double>(std::max<int64_t>(distance, 1));
    }
    position[d] = 0;
  }
  return steps;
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
      std::vector<int>& order = result.orders[id] = kernels::order_by_step(source.steps);
      if (keep == Keep::given || keep == Keep::weight || is_in_place(node)) order = row_major(node);
      if (const auto* fixed = node.as<op::Materialize>();
          fixed != nullptr && !fixed->order.empty() && keep == Keep::stored)
        order = fixed->order;
      const bool chosen = keep == Keep::stored || keep == Keep::joined;
      source = {steps_of(dense_strides(node.shape, order), node.shape, hints), count * (chosen ? 1 : 0.9)};
    }
    result.steps.push_back(source.steps);
  }
  return result;
}

}  // namespace pumice::plan

#include "graph/work.h"

#include <algorithm>

namespace pumice {

double work_of(const Graph& graph, const Node& node, const std::function<double(const Shape&)>& count_of) {
  constexpr double products_for_an_element = 32;
  // Suppression takes two dispatches for every 1,024 boxes, even where none of them counts.
  constexpr double cost_of_a_box = 1024;
  if (node.inputs.empty() || node.is<op::View, op::Carried>()) return 0;
  const double results = count_of(node.shape);
  // Most pointwise work shares a kernel with more of its kind.
  if (!is_anchor(node)) return results / 8;
  const Shape& first = graph[node.inputs.front()].shape;
  const Shape& last = graph[node.inputs.back()].shape;
  if (node.is<op::Nms>()) return count_of({node.shape.back()}) * cost_of_a_box + 8 * results;
  if (node.is<op::ArgSort, op::Scatter, op::Fft>()) return results + 8 * count_of(last);
  double depth = 0;
  if (node.is<op::Matmul>()) depth = count_of({first.back()});
  if (node.is<op::Conv>()) depth = count_of({last.begin() + 1, last.end()});
  if (node.is<op::Attention>()) depth = 2 * count_of({graph[node.inputs[1]].shape.end()[-2]});
  if (node.is<op::Recurrence>()) depth = 4 * count_of({node.shape.back()});
  return results + count_of(first) + results * depth / products_for_an_element;
}

std::vector<bool> fixed_nodes(const Graph& graph) {
  std::vector<bool> fixed = graph.known_at_load();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (is_anchor(node) || node.is<op::Input, op::State, op::Carried, op::Loop, op::Final>()) continue;
    fixed[id] = std::ranges::all_of(node.inputs, [&](NodeId input) { return fixed[input]; });
  }
  return fixed;
}

}  // namespace pumice

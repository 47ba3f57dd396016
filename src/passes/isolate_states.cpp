#include <set>

#include "passes/passes.h"

namespace pumice::passes {
namespace {

/// `x` before a one-to-one view, if it is one.
NodeId behind_view(const Graph& graph, NodeId id) {
  const auto* map = graph[id].as<op::View>();
  return map != nullptr && map->inverse ? graph[id].inputs[0] : id;
}

/// The scatter that replaces some of the state's elements, if that is all that reads or changes it: a key-value cache.
std::optional<NodeId> sole_update(const Graph& graph, const std::vector<std::vector<NodeId>>& users,
                                  const StateSlot& state) {
  const NodeId id = behind_view(graph, state.updated);
  const Node& node = graph[id];
  const auto* scatter = node.as<op::Scatter>();
  if (scatter == nullptr || scatter->combine) return std::nullopt;
  const NodeId base = node.inputs[0];
  if (behind_view(graph, base) != state.node || users[state.node].size() != 1 || users[base].size() != 1)
    return std::nullopt;
  // Both views must be plain reshapes, so that the scatter's result lies exactly as the state does.
  for (const NodeId view : {base, state.updated}) {
    const auto* map = graph[view].as<op::View>();
    if (map == nullptr) continue;
    const Shape& shape = graph[view].shape;
    if (flatten(map->index, graph[graph[view].inputs[0]].shape) != flatten(axes_of(shape), shape)) return std::nullopt;
  }
  return id;
}

}  // namespace

Graph isolate_states(const Graph& graph, const Capabilities& capabilities) {
  std::vector<std::vector<NodeId>> users = graph.users();
  for (const NodeId root : graph.roots()) users[root].push_back(root);
  std::set<NodeId> in_place;
  std::vector<bool> is_settled;
  for (const StateSlot& state : graph.states) {
    const std::optional<NodeId> update = sole_update(graph, users, state);
    if (update) in_place.insert(*update);
    is_settled.push_back(update || state.updated == state.node);
  }
  Graph result =
      rewrite(graph, [&](Graph& next, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
        if (!in_place.contains(id)) return std::nullopt;
        return add_node(next, op::Scatter{.in_place = true}, operands, graph[id].dtype, graph[id].shape);
      });
  for (size_t i = 0; i < result.states.size(); ++i) {
    if (!is_settled[i]) result.states[i].updated = materialize({&result, result.states[i].updated}).id;
  }
  if (result.states.empty() || capabilities.max_storage_buffers > 4) return result;
  // Inputs, weights, state and scratch may take a binding each, which leaves none to write an output in that kernel.
  for (Port& output : result.outputs) output.node = materialize(materialize({&result, output.node})).id;
  return result;
}

}  // namespace pumice::passes

// Each layer of a language model may count its own position in the cache, at the price of a few dispatches.
#include <algorithm>
#include <map>

#include "passes/passes.h"

namespace pumice::passes {
namespace {

constexpr size_t most_compared_bytes = 64;

bool start_alike(const StateSlot& first, const StateSlot& second) {
  // A key's first value is not the graph's to know.
  if (first.is_random_key != second.is_random_key) return false;
  const Tensor &a = first.initial, &b = second.initial;
  return a.dtype() == b.dtype() && a.shape() == b.shape() && a.byte_count() <= most_compared_bytes &&
         std::equal(a.data(), a.data() + a.byte_count(), b.data());
}

/// For each state, the first of the private ones that is `alike`.
std::vector<size_t> leaders_of(const Graph& graph, size_t shared, const std::function<bool(size_t, size_t)>& alike) {
  std::vector<size_t> leaders(graph.states.size());
  for (size_t state = 0; state < leaders.size(); ++state) {
    size_t& leader = leaders[state] = std::min(state, shared);
    while (leader < state && !alike(leader, state)) ++leader;
  }
  return leaders;
}

/// `graph` with each state's readers reading its leader.
Graph following(const Graph& graph, const std::vector<size_t>& leaders) {
  return rewrite(graph, [&](Graph& next, NodeId id, std::vector<Value> operands) -> std::optional<Value> {
    if (operands.empty()) return std::nullopt;
    for (Value& operand : operands) {
      const auto* state = operand.node().as<op::State>();
      if (state != nullptr)
        operand =
            add_node(next, op::State{static_cast<int>(leaders[state->position])}, {}, operand.dtype(), operand.shape());
    }
    return add_node(next, graph[id].op, operands, graph[id].dtype, graph[id].shape);
  });
}

}  // namespace

Graph merge_states(const Graph& graph, size_t shared) {
  if (graph.states.size() <= shared) return graph;
  // States are equal for ever if they start so, and get equal updates as long as they are.
  std::vector<size_t> leaders =
      leaders_of(graph, shared, [&](size_t a, size_t b) { return start_alike(graph.states[a], graph.states[b]); });
  Graph result;
  for (std::vector<size_t> assumed; leaders != assumed;) {
    assumed = leaders;
    result = following(graph, assumed);
    leaders = leaders_of(graph, shared, [&](size_t a, size_t b) {
      return assumed[a] == assumed[b] && result.states[a].updated == result.states[b].updated;
    });
  }
  std::vector<std::vector<NodeId>> users = result.users();
  for (const NodeId root : result.roots()) users[root].push_back(root);
  for (StateSlot& state : std::span(result.states).subspan(shared)) {
    if (users[state.node].empty()) state.updated = state.node;
  }
  return rewrite(result, [](Graph&, NodeId, const std::vector<Value>&) { return std::optional<Value>(); });
}

}  // namespace pumice::passes

#include "graph/scopes.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "graph/data_sizes.h"

namespace pumice {

bool needs_segments(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<op::Loop>()) return true;
  }
  return has_data_sizes(graph);
}

std::vector<NodeId> prerequisites_of(const Graph& graph, const Node& node) {
  std::vector<NodeId> needed = node.inputs;
  for (const int symbol : data_symbols_of(graph, node)) needed.push_back(graph.symbols[symbol].source.value());
  return needed;
}

std::vector<Position> positions_of(const Graph& graph) {
  // For each node, the stage that it needs of every scope that it depends on.
  std::vector<std::map<int, int>> stages(graph.size());
  std::vector<Position> positions(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    std::map<int, int>& own = stages[id] = {{outermost_scope, 0}};
    const std::vector<NodeId> needed = prerequisites_of(graph, node);
    for (size_t i = 0; i < (node.is<op::Final>() ? 1 : needed.size()); ++i) {
      ensure(needed[i] < id, "a size is computed before it is used");
      const bool waits = node.is<op::Final>() || i >= node.inputs.size();
      for (const auto& [scope, stage] : stages[needed[i]])
        own[scope] = std::max(own[scope], waits && scope == positions[needed[i]].scope ? stage + 1 : stage);
    }
    if (const auto* carried = node.as<op::Carried>()) own.try_emplace(carried->loop, 0);
    if (const auto* loop = node.as<op::Loop>()) own.erase(loop->loop);
    positions[id] = {own.rbegin()->first, own.rbegin()->second};
  }
  return positions;
}

std::vector<LoopVariable> variables_of(const Node& loop) {
  const size_t count = (loop.inputs.size() - op::Loop::first_carried) / 2;
  std::vector<LoopVariable> variables;
  for (size_t i = op::Loop::first_carried; variables.size() < count; ++i)
    variables.push_back({loop.inputs[i], loop.inputs[i + count]});
  return variables;
}

}  // namespace pumice

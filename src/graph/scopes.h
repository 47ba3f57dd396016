// Which loop each node belongs to, and after which of the host's waits it can be computed.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace pumice {

/// The scope of the nodes that are in no loop.
constexpr int outermost_scope = -1;

struct Position {
  /// The innermost loop whose variables the node depends on. A `Loop` node is outside its own loop.
  int scope = outermost_scope;
  /// Within the scope: a node comes a stage after each loop that it reads, and after the source of each size that it
  /// mentions.
  int stage = 0;
};

/// Whether it has a loop or a size that depends on data.
bool needs_segments(const Graph& graph);
std::vector<Position> positions_of(const Graph& graph);
/// The operands, and the sources of the sizes that the node mentions.
std::vector<NodeId> prerequisites_of(const Graph& graph, const Node& node);

/// The operands of a `Loop` node, in pairs.
struct LoopVariable {
  NodeId carried, next;
};
std::vector<LoopVariable> variables_of(const Node& loop);

}  // namespace pumice

#pragma once

#include <functional>
#include <map>

#include "graph/build.h"

namespace pumice {

/// Given a node of the old graph and its operands in the new one: its replacement, or nothing to copy it.
using Rewriter = std::function<std::optional<Value>(Graph& graph, NodeId old_id, const std::vector<Value>& operands)>;

/// A copy of `graph` with each live node passed through `rewriter`, and without the nodes that nothing needs.
Graph rewrite(const Graph& graph, const Rewriter& rewriter);
/// A copy of `graph` with each key of `replacements` replaced by its value, which may be a node that was added later.
Graph replace_nodes(const Graph& graph, const std::map<NodeId, NodeId>& replacements);
/// A copy of `graph` without the nodes that nothing needs. Inputs and states stay.
Graph without_dead_nodes(const Graph& graph);
/// The same, where a size that no live node mentions no longer depends on data.
Graph without_dead_sizes(Graph graph);

}  // namespace pumice

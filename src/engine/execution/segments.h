// Cuts a graph where a size depends on data, since the host must learn that size before it can plan what follows.
#pragma once

#include <deque>
#include <vector>

#include "graph/graph.h"

namespace pumice::engine {

/// A graph with no state, no checks and no symbol that depends on its own data.
struct Segment {
  Graph graph;
  /// The nodes of the whole graph that its inputs and its outputs stand for. An input is an input or state of the
  /// whole, or an output of an earlier segment.
  std::vector<NodeId> inputs, outputs;
};

bool has_data_dependent_sizes(const Graph& graph);
/// In running order. Between them they compute every root of `graph` that is not itself an input or state.
std::deque<Segment> split_into_segments(const Graph& graph);

}  // namespace pumice::engine

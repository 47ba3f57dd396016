// Cuts a graph where the host has a part in running it: at loops, and where it must learn a size before it can plan
// what follows. What passes between the segments stays in buffers on the device.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace pumice::engine {

/// A graph with no loop, no checks and no symbol that depends on its own data.
struct Segment {
  Graph graph;
  /// The buffers of its inputs followed by its states, and of its first outputs.
  std::vector<size_t> inputs, outputs;
  /// The 0-d nodes of the whole graph that its other outputs tell the host.
  std::vector<NodeId> reports;
  /// Whether one of those is a size or a condition, so that the host cannot go on without it.
  bool is_awaited = false;
};

/// A segment, or else a loop.
struct Phase {
  std::optional<size_t> segment;
  NodeId loop = -1;
  std::vector<Phase> body;
};

struct Segmentation {
  std::deque<Segment> segments;  ///< In the order in which they first run.
  std::vector<Phase> phases;
  /// For each buffer, a node of the whole graph with its dtype and shape. The graph's inputs come first, then its
  /// states.
  std::vector<NodeId> buffers;
  std::vector<size_t> outputs;  ///< The buffers of the graph's outputs.
};

Segmentation split_into_segments(const Graph& graph);

}  // namespace pumice::engine

// Computes a large weight a slab at a time, so that preparing it takes little memory beside its place on the device.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "reference/array.h"

namespace pumice::reference {

/// The temporaries of a slab of this size stay in a core's cache.
constexpr int64_t slab_elements = int64_t{1} << 18;

/// Boxes of about `most_elements` that tile a node known at load, and follow each other in row-major order. There is
/// just one if each would repeat much of the others' work.
std::vector<Box> slabs_of(const Graph& graph, NodeId id, int64_t most_elements);

/// The node's elements in `box`, computed from only those parts of its operands that they need.
Tensor evaluate_box(const Graph& graph, NodeId id, const Box& box);

}  // namespace pumice::reference

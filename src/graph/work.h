// Rough costs of nodes, for choices that are made before there is a plan.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace pumice {

/// In elements read from memory. `count_of` gives the elements of a shape.
double work_of(const Graph& graph, const Node& node, const std::function<double(const Shape&)>& count_of);
/// Weights, packed or not, and values that are generated from positions.
std::vector<bool> fixed_nodes(const Graph& graph);

}  // namespace pumice

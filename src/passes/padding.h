// Keeps sizes that depend on data on the device. A tensor of such a size is planned at its bound, and the true size
// becomes a 0-d tensor. What lies beyond it is computed like the rest, and masked wherever it could reach a result.
//
// So the plan is the same for every count: the host neither waits for a size, nor plans again when it meets a new one.
#pragma once

#include "graph/data_sizes.h"

namespace pumice::passes {

/// The sizes that can be padded, and whose padding costs less than the host's reading them would.
SymbolSet choose_padded_sizes(const Graph& graph);

/// In the result, the `padded` symbols are no longer mentioned. An output whose shape depended on data is a vector that
/// starts with its elements. If there is one, a last output of int64 holds the `reported_sizes`.
Graph pad_to_bounds(const Graph& graph, const SymbolSet& padded);

}  // namespace pumice::passes

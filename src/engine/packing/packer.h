// Decides how a packed file keeps each weight, so that it gives the bits that its source gives, in the room that the
// weights take on a device.
#pragma once

#include "formats/packed/packed.h"
#include "passes/precision.h"

namespace pumice::engine {

/// For a graph that `passes::fold` has made. The result refers to the graph.
std::map<NodeId, formats::packed::Weight> stored_weights(const Graph& graph, const passes::PrecisionOptions& precision,
                                                         size_t shared_states, const std::function<void()>& checkpoint);

}  // namespace pumice::engine

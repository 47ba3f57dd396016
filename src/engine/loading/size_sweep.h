// The sizes at which `Model::prepare` builds pipelines.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace pumice::engine {

/// Values for the graph's symbols within `ranges` that keep its guards: all of them if they are few, and otherwise the
/// small ones and a geometric ladder of the rest. A symbol that no node mentions keeps its hint.
std::vector<SymbolValues> sizes_within(const Graph& graph, const std::vector<Range>& ranges);

}  // namespace pumice::engine

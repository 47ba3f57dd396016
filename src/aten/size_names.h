#pragma once

#include <string>

#include "graph/graph.h"

namespace pumice::aten {

/// `text`, a printed expression or shape, with the export's names for its symbols in place of their ids.
std::string with_size_names(const Graph& graph, const std::string& text);

}  // namespace pumice::aten

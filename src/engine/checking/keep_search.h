// Finds the modules that must stay in fp32 for a model to be right at fp16.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace pumice::engine {

/// Whether the model is right with these modules kept. Each call loads and runs it.
using KeepTrial = std::function<bool(const std::vector<std::string>& modules)>;

/// A few names for `keep_fp32` with which `is_right` holds; none if it fails even with every module kept. It makes a
/// bounded number of trials, so the names may cover more than is needed.
std::vector<std::string> find_modules_to_keep(const Graph& graph, const KeepTrial& is_right);

}  // namespace pumice::engine

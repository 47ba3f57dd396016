// Which parts of a graph run in half precision.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace pumice::plan {

/// Whether `module` is a run of whole names in the dotted path `origin`, as "block.2" is in "encoder.block.2.mlp".
inline bool is_within(std::string_view origin, std::string_view module) {
  const auto fenced = [](std::string_view path) { return std::string(".").append(path).append("."); };
  return fenced(origin).find(fenced(module)) != std::string::npos;
}

/// Whether the node comes from one of `modules`.
inline bool is_within(const Node& node, const std::vector<std::string>& modules) {
  return std::ranges::any_of(modules, [&](const std::string& module) { return is_within(node.origin, module); });
}

}  // namespace pumice::plan

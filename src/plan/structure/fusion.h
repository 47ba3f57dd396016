// Decides which nodes get memory, and groups the rest around them into kernels.
#pragma once

#include <vector>

#include "kernels/problem.h"

namespace pumice::plan {

enum class Keep : uint8_t {
  inlined,  ///< Computed wherever it is read, or not needed on the device at all.
  given,    ///< An input or a state.
  weight,   ///< Computed at load.
  stored,   ///< The root of a group.
  joined,   ///< A concat whose parts are written straight into it.
};

struct Fusion {
  std::vector<Keep> keep;
  /// In the order of their roots, with no destination yet.
  std::vector<kernels::Group> groups;
};

Fusion fuse(const Graph& graph);

}  // namespace pumice::plan

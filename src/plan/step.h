// Where each kernel of a plan finds and leaves its tensors, so that a check can look at every one by itself.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "plan/plan.h"

namespace pumice::plan {

/// Element `index` of the node is element `offset + index . strides` of the region.
struct Place {
  NodeId node;
  Region region;
  DType dtype;  ///< float16 may stand in for the node's float32.
  int64_t offset;
  std::vector<int64_t> strides;
};

/// The dispatches that compute one tensor.
struct Step {
  std::string problem, origin;  ///< As in its dispatches.
  std::vector<Place> reads;
  Place result;
};

}  // namespace pumice::plan

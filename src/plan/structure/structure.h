// All that the planner decides before it knows the sizes: the optimised graph, its kernels, and where weights and
// states lie.
#pragma once

#include "plan/options.h"
#include "plan/structure/placement.h"

namespace pumice::plan {

class Structure {
 public:
  Structure(const Graph& source, const Capabilities& device, const Options& wanted);
  Structure(const Structure&) = delete;
  Structure& operator=(const Structure&) = delete;

  kernels::Problem problem(size_t task, const SymbolValues& symbols) const;

  Capabilities capabilities;
  const Options options;
  const Graph graph;
  const passes::PrecisionMap precision;
  const Placement placement;
  /// For each node, the one that reads it; -1 if there are more, or it is an output.
  const std::vector<NodeId> only_readers;
  Residents residents;
  /// For each allocation; set for weights and states alone.
  std::vector<Region> resident_regions;
  std::map<NodeId, Region> weight_regions;

 private:
  void place_weights();
  Region place_weight(NodeId id, const Allocation& allocation);
  void place_states();
};

}  // namespace pumice::plan

// The kernels that a calibration runs: each kind, at the sizes that vision networks and transformers have.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/build.h"

namespace pumice::engine {

struct CalibrationCase {
  std::string name;
  std::string_view kernel;  ///< The family that is under test.
  /// Adds inputs and seeded weights. The operands that it makes lie in memory as they would inside a network.
  std::function<Value(Graph&)> build;
};

/// Cases that are compiled side by side, and run as one graph.
using CalibrationGroup = std::vector<CalibrationCase>;

/// The quickest group is first.
std::vector<CalibrationGroup> standard_suite();

/// A small product whose sizes no case of the suite has.
CalibrationCase yardstick();

/// Each case is an output, and the origin of its nodes is `origin_of` its position.
Graph graph_of(const CalibrationGroup& group);
std::string origin_of(size_t position);
std::vector<Tensor> inputs_of(const Graph& graph);

}  // namespace pumice::engine

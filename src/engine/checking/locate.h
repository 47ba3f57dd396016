// Finds the first kernel of a plan that is wrong or unstable.
//
// The plan runs with memory reuse off, so every tensor is still there afterwards. Each kernel is held against the
// reference on the operands that the device really gave it, so errors do not add up and only the guilty one differs.
#pragma once

#include <functional>
#include <optional>

#include "plan/step.h"
#include "pumice/model.h"

namespace pumice::engine {

/// The device's memory around one run, apart from the weights.
struct Snapshot {
  std::array<std::vector<Tensor>, plan::arena_count> after;
  std::vector<Tensor> state_before;
};

struct Subject {
  const Graph& graph;  ///< The one that the steps' nodes belong to.
  const plan::Plan& plan;
  const std::vector<plan::Step>& steps;
  const SymbolValues& symbols;
  Precision precision;
};

/// Calls `run` up to `repeats` times; each must start from the same inputs and state.
std::optional<Fault> locate_fault(const Subject& subject, const std::function<Snapshot()>& run, int repeats);

}  // namespace pumice::engine

// Turns one stage of a kernel into a dispatch within the device's limits: its bindings, its grid and its shader.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "kernels/context.h"
#include "kernels/kernel.h"
#include "plan/plan.h"

namespace pumice::plan {

/// A shader, and what it was written for.
struct BuiltStage {
  std::shared_ptr<const Module> module;
  std::vector<int> ids;  ///< Of the `Use`s, each once.
  std::vector<kernels::Binding> bindings;
  std::vector<kernels::Use> uses;
  std::vector<int> parameters;
  std::set<NodeId> nodes_read;
  bool folded = false;
};

/// The shaders of one stage. Other sizes need another only if tensors come to share or span bindings differently.
using StageCache = std::vector<std::shared_ptr<const BuiltStage>>;

/// `region_of` finds the memory of a `Use::id`. The dispatch has everything but its barrier and its labels.
Dispatch launch(const kernels::Problem& problem, const kernels::Stage& stage, const std::function<Region(int)>& region_of, StageCache& cache);

}  // namespace pumice::plan

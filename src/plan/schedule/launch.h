// Turns one stage of a kernel into dispatches within the device's limits: its bindings, its grid and its shader.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "kernels/access/context.h"
#include "kernels/kernel.h"
#include "plan/schedule/slices.h"
#include "shader/index_arithmetic.h"

namespace pumice::plan {

/// A shader, and what it was written for.
struct BuiltStage {
  std::shared_ptr<const Module> module;
  std::vector<kernels::MemoryId> ids;  ///< Of the `Use`s, each once.
  std::vector<kernels::Binding> bindings;
  std::vector<kernels::Use> uses;
  std::vector<shader::PushConstant> push_constants;
  shader::IndexWidths index_widths;
  std::set<NodeId> nodes_read;
  bool folded = false;
  bool sliced = false;
  std::optional<Trace> trace;  ///< Filled if present.
};

/// The shaders of one stage. Other sizes need another only if tensors come to share or span bindings differently, or
/// an index comes to need another width.
using StageCache = std::vector<std::shared_ptr<const BuiltStage>>;

using RegionOf = std::function<Region(kernels::MemoryId)>;

/// There is more than one dispatch only if the stage's tensors exceed the
/// bindings, or its `flops` would take too long. They lack their labels, and the first its barrier.
std::vector<Dispatch> launch(const kernels::Problem& problem, const kernels::Stage& stage, double flops,
                             const RegionOf& region_of, StageCache& cache);

}  // namespace pumice::plan

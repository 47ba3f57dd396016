// The work for one set of sizes, in its order: choose variants and waves, give out memory, and write the dispatches.
#pragma once

#include "plan/schedule/launch.h"
#include "plan/structure/structure.h"

namespace pumice::plan {

/// A task under one set of sizes.
struct ScheduledTask {
  size_t task;
  std::string problem;
  kernels::Recipe recipe;
  const Sources* sources;
  int first_wave = 0;
  std::vector<Region> temporaries;
};

/// Picks each task's recipe, and starts it in the first wave after all that it waits for. A norm that all its readers
/// have fused is left out.
std::vector<ScheduledTask> schedule(const Structure& structure, const SymbolValues& symbols, const Chooser& choose);

/// The region of every allocation. It fills in the tasks' temporaries, and the plan's buffers, inputs and outputs.
std::vector<Region> allocate(const Structure& structure, std::vector<ScheduledTask>& tasks, const SymbolValues& symbols,
                             Plan& plan);

/// The shaders that have been written for each task, by variant and stage.
using ShaderCache = std::vector<std::map<std::string, StageCache>>;

/// The dispatches, wave by wave.
std::vector<Dispatch> emit_dispatches(const Structure& structure, const std::vector<ScheduledTask>& tasks,
                                      const SymbolValues& symbols, const std::vector<Region>& regions,
                                      ShaderCache& shaders);

}  // namespace pumice::plan

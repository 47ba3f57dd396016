// Writes the shaders of all tasks, on all cores, and puts their dispatches in order.
#include <algorithm>

#include "base/parallel.h"
#include "plan/schedule/schedule.h"

namespace pumice::plan {
namespace {

/// The task's dispatches, each with its wave.
std::vector<std::pair<int, Dispatch>> dispatches_of(const Structure& structure, const ScheduledTask& scheduled,
                                                    const SymbolValues& symbols, const std::vector<Region>& regions,
                                                    ShaderCache& shaders) {
  structure.options.checkpoint();
  const kernels::Problem asked = structure.problem(scheduled.task, symbols);
  const auto region_of = [&](kernels::MemoryId id) {
    return (id.kind == kernels::MemoryId::Kind::allocation ? regions : scheduled.temporaries).at(id.index);
  };
  std::vector<std::pair<int, Dispatch>> result;
  for (size_t i = 0; i < scheduled.recipe.stages.size(); ++i) {
    const kernels::Stage& stage = scheduled.recipe.stages[i];
    if (asked.now(stage.groups) <= 0) continue;
    const std::string key = scheduled.recipe.name + "/" + (stage.key.empty() ? std::to_string(i) : stage.key);
    for (Dispatch& dispatch :
         launch(asked, stage, result.empty() ? scheduled.recipe.flops : 0, region_of, shaders[scheduled.task][key])) {
      dispatch.kernel = kernels::family_name(structure.graph, asked.group);
      dispatch.problem = scheduled.problem;
      dispatch.variant = scheduled.recipe.name;
      dispatch.origin = structure.placement.tasks[scheduled.task].origin;
      result.emplace_back(scheduled.first_wave + static_cast<int>(i), std::move(dispatch));
    }
  }
  return result;
}

}  // namespace

std::vector<Dispatch> emit_dispatches(const Structure& structure, const std::vector<ScheduledTask>& tasks,
                                      const SymbolValues& symbols, const std::vector<Region>& regions,
                                      ShaderCache& shaders) {
  std::vector<std::vector<std::pair<int, Dispatch>>> by_task(tasks.size());
  parallel_for(std::ssize(tasks),
               [&](int64_t i) { by_task[i] = dispatches_of(structure, tasks[i], symbols, regions, shaders); });
  std::map<int, std::vector<Dispatch>> waves;
  for (auto& list : by_task) {
    for (auto& [wave, dispatch] : list) waves[wave].push_back(std::move(dispatch));
  }
  std::vector<Dispatch> dispatches;
  for (auto& [wave, list] : waves) {
    list.front().barrier_before = !dispatches.empty();
    std::move(list.begin(), list.end(), std::back_inserter(dispatches));
  }
  return dispatches;
}

}  // namespace pumice::plan

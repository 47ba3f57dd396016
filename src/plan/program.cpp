#include "plan/program.h"

#include "plan/schedule/schedule.h"

namespace pumice::plan {

struct Program::Impl {
  Structure structure;
  ShaderCache shaders = ShaderCache(structure.placement.tasks.size());
};

Program::Program(const Graph& graph, const Capabilities& capabilities, const Options& options)
    : impl_(new Impl{Structure(graph, capabilities, options)}) {}

Program::~Program() = default;

const Residents& Program::residents() const { return impl_->structure.residents; }
const std::map<NodeId, Region>& Program::weight_regions() const { return impl_->structure.weight_regions; }
const Graph& Program::graph() const { return impl_->structure.graph; }
void Program::forget_fragments() { impl_->structure.capabilities.fragments.reset(); }

Plan Program::plan(const SymbolValues& symbols, const Chooser& choose) {
  std::vector<ScheduledTask> tasks = schedule(impl_->structure, symbols, choose);
  Plan plan;
  const std::vector<Region> regions = allocate(impl_->structure, tasks, symbols, plan);
  plan.dispatches = emit_dispatches(impl_->structure, tasks, symbols, regions, impl_->shaders);
  return plan;
}

std::vector<Step> Program::steps(const SymbolValues& symbols, const Chooser& choose) const {
  const Placement& placement = impl_->structure.placement;
  std::vector<ScheduledTask> tasks = schedule(impl_->structure, symbols, choose);
  Plan unused;
  const std::vector<Region> regions = allocate(impl_->structure, tasks, symbols, unused);
  const auto place = [&](NodeId id, const kernels::Storage& at) {
    return Place{id, regions[at.allocation], at.dtype, at.offset.evaluate(symbols), evaluate(at.strides, symbols)};
  };
  std::vector<Step> steps;
  for (const ScheduledTask& scheduled : tasks) {
    const Task& task = placement.tasks[scheduled.task];
    Step& step =
        steps.emplace_back(Step{scheduled.problem, task.origin, {}, place(task.group.root, task.group.destination)});
    for (const NodeId id : scheduled.sources->reads)
      step.reads.push_back(place(id, placement.layout.homes[id].value()));
  }
  return steps;
}

}  // namespace pumice::plan

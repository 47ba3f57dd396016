#include "engine/execution/device_executor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/checking/snapshots.h"
#include "engine/loading/dump.h"
#include "engine/loading/size_sweep.h"
#include "engine/tuning/tuner.h"
#include "plan/halve_inputs.h"

namespace pumice::engine {

DeviceExecutor::DeviceExecutor(const Graph& graph, Runtime& runtime, const Settings& settings, uint64_t* model_bytes)
    : graph_(graph),
      runtime_(runtime),
      settings_(settings),
      program_(graph, runtime, settings, model_bytes, [this] { forget_recordings(); }),
      io_(graph, runtime, settings.model, program_),
      plans_(program_.builder()) {}

PlanCache::Entry& DeviceExecutor::built(const SymbolValues& symbols) {
  settle();
  if (!plans_.is_built(symbols)) {
    wait();
    program_.build([&]() -> PlanInstance& { return plans_.at(symbols).instance; });
    plans_.at(symbols).is_built = true;
  }
  return plans_.at(symbols);
}

void DeviceExecutor::prepare(const SymbolValues& symbols) { settings_.binds_states ? built(symbols) : ready(symbols); }

void DeviceExecutor::prepare_all(const std::vector<Range>& ranges) {
  settle();
  const auto is_prepared = [&](const plan::Dispatch& dispatch) { return prepared_.contains(dispatch.module->hash); };
  for (const SymbolValues& symbols : sizes_within(graph_, ranges)) {
    try {
      PlanInstance instance = program_.builder().instantiate(symbols);
      if (!std::ranges::all_of(instance.plan.dispatches, is_prepared))
        program_.build([&]() -> PlanInstance& { return instance; });
      if (!settings_.binds_states) halve_inputs_of(instance.plan, instance.pipelines);
      prepared_.merge(instance.pipelines);
    } catch (const Error& error) {
      // A range may reach past the device's limits, or the memory limit. A run at such a size says so.
      if (error.kind() != ErrorKind::device && error.kind() != ErrorKind::out_of_memory) throw;
    }
  }
}

PlanCache::Entry& DeviceExecutor::ready(const SymbolValues& symbols) {
  PlanCache::Entry& entry = built(symbols);
  program_.fill_state();
  if (!entry.recording) {
    const Stopwatch recording;
    record_plain_run(entry);
    runtime_.log()(LogLevel::debug, "allocated and recorded in {:.1f} ms", recording.milliseconds());
  }
  return entry;
}

void DeviceExecutor::halve_inputs_of(plan::Plan& plan, vulkan::PipelineSet& pipelines) {
  // The halves take memory of their own, and `locate` reads the inputs where the plan has them.
  const bool may_halve = program_.workspace().is_far(plan::Arena::inputs, least_streamed_bytes) &&
                         can_round_quickly() && settings_.model.memory_limit == 0 && settings_.reuse_memory;
  if (const auto module =
          may_halve ? halve_inputs(plan, program_.builder().capabilities(), least_streamed_bytes) : nullptr)
    pipelines[module->hash] = runtime_.pipelines().get(*module, settings_.saves_pipelines);
}

void DeviceExecutor::record_plain_run(PlanCache::Entry& entry) {
  plan::Plan plan = entry.instance.plan;
  halve_inputs_of(plan, entry.instance.pipelines);
  entry.recording = program_.record(plan, entry.instance.pipelines, vulkan::Timing::none);
  entry.transfers = {.inputs = std::move(plan.inputs), .outputs = std::move(plan.outputs)};
}

void DeviceExecutor::reset() {
  program_.drop_state();
  if (!program_.has_weights()) return;
  settle();
  program_.fill_state();
}

void DeviceExecutor::forget_recordings() {
  enqueued_.clear();
  for (PlanCache::Entry& entry : plans_.entries()) {
    entry.recording.reset();
    entry.of_segment.clear();
  }
  for (BoundRun* run : std::exchange(bound_runs_, {})) run->forget_recording();
}

void DeviceExecutor::settle() {
  for (BoundRun* run : bound_runs_) run->settle();
  if (!is_unsettled_) return;
  io_.settle();
  for (PlanCache::Entry& entry : plans_.entries()) {
    if (entry.recording) entry.recording->settle(program_.patience());
  }
  is_unsettled_ = false;
}

std::vector<Tensor> DeviceExecutor::run(std::span<const Tensor> inputs, const SymbolValues& symbols) {
  PlanCache::Entry& entry = ready(symbols);
  is_unsettled_ = true;
  std::vector<Tensor> outputs = io_.run(entry.transfers, *entry.recording, inputs);
  is_unsettled_ = false;
  return outputs;
}

void DeviceExecutor::record(BoundRun& run) {
  if (run.is_recorded() && program_.has_state() && !is_unsettled_) return;
  const PlanCache::Entry& entry = ready(run.symbols());
  if (run.is_recorded()) return;
  bound_runs_.reserve(bound_runs_.size() + 1);
  run.record(entry.instance, program_.workspace(), program_.record_options(vulkan::Timing::none), program_.patience());
  bound_runs_.push_back(&run);
}

void DeviceExecutor::submit(BoundRun& run, vulkan::Pace pace) {
  record(run);
  run.submit(pace);
}

void DeviceExecutor::enqueue(const SymbolValues& symbols, const Endpoints& endpoints, int rounds) {
  PlanCache::Entry& entry = built(symbols);
  if (!entry.of_segment.contains(rounds)) {
    std::shared_ptr made = program_.record(entry.instance, endpoints, rounds);
    entry.of_segment[rounds] = std::move(made);
  }
  const std::shared_ptr<vulkan::Recording>& recording = entry.of_segment[rounds];
  if (std::ranges::count(enqueued_, recording) == 0) enqueued_.push_back(recording);
  recording->settle(program_.patience());
  recording->submit(program_.patience(), vulkan::Pace::cancellable);
}

void DeviceExecutor::wait() {
  for (const std::shared_ptr<vulkan::Recording>& recording : enqueued_) recording->settle(program_.patience());
  enqueued_.clear();
}

void DeviceExecutor::release(BoundRun& run) {
  run.forget_recording();
  std::erase(bound_runs_, &run);
}

Summary DeviceExecutor::summary(const SymbolValues& symbols) {
  return program_.summary_within_limit(plans_.at(symbols).instance.plan);
}

std::vector<DumpFile> DeviceExecutor::dump(const SymbolValues& symbols) {
  return dump_stages(graph_, program_.builder().capabilities(), settings_, plans_.at(symbols).instance.plan);
}

Profile DeviceExecutor::profile(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) {
  settle();
  return Trials(program_, io_, inputs, symbols).run({}, repeats).profile;
}

void DeviceExecutor::tune(std::span<const Tensor> inputs, const SymbolValues& symbols) {
  settle();
  Trials trials(program_, io_, inputs, symbols);
  runtime_.knowledge().choices.use(find_fastest(trials, settings_.model.precision, runtime_.log()));
  forget_recordings();
  plans_.clear();
  prepare(symbols);
}

std::optional<Fault> DeviceExecutor::locate(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) {
  ensure(!settings_.reuse_memory, "tensors outlive the run that a fault is sought in");
  const PlanCache::Entry& entry = ready(symbols);
  const plan::Plan& plan = entry.instance.plan;
  const Builder& builder = program_.builder();
  return locate_fault(
      {builder.optimised_graph(), plan, builder.steps(entry.instance), symbols, settings_.model.precision},
      [&] { return run_and_snapshot(program_, io_, plan, *entry.recording, inputs); }, repeats);
}

}  // namespace pumice::engine

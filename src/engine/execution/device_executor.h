// Runs a graph whose sizes all follow from its inputs, by replaying a recorded plan for each set of sizes.
#pragma once

#include "engine/execution/bound_run.h"
#include "engine/execution/host_io.h"
#include "engine/execution/plan_cache.h"
#include "engine/loading/device_program.h"

namespace pumice::engine {

class DeviceExecutor final : public Executor {
 public:
  /// `model_bytes` is as for `MemoryBudget`.
  DeviceExecutor(const Graph& graph, Runtime& runtime, const Settings& settings, uint64_t* model_bytes = nullptr);
  ~DeviceExecutor() override { forget_recordings(); }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const SymbolValues& symbols) override;
  void reset() override;
  void prepare(const SymbolValues& symbols) override;
  void prepare_all(const std::vector<Range>& ranges) override;
  Summary summary(const SymbolValues& symbols) override;
  std::vector<DumpFile> dump(const SymbolValues& symbols) override;
  Profile profile(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override;
  void tune(std::span<const Tensor> inputs, const SymbolValues& symbols) override;
  std::optional<Fault> locate(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override;

  void require_bindable() const override {}
  void record(BoundRun& run) override;
  void submit(BoundRun& run, vulkan::Pace pace) override;
  void release(BoundRun& run) override;

  /// Starts `rounds` runs of a segment. The endpoints must be the same for the same sizes, until `forget_recordings`.
  void enqueue(const SymbolValues& symbols, const Endpoints& endpoints, int rounds);
  /// Waits for what `enqueue` has started.
  void wait();
  void forget_recordings();

 private:
  PlanCache::Entry& built(const SymbolValues& symbols);
  PlanCache::Entry& ready(const SymbolValues& symbols);
  void record_plain_run(PlanCache::Entry& entry);
  /// Lets the host round large inputs of `plan` to halves, where that pays, and adds the pipeline that this takes.
  void halve_inputs_of(plan::Plan& plan, vulkan::PipelineSet& pipelines);
  /// Waits until the device is done with the workspace.
  void settle();

  const Graph& graph_;
  Runtime& runtime_;
  const Settings& settings_;
  DeviceProgram program_;
  HostIo io_;
  PlanCache plans_;
  vulkan::PipelineSet prepared_;
  std::vector<std::shared_ptr<vulkan::Recording>> enqueued_;
  bool is_unsettled_ = false;          ///< A run failed, and may have left work in flight.
  std::vector<BoundRun*> bound_runs_;  ///< Those that are recorded.
};

}  // namespace pumice::engine

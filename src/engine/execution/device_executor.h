// Runs a graph whose sizes all follow from its inputs, by replaying a recorded plan for each set of sizes.
#pragma once

#include <list>
#include <map>

#include "engine/execution/bound_run.h"
#include "engine/loading/builder.h"
#include "engine/execution/host_copy.h"
#include "vulkan/recording.h"

namespace pumice::engine {

vulkan::Patience patience_for(const ModelOptions& options, const DeviceInfo& device);

/// What one way of planning gives, and how long it takes.
struct Trial {
  std::map<std::string, Offer> offers;
  std::vector<Tensor> outputs;  ///< From the first state.
  Profile profile;
};

class DeviceExecutor final : public Executor {
 public:
  /// `model_bytes` counts the device memory of all executors that share the memory limit; null if there is no other.
  DeviceExecutor(const Graph& graph, Runtime& runtime, const Settings& settings, uint64_t* model_bytes = nullptr);
  ~DeviceExecutor() override { forget_recordings(); }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const SymbolValues& symbols) override;
  void reset() override;
  void prepare(const SymbolValues& symbols) override { ready(symbols); }
  Summary summary(const SymbolValues& symbols) override;
  Profile profile(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override;
  void tune(std::span<const Tensor> inputs, const SymbolValues& symbols) override;
  std::optional<Fault> locate(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override;

  /// Records `run`, unless that is done. It must be released before it is destroyed.
  void prepare(BoundRun& run);
  void release(BoundRun& run);

 private:
  struct Entry {
    PlanInstance instance;
    bool is_built = false;
    std::unique_ptr<vulkan::Recording> recording;
  };

  Entry& entry_for(const SymbolValues& symbols);
  Entry& ready(const SymbolValues& symbols);
  /// Uploads the weights, if that is still to do, while it plans and builds pipelines.
  void build(const std::function<PlanInstance&()>& get_instance);
  void upload_weights(Progress& progress);
  /// Fills the states that no other method shares.
  void fill_own_state();
  /// Of borrowed buffers it counts the weights that the plan uses.
  Summary summary_of(const plan::Plan& plan) const;
  void require_memory(const plan::Plan& plan) const;
  void make_room(const plan::Plan& plan);
  std::unique_ptr<vulkan::Recording> record(const PlanInstance& instance, vulkan::Timing timing);
  vulkan::RecordOptions record_options(vulkan::Timing timing) const;
  void forget_recordings();
  /// Waits until the device is done with the workspace.
  void settle();
  void write_inputs(const plan::Plan& plan, std::span<const Tensor> inputs);
  std::vector<Tensor> read_outputs(const plan::Plan& plan);
  Trial try_out(std::span<const Tensor> inputs, const SymbolValues& symbols, const Choices& forced, int repeats);

  const Graph& graph_;
  Runtime& runtime_;
  const Settings& settings_;
  SharedState* shared_state_;
  vulkan::Patience patience_;
  Builder builder_;
  vulkan::Workspace workspace_;
  bool has_weights_ = false;
  bool has_state_ = false;
  bool is_unsettled_ = false;  ///< A run failed, and may have left work in flight.
  uint64_t own_bytes_ = 0;
  uint64_t* model_bytes_;
  Copier copier_;
  std::vector<OutputPool> output_pools_;
  /// Pipelines of recent trials, which the next one is likely to need.
  vulkan::PipelineSet tried_pipelines_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::map<SymbolValues, std::list<Entry>::iterator> by_symbols_;
  std::vector<BoundRun*> bound_runs_;  ///< Those that are recorded.
};

}  // namespace pumice::engine

// A program on a device: its weights, its state, and the memory that its plans run in.
#pragma once

#include "engine/loading/builder.h"
#include "engine/loading/memory_budget.h"
#include "vulkan/recording.h"

namespace pumice::engine {

/// Inputs and outputs of this size are not copied by a plain run's recording, but beside it: see `HostIo`.
constexpr uint64_t least_streamed_bytes = uint64_t{256} << 10U;

vulkan::Patience patience_for(const ModelOptions& options, const DeviceInfo& device);

using vulkan::Endpoints;

class DeviceProgram {
 public:
  /// `before_growth` must drop every recording, since those name the buffers that are about to be replaced.
  DeviceProgram(const Graph& graph, Runtime& runtime, const Settings& settings, uint64_t* model_bytes,
                std::function<void()> before_growth);

  Builder& builder() { return builder_; }
  vulkan::Workspace& workspace() { return workspace_; }
  const vulkan::Patience& patience() const { return patience_; }

  /// Uploads the weights, if that is still to do, while it plans and builds pipelines.
  void build(const std::function<PlanInstance&()>& get_instance);
  bool has_weights() const { return has_weights_; }
  /// Forgets the state, shared or not, until `fill_state` restores its first values.
  void drop_state();
  bool has_state() const;
  /// Does nothing to a state that is already there. The device must be idle.
  void fill_state();

  /// Of borrowed buffers it counts the weights that the plan uses. Throws if the plan exceeds the memory limit.
  Summary summary_within_limit(const plan::Plan& plan) const;
  /// Makes room for the plan, and records it.
  std::unique_ptr<vulkan::Recording> record(const plan::Plan& plan, const vulkan::PipelineSet& pipelines,
                                            vulkan::Timing timing);
  /// The same for a segment, which needs no room for the tensors that it reaches where they are.
  std::unique_ptr<vulkan::Recording> record(const PlanInstance& instance, const Endpoints& endpoints, int rounds);
  vulkan::RecordOptions record_options(vulkan::Timing timing) const;

 private:
  void upload_weights(Progress& progress);
  /// `room` has the buffers to allocate, which may be less than the plan's.
  void make_room(const plan::Plan& plan, const plan::Plan& room);

  Runtime& runtime_;
  const Settings& settings_;
  SharedState* shared_state_;
  vulkan::Patience patience_;
  Builder builder_;
  vulkan::Workspace workspace_;
  MemoryBudget budget_;
  std::function<void()> before_growth_;
  bool has_weights_ = false;
  bool has_state_ = false;
};

}  // namespace pumice::engine

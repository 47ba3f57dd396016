// What stands behind a `Binding`: a caller's tensors, and a plan recorded on them.
#pragma once

#include <mutex>

#include "engine/loading/builder.h"
#include "pumice/binding.h"
#include "vulkan/recording.h"

namespace pumice::engine {

/// Thread-safe, since other calls of the model may have to wait for it or void its commands.
class BoundRun {
 public:
  /// Holds the tensors against the graph. Without `outputs`, it makes them in `residence`.
  BoundRun(const Graph& graph, const Device& device, Runtime& runtime, std::vector<DeviceTensor> inputs,
           std::optional<std::vector<DeviceTensor>> outputs, Residence residence);

  const SymbolValues& symbols() const { return symbols_; }
  const std::vector<DeviceTensor>& inputs() const { return inputs_; }
  const std::vector<DeviceTensor>& outputs() const { return outputs_; }
  std::vector<std::vector<int64_t>> output_shapes();

  // For the executor, whose calls take turns.
  bool is_recorded() const { return recording_ != nullptr; }
  void record(const PlanInstance& instance, const vulkan::Workspace& workspace, const vulkan::RecordOptions& options,
              const vulkan::Patience& patience);
  void submit(vulkan::Pace pace);
  /// In place of `record` and `submit`. `work` must enforce the checks itself.
  void run_to_its_end(const std::function<void(const vulkan::Endpoints&)>& work);
  /// Waits for the device, and leaves the run's verdict to `wait`.
  void settle();
  void forget_recording();

  bool is_done();
  void wait();

 private:
  void require_port(const char* role, size_t position, const Port& port, const DeviceTensor& tensor) const;
  void bind_outputs(const Device& device, std::optional<std::vector<DeviceTensor>> given, Residence residence);
  /// The tensors, then the reported sizes if there are any, then the flags.
  vulkan::Endpoints endpoints() const;
  void hand_tensors_to_device() const;

  const Graph& graph_;
  Runtime& runtime_;
  std::vector<DeviceTensor> inputs_, outputs_;
  SymbolValues symbols_;
  /// The inputs whose values the plan depends on, with the bytes that they had.
  std::vector<std::pair<size_t, Tensor>> fixed_;
  /// The flag of each of the graph's checks, and the values of its `reported_sizes`.
  vulkan::Buffer flags_, sizes_;
  std::vector<int64_t> last_sizes_;

  std::mutex mutex_;
  vulkan::Patience patience_;
  vulkan::PipelineSet pipelines_;
  std::unique_ptr<vulkan::Recording> recording_;
  bool has_verdict_due_ = false;
};

}  // namespace pumice::engine

// The device buffers through which segments pass their tensors, the model's state among them.
#pragma once

#include "engine/execution/executor.h"
#include "engine/execution/segments.h"
#include "vulkan/io_bindings.h"

namespace pumice::engine {

class SegmentMemory {
 public:
  /// `before_growth` must drop every recording on these buffers.
  SegmentMemory(const Graph& graph, const Segmentation& segmentation, Runtime& runtime, const Settings& settings,
                std::function<void()> before_growth);

  /// Makes room for the buffer's tensor at these sizes, which may lose what it held. The result is all of the buffer.
  vulkan::Endpoint reserve(size_t buffer, const SymbolValues& symbols);
  /// Where a segment leaves the report at `position`, and that number once the segment has run.
  vulkan::Endpoint report(size_t segment, size_t position);
  int64_t read_report(size_t segment, size_t position) const;

  void drop_state();
  /// Does nothing to a state that is already there.
  void fill_state();
  uint64_t state_bytes() const;

  /// These start a copy into each of the graph's inputs.
  void write_inputs(std::span<const Tensor> inputs, const SymbolValues& symbols);
  void write_inputs(std::span<const vulkan::Endpoint> inputs, const SymbolValues& symbols);
  /// These copy buffers out, after all that is on the queue, and wait for that.
  std::vector<Tensor> download(std::span<const size_t> buffers, const SymbolValues& symbols);
  void copy_out(std::span<const size_t> buffers, std::span<const vulkan::Endpoint> targets,
                const SymbolValues& symbols);

 private:
  uint64_t bytes_of(size_t buffer, const SymbolValues& symbols) const;
  /// A range of `staging` for each buffer, which grows to hold them.
  std::vector<vulkan::Endpoint> stage(vulkan::Buffer& staging, vulkan::Memory kind, std::span<const size_t> buffers,
                                      const SymbolValues& symbols);
  void submit(std::optional<vulkan::Commands>& commands, const std::vector<vulkan::Copy>& copies);

  const Graph& graph_;
  const Segmentation& segmentation_;
  Runtime& runtime_;
  const Settings& settings_;
  vulkan::Patience patience_;
  std::function<void()> before_growth_;
  plan::Residents states_;
  std::optional<vulkan::Workspace> state_memory_;
  bool has_state_ = false;
  std::vector<vulkan::Buffer> buffers_, reports_;
  vulkan::Buffer upload_, readback_;
  std::optional<vulkan::Commands> copying_in_, copying_out_;
};

}  // namespace pumice::engine

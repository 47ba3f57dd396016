// A plain run: its inputs on their way from the caller's tensors, and its outputs on their way back.
//
// A large input crosses the bus in pieces, each while the host still copies the next. A large output is written by the
// device into mapped memory that the caller then gets as it is.
#pragma once

#include <deque>

#include "engine/execution/host_copy.h"
#include "engine/loading/device_program.h"

namespace pumice::engine {

class HostIo {
 public:
  /// The most blocks of mapped memory for each output. A caller in a loop still holds the last result while it asks for
  /// the next. One who keeps more gets copies in ordinary memory.
  static constexpr size_t most_pooled_blocks = 3;

  HostIo(const Graph& graph, Runtime& runtime, const ModelOptions& options, DeviceProgram& program);

  /// `recording` must be the program's. Throws if one of the graph's checks failed.
  std::vector<Tensor> run(const plan::Plan& plan, vulkan::Recording& recording, std::span<const Tensor> inputs);
  /// The same, but it leaves the outputs and the checks on the device.
  void execute(const plan::Plan& plan, vulkan::Recording& recording, std::span<const Tensor> inputs);
  /// Waits for the copies that a failed run has left in flight.
  void settle();

 private:
  /// It may outlive the model.
  struct Block {
    std::shared_ptr<Runtime> runtime;
    vulkan::Buffer buffer;
  };
  using Blocks = std::vector<std::shared_ptr<const Block>>;

  void start(const plan::Plan& plan, vulkan::Recording& recording, std::span<const Tensor> inputs);
  void submit(const std::function<void(vulkan::Commands&)>& record);
  void write_input(const plan::Transfer& transfer, const Tensor& input);
  /// One that no caller holds, or else null.
  std::shared_ptr<const Block> take_block(Blocks& pool, uint64_t size);
  /// Starts the copies of the large outputs, and returns the block of each output that has one.
  Blocks fetch_outputs(const plan::Plan& plan);
  std::vector<Tensor> read_outputs(const plan::Plan& plan, const Blocks& blocks);

  const Graph& graph_;
  Runtime& runtime_;
  DeviceProgram& program_;
  bool has_pools_;
  bool may_spin_;
  Stopwatch since_last_run_;
  Copier copier_;
  std::vector<Blocks> pools_;
  std::deque<vulkan::Commands> submissions_;
  size_t submitted_ = 0;
};

}  // namespace pumice::engine

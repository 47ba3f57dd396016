// Mutable buffers that several methods of a file share. They are the first states of each method's graph.
#pragma once

#include <mutex>
#include <optional>
#include <span>

#include "engine/execution/executor.h"
#include "vulkan/workspace.h"

namespace pumice::engine {

/// Methods that keep state on the device all bind the same buffers. The values move to the host and back only for a
/// method that keeps state there.
class SharedState {
 public:
  SharedState(std::span<const StateSlot> slots, std::shared_ptr<Runtime> runtime);

  /// All calls of the sharing methods take turns at this, and so need no other lock here.
  std::mutex& mutex() { return mutex_; }
  void reset() { on_host_ = initial_; }

  std::vector<Tensor>& on_host(const vulkan::Patience& patience);
  bool is_on_device() const { return !on_host_; }
  /// The first of the state's buffers in `residents`. Every method's program lays those out alike.
  const std::vector<vulkan::Buffer>& on_device(const plan::Residents& residents, const vulkan::Patience& patience);

 private:
  std::shared_ptr<Runtime> runtime_;
  std::mutex mutex_;
  std::vector<Tensor> initial_;
  /// While this is set, the device's copy is stale.
  std::optional<std::vector<Tensor>> on_host_;
  std::optional<vulkan::Workspace> workspace_;
  std::vector<plan::Region> regions_;
};

/// All the states of a graph, for an executor that keeps them on the host.
class HostState {
 public:
  HostState(const Graph& graph, SharedState* shared, vulkan::Patience patience = {});

  void reset();
  std::vector<Tensor> read();
  void write(std::vector<Tensor> values);
  uint64_t byte_count() const;

 private:
  const Graph& graph_;
  SharedState* shared_;
  vulkan::Patience patience_;
  std::vector<Tensor> values_;
};

}  // namespace pumice::engine

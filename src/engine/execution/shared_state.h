// Mutable buffers that several methods of a file share. They are the first states of each method's graph.
#pragma once

#include <mutex>
#include <optional>
#include <span>

#include "engine/execution/executor.h"
#include "vulkan/workspace.h"

namespace pumice::engine {

/// On a device, the methods all bind the same buffers. On the reference, the values stay on the host.
class SharedState {
 public:
  SharedState(std::span<const StateSlot> slots, std::shared_ptr<Runtime> runtime);

  /// All calls of the sharing methods take turns at this, and so need no other lock here.
  std::mutex& mutex() { return mutex_; }
  void reset() { on_host_ = initial_; }

  bool fits(std::span<const StateSlot> slots) const;
  size_t count() const { return initial_.size(); }
  std::vector<Tensor>& on_host() { return on_host_.value(); }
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

/// Gives the states that no other method shares their first values in `workspace`, and lends it the shared ones.
void fill_own_states(vulkan::Workspace& workspace, const plan::Residents& residents, SharedState* shared,
                     const vulkan::Patience& patience);

/// All the states of a graph, for the reference.
class HostState {
 public:
  HostState(const Graph& graph, SharedState* shared);

  void reset();
  std::vector<Tensor> read();
  void write(std::vector<Tensor> values);
  uint64_t byte_count() const;

 private:
  const Graph& graph_;
  SharedState* shared_;
  std::vector<Tensor> values_;
};

}  // namespace pumice::engine

// Moves a plain run's inputs and outputs between the caller's tensors and the workspace.
#pragma once

#include "engine/execution/host_copy.h"
#include "graph/graph.h"
#include "vulkan/workspace.h"

namespace pumice::engine {

class HostIo {
 public:
  HostIo(const Graph& graph, const vulkan::Workspace& workspace)
      : graph_(graph), workspace_(workspace), output_pools_(graph.outputs.size()) {}

  void write_inputs(const plan::Plan& plan, std::span<const Tensor> inputs);
  /// Throws if one of the graph's checks failed.
  std::vector<Tensor> read_outputs(const plan::Plan& plan);

 private:
  const Graph& graph_;
  const vulkan::Workspace& workspace_;
  Copier copier_;
  std::vector<OutputPool> output_pools_;
};

}  // namespace pumice::engine

// The weights that the models on a device have uploaded. A later model borrows those that it would prepare in the same
// way from the same bytes, as the methods of one file do.
#pragma once

#include <map>
#include <mutex>

#include "plan/program.h"
#include "vulkan/buffer.h"

namespace pumice::engine {

struct Loan {
  plan::Borrowed places;
  std::vector<vulkan::Buffer> buffers;
  /// What else those buffers hold.
  uint64_t unused_bytes = 0;
};

/// Thread-safe.
class WeightLibrary {
 public:
  /// Offers the weights of `program`, which are in `buffers`, until it is withdrawn.
  void offer(const plan::Program& program, const std::vector<vulkan::Buffer>& buffers);
  void withdraw(const plan::Program& program);

  Loan borrow(const Graph& graph, const std::vector<NodeId>& weights);

 private:
  std::mutex mutex_;
  /// The oldest first, so that the same loads give the same plans.
  std::vector<std::pair<const plan::Program*, std::vector<vulkan::Buffer>>> offers_;
};

}  // namespace pumice::engine

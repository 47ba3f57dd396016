// Gives each tensor a home in an allocation, and each group its destination. Sizes are still symbolic here.
#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"
#include "plan/structure/fusion.h"

namespace pumice::plan {

struct Allocation {
  Arena arena;
  DType dtype;
  Expr elements;
  NodeId node;  ///< The tensor that fills it.

  uint64_t bytes(const SymbolValues& symbols) const { return elements.evaluate(symbols) * size_of(dtype); }
};

/// What a task reads, and the tasks that must finish first.
struct Sources {
  std::vector<NodeId> reads;
  std::vector<size_t> after;
};

/// A group, with what the planner must know of it.
struct Task {
  kernels::Group group;
  Sources plain;
  Sources with_norm;  ///< If its recipe takes up the offer of `Group::norm`.
  /// Equal for groups that fuse the same work on the same layouts.
  uint64_t structure = 0;
  std::string origin;
};

struct Placement {
  kernels::Layout layout;
  std::vector<Allocation> allocations;
  /// Each comes after those that it waits for.
  std::vector<Task> tasks;
  /// The allocations of the graph's inputs, of its states, and of its outputs followed by its checks.
  std::vector<int> inputs, states, outputs;
};

/// `dtypes` says how each activation and state is stored.
Placement place(const Graph& graph, const Fusion& fusion, std::vector<DType> dtypes, Arena state_arena);

/// Fills in a task's reads, structure and origin.
void analyze_task(const Graph& graph, const kernels::Layout& layout, Task& task);
/// Makes the offer of `Group::norm` where it can, and fills in what the task then reads.
void offer_norm(const Graph& graph, const kernels::Layout& layout, Task& task);

}  // namespace pumice::plan

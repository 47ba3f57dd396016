// What the planner can be asked for.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "passes/precision.h"
#include "plan/plan.h"

namespace pumice::plan {

/// Weights that already lie in other programs' buffers, which become the first of this one's.
struct Borrowed {
  std::vector<uint64_t> buffers;
  std::map<NodeId, Region> regions;
};

struct Options {
  passes::PrecisionOptions precision;
  /// Let tensors that are never alive together share memory.
  bool reuse_memory = true;
  /// How many of the first states other programs bind too. They keep their dtypes, in buffers of their own.
  size_t shared_states = 0;
  /// Asked once, about the weights of the optimised graph.
  std::function<Borrowed(const Graph&, const std::vector<NodeId>&)> borrow;
  /// Called between passes and for each kernel, from any thread. It throws to cancel.
  std::function<void()> checkpoint = [] {};
};

/// Picks one of a problem's variants, which come best first by the default rules. It is called from one thread.
using Chooser = std::function<size_t(const std::string& problem, const std::vector<std::string>& variants)>;

}  // namespace pumice::plan

// What the planner can be asked for.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/size_class.h"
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
  /// The states are further inputs, which a run overwrites. Their sizes may be dynamic, and they have no first values.
  bool binds_states = false;
  /// Asked once, about the weights of the optimised graph.
  std::function<Borrowed(const Graph&, const std::vector<NodeId>&)> borrow;
  /// Called between passes and for each kernel, from any thread. It throws to cancel.
  std::function<void()> checkpoint = [] {};
  /// The variants that tuning has saved for a problem. They are offered even where the family's rules leave them out.
  std::function<std::vector<std::string>(const std::string& problem)> tuned;
  /// Shown each problem as it is scheduled, with its text.
  std::function<void(const kernels::Problem&, const std::string&)> observe;
};

/// The ways to solve one problem.
struct Offer {
  std::string problem;  ///< As in `Dispatch`.
  kernels::SizeClass size_class;
  std::vector<std::string> variants;  ///< Best first, by the default rules.
};
/// Picks one of the variants. It is called from one thread.
using Chooser = std::function<size_t(const Offer&)>;

}  // namespace pumice::plan

// The compiler's entry: a graph and a device's capabilities in, plans out.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "passes/precision.h"
#include "plan/plan.h"
#include "plan/step.h"
#include "target/capabilities.h"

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

/// A graph, optimised and fused for one device. No symbol of the graph may depend on data.
class Program {
 public:
  Program(const Graph& graph, const Capabilities& capabilities, const Options& options);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Its uploads must not outlive the program. They may run while it plans.
  const Residents& residents() const;
  const std::map<NodeId, Region>& weight_regions() const;
  /// Kernels read symbols from push constants, so plans for other sizes share most of their modules. Not thread-safe.
  /// Throws `ErrorKind::device` if the device's limits cannot be met.
  Plan plan(const SymbolValues& symbols, const Chooser& choose = {});
  /// The steps of that same plan, each after those that it reads from, and the graph that their nodes belong to.
  std::vector<Step> steps(const SymbolValues& symbols, const Chooser& choose) const;
  const Graph& graph() const;

 private:
  struct Stages;
  std::unique_ptr<Stages> stages_;
};

}  // namespace pumice::plan

// The compiler's entry: a graph and a device's capabilities in, plans out.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "plan/options.h"
#include "plan/step.h"
#include "target/capabilities.h"

namespace pumice::plan {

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
  /// Later plans do without `Capabilities::fragments`.
  void forget_fragments();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace pumice::plan

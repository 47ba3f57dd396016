// From a program to plans whose pipelines exist. A variant that the driver cannot compile, or that spills registers,
// gives way to the next.
#pragma once

#include <map>
#include <mutex>

#include "engine/execution/executor.h"
#include "engine/loading/weight_library.h"
#include "engine/tuning/selection.h"
#include "vulkan/commands.h"
#include "vulkan/pipelines.h"

namespace pumice::engine {

/// Counts the steps of a load, on any thread.
class Progress {
 public:
  explicit Progress(const ModelOptions& options) : options_(options) {}
  void expect(size_t steps);
  void step();

 private:
  const ModelOptions& options_;
  std::mutex mutex_;
  size_t done_ = 0, total_ = 0;
};

/// An offer, and what was taken.
struct Choice : plan::Offer {
  std::string chosen;
  bool is_by_rules = false;
};

struct PlanInstance {
  SymbolValues symbols;
  Choices forced;
  plan::Plan plan;
  std::map<std::string, Choice> offers;    ///< By problem.
  std::map<std::string, Spilled> spilled;  ///< Likewise.
  vulkan::PipelineSet pipelines;           ///< Empty until built.
};

class Builder {
 public:
  Builder(const Graph& graph, Runtime& runtime, const Settings& settings);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() { runtime_.weights().withdraw(program_); }

  const plan::Residents& residents() const { return program_.residents(); }
  const Capabilities& capabilities() const { return capabilities_; }
  const Loan& loan() const { return loan_; }
  /// Lets later models borrow from the buffers that now hold the weights.
  void offer_weights(const std::vector<vulkan::Buffer>& buffers);
  /// Plans with the `forced` variants, and the usual ones for all other problems.
  PlanInstance instantiate(const SymbolValues& symbols, const Choices& forced = {});
  /// Builds the pipelines on all cores. If the driver refuses a variant or spills in it, that is remembered, and the
  /// result is false: plan again.
  bool build(PlanInstance& instance, const vulkan::Patience& patience, Progress& progress);

  std::vector<plan::Step> steps(const PlanInstance& instance) const;
  const Graph& optimised_graph() const { return program_.graph(); }

 private:
  struct Refusal {
    std::string reason;
    bool lasting;
  };
  bool shares_weights() const;
  plan::Options plan_options();
  plan::Borrowed borrow(const Graph& graph, const std::vector<NodeId>& weights);
  /// `refusals` is by module hash.
  void avoid(const PlanInstance& instance, const std::map<uint64_t, Refusal>& refusals);
  size_t choose(const plan::Offer& offer, PlanInstance& instance) const;
  /// Notes the rules' variants that are known to spill, and tells whether any is new to `instance`.
  bool note_spills(PlanInstance& instance) const;
  void remember_spills(const vulkan::PipelineSet& pipelines);

  Runtime& runtime_;
  const Settings& settings_;
  Capabilities capabilities_;
  Loan loan_;
  plan::Program program_;
};

}  // namespace pumice::engine

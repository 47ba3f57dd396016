// Something that runs a graph on inputs that were already checked.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/runtime.h"
#include "graph/graph.h"
#include "plan/program.h"
#include "pumice/model.h"

namespace pumice::vulkan {
enum class Pace : uint8_t;
}

namespace pumice::engine {

class BoundRun;
class ModelFile;
class SharedState;

/// What users can ask for, and what only tests and checks do.
struct Settings {
  passes::PrecisionOptions precision() const { return {model.precision == Precision::fp16, model.keep_fp32}; }
  plan::Options plan_options(decltype(plan::Options::borrow) borrow = {}) const;

  ModelOptions model;
  /// Plans for these in place of the device's own, which must be no less.
  std::optional<Capabilities> capabilities;
  /// Picks variants in place of the default rules and the saved tuning.
  plan::Chooser choose;
  bool reuse_memory = true;
  /// Fills scratch and outputs with NaN before each run.
  bool poison = false;
  /// Throws unless each plan passes the hazard checker and keeps the device's limits.
  bool verify_plans = false;
  /// Moves inputs and outputs through copies even on unified memory.
  bool always_stage = false;
  /// Roughly the work in one submission; 0 takes the family's budget.
  double submission_flops = 0;
  /// Whether new pipelines go into the cache folder.
  bool saves_pipelines = true;
  /// Lends and borrows weights. They are known by their addresses, so their memory must outlive the executor.
  bool share_weights = false;
  /// Where the graph's constants lie; null if it did not come from a file.
  std::shared_ptr<ModelFile> file;
  /// It has the options of another method or of a packed file, so it may lack the modules that they name.
  bool may_lack_modules = false;
  /// How many of the graph's first states the file shares between its methods.
  size_t shared_states = 0;
  /// Holds those states, and belongs to `file`. If null, the executor has its own.
  SharedState* shared_state = nullptr;
  /// For a segment; as in `plan::Options`.
  bool binds_states = false;

  /// As `ModelFile::require_unchanged`.
  void require_unchanged_file() const;
};

/// Inputs are in the dtypes of their nodes. Not thread-safe.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// The graph's outputs, in memory of their own. Throws if one of the graph's checks fails.
  virtual std::vector<Tensor> run(std::span<const Tensor> inputs, const SymbolValues& symbols) = 0;
  virtual void reset() = 0;
  /// Does now what the first run with these symbols would have to.
  virtual void prepare(const SymbolValues& symbols) = 0;
  /// Builds the pipelines for the sizes within these ranges, which are by symbol.
  virtual void prepare_all(const std::vector<Range>& /*ranges*/) {}
  virtual Summary summary(const SymbolValues& symbols) = 0;
  virtual std::vector<DumpFile> dump(const SymbolValues& symbols) = 0;
  // These three leave the state undefined.
  virtual Profile profile(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) = 0;
  virtual void tune(std::span<const Tensor> inputs, const SymbolValues& symbols) = 0;
  /// The first kernel that is wrong, or unstable within `repeats` runs. Memory reuse must be off.
  virtual std::optional<Fault> locate(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) = 0;

  /// Throws, with the reason, if it cannot run on the caller's device tensors. The other three are then never called.
  virtual void require_bindable() const = 0;
  /// Records `run`, unless that is done. It must be released before it is destroyed.
  virtual void record(BoundRun& /*run*/) {}
  virtual void submit(BoundRun& /*run*/, vulkan::Pace /*pace*/) {}
  virtual void release(BoundRun& /*run*/) {}
};

/// Throws `ErrorKind::invalid_argument` with the check's message unless the bool at `holds` is true.
void enforce(const Check& check, const std::byte* holds);
Tensor copy_of(const Tensor& tensor);

// The graph, the runtime and the settings must outlive an executor.
std::unique_ptr<Executor> make_executor(const Graph& graph, Runtime& runtime, const Settings& settings);
std::unique_ptr<Executor> make_reference_executor(const Graph& graph, const Settings& settings = {});
/// For a graph with sizes that depend on data.
std::unique_ptr<Executor> make_padded_executor(const Graph& graph, Runtime& runtime, const Settings& settings);
/// For a graph whose outputs the caller takes as they are planned: one of the next two.
std::unique_ptr<Executor> make_planned_executor(const Graph& graph, Runtime& runtime, const Settings& settings);
/// For a graph with loops, or with sizes that the host must read.
std::unique_ptr<Executor> make_segmented_executor(const Graph& graph, Runtime& runtime, const Settings& settings);
/// For a graph with neither. `model_bytes` is as for `MemoryBudget`.
std::unique_ptr<Executor> make_segment_executor(const Graph& graph, Runtime& runtime, const Settings& settings,
                                                uint64_t* model_bytes);
/// The same, where the runtime is a target.
std::unique_ptr<Executor> make_target_executor(const Graph& graph, Runtime& runtime, const Settings& settings,
                                               uint64_t* model_bytes);

}  // namespace pumice::engine

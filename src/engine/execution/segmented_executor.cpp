// Runs a graph with sizes that depend on data, segment by segment. What passes between segments, and the state, is
// held by the host.
#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "engine/execution/segments.h"
#include "engine/execution/shared_state.h"
#include "engine/inputs.h"
#include "engine/loading/device_program.h"
#include "reference/reference.h"

namespace pumice::engine {
namespace {

template <class T>
void append(std::vector<T>& items, const std::vector<T>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

class SegmentedExecutor final : public Executor {
 public:
  SegmentedExecutor(const Graph& graph, Runtime& runtime, const Settings& settings)
      : graph_(graph),
        segments_(split_into_segments(graph)),
        state_(graph, settings.shared_state, patience_for(settings.model, runtime.info())) {
    for (const Segment& segment : segments_)
      executors_.push_back(make_segment_executor(segment.graph, runtime, settings, &model_bytes_));
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const SymbolValues& symbols) override {
    const Values values = execute(inputs, symbols, {});
    std::vector<Tensor> outputs;
    outputs.reserve(graph_.outputs.size());
    for (const Port& output : graph_.outputs) outputs.push_back(copy_of(values.at(output.node)));
    std::vector<Tensor> states;
    states.reserve(graph_.states.size());
    for (const StateSlot& state : graph_.states) states.push_back(copy_of(values.at(state.updated)));
    state_.write(std::move(states));
    return outputs;
  }

  void reset() override { state_.reset(); }

  /// Only the first segment's sizes are known before a run.
  void prepare(const SymbolValues& symbols) override {
    if (!executors_.empty()) executors_.front()->prepare(symbols);
  }

  Summary summary(const SymbolValues& symbols) override {
    Summary whole{.segments = segments_.size()};
    for (const std::unique_ptr<Executor>& executor : executors_) {
      const Summary part = executor->summary(symbols);
      append(whole.dispatches, part.dispatches);
      whole.pipelines += part.pipelines;
      whole.weight_bytes += part.weight_bytes;
      whole.activation_bytes += part.activation_bytes;
      whole.staging_bytes += part.staging_bytes;
      whole.plan_hash = hash_mix(whole.plan_hash, part.plan_hash);
    }
    whole.state_bytes = state_.byte_count();
    return whole;
  }

  std::vector<DumpFile> dump(const SymbolValues& symbols) override {
    std::vector<DumpFile> files;
    for (size_t index = 0; index < executors_.size(); ++index) {
      for (DumpFile& file : executors_[index]->dump(symbols))
        files.push_back({fmt::format("segment{}-{}", index, file.name), std::move(file.contents)});
    }
    return files;
  }

  void require_bindable() const override {
    fail(ErrorKind::unsupported, "the model has sizes that depend on data, so its tensors cannot be bound; use run");
  }

  Profile profile(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override {
    Profile whole;
    execute(inputs, symbols, [&](Executor& executor, std::span<const Tensor> given, const SymbolValues& sizes) {
      const Profile part = executor.profile(given, sizes, repeats);
      append(whole.dispatches, part.dispatches);
      whole.gpu_ms += part.gpu_ms;
    });
    return whole;
  }

  void tune(std::span<const Tensor> inputs, const SymbolValues& symbols) override {
    execute(inputs, symbols, &Executor::tune);
  }

  std::optional<Fault> locate(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override {
    std::optional<Fault> fault;
    size_t earlier_dispatches = 0;
    try {
      execute(inputs, symbols, [&](Executor& executor, std::span<const Tensor> given, const SymbolValues& sizes) {
        if (fault) return;
        fault = executor.locate(given, sizes, repeats);
        if (fault) fault->position += earlier_dispatches;
        earlier_dispatches += executor.summary(sizes).dispatches.size();
      });
    } catch (const Error& error) {
      // A wrong size or assertion may follow from the fault.
      if (error.kind() != ErrorKind::invalid_argument) throw;
    }
    return fault;
  }

 private:
  using Values = std::unordered_map<NodeId, Tensor>;
  using Visit = std::function<void(Executor&, std::span<const Tensor>, const SymbolValues&)>;

  /// Calls `visit`, if any, before each segment runs.
  Values execute(std::span<const Tensor> inputs, SymbolValues symbols, const Visit& visit) {
    Values values;
    for (size_t i = 0; i < inputs.size(); ++i) values[graph_.inputs[i].node] = inputs[i];
    const std::vector<Tensor> states = state_.read();
    for (size_t i = 0; i < states.size(); ++i) values[graph_.states[i].node] = states[i];
    learn_from(values, symbols);
    for (size_t index = 0; index < segments_.size(); ++index) {
      const Segment& segment = segments_[index];
      std::vector<Tensor> given;
      given.reserve(segment.inputs.size());
      for (const NodeId id : segment.inputs) given.push_back(values.at(id));
      // Sizes that are not yet known keep their hints, so they do not multiply this segment's plans.
      if (visit) visit(*executors_[index], given, symbols);
      const std::vector<Tensor> results = executors_[index]->run(given, symbols);
      for (size_t i = 0; i < results.size(); ++i) values[segment.outputs[i]] = results[i];
      learn_from(values, symbols);
    }
    return values;
  }

  /// Enforces the checks, and reads the sizes, that `values` holds so far.
  void learn_from(const Values& values, SymbolValues& symbols) const {
    for (const Check& check : graph_.checks) {
      if (const auto value = values.find(check.holds); value != values.end()) enforce(check, value->second.data());
    }
    const auto is_known = [&](size_t id) {
      return !graph_.symbols[id].source || values.contains(*graph_.symbols[id].source);
    };
    for (size_t id = 0; id < symbols.size(); ++id) {
      const Symbol& symbol = graph_.symbols[id];
      if (!symbol.source || !is_known(id)) continue;
      symbols[id] = reference::convert(values.at(*symbol.source), DType::i64).elements<int64_t>()[0];
      require_in_range(symbol, symbols[id]);
    }
    require_guards(graph_, symbols, is_known);
  }

  const Graph& graph_;
  std::deque<Segment> segments_;
  uint64_t model_bytes_ = 0;
  std::vector<std::unique_ptr<Executor>> executors_;
  HostState state_;
};

}  // namespace

std::unique_ptr<Executor> make_segmented_executor(const Graph& graph, Runtime& runtime, const Settings& settings) {
  return std::make_unique<SegmentedExecutor>(graph, runtime, settings);
}

}  // namespace pumice::engine

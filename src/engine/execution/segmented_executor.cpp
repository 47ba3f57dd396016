// Runs a graph segment by segment. The host reads only the sizes and conditions that decide what runs next.
#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "engine/execution/device_executor.h"
#include "engine/execution/segment_memory.h"
#include "engine/inputs.h"
#include "graph/data_sizes.h"

namespace pumice::engine {
namespace {

/// The rounds of a counted loop that one recording holds. They are a power of two, so a few recordings serve any count.
constexpr uint64_t most_recorded_rounds = 64;

template <class T>
void append(std::vector<T>& items, const std::vector<T>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

Settings for_segments(Settings settings) {
  settings.binds_states = true;
  settings.shared_states = SIZE_MAX;
  settings.shared_state = nullptr;
  return settings;
}

class SegmentedExecutor final : public Executor {
 public:
  SegmentedExecutor(const Graph& graph, Runtime& runtime, const Settings& settings)
      : graph_(graph),
        runtime_(runtime),
        settings_(for_segments(settings)),
        parts_(split_into_segments(graph)),
        memory_(graph, parts_, runtime, settings, [this] { forget_recordings(); }),
        model_bytes_(memory_.state_bytes()) {
    for (const Segment& segment : parts_.segments) {
      executors_.push_back(make_segment_executor(segment.graph, runtime, settings_, &model_bytes_));
      used_symbols_.push_back(mentioned_symbols(segment.graph));
    }
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const SymbolValues& symbols) override {
    runtime_.require_device("run a model");
    execute(inputs, symbols, {});
    std::vector<Tensor> outputs = memory_.download(parts_.outputs, symbols_);
    read_reports();
    return outputs;
  }

  void reset() override { memory_.drop_state(); }

  /// Of the segments whose sizes are known before a run.
  void prepare(const SymbolValues& symbols) override {
    const SymbolSet from_data = data_symbols(graph_);
    for (size_t index = 0; index < executors_.size(); ++index) {
      const auto is_known = [](bool is_used, bool is_from_data) { return !is_used || !is_from_data; };
      if (std::ranges::equal(used_symbols_[index], from_data, is_known))
        executors_[index]->prepare(sizes_for(index, symbols));
    }
  }

  void prepare_all(const std::vector<Range>& ranges) override {
    for (const std::unique_ptr<Executor>& executor : executors_) executor->prepare_all(ranges);
  }

  Summary summary(const SymbolValues& symbols) override {
    Summary whole{.segments = executors_.size(), .state_bytes = memory_.state_bytes()};
    for (size_t index = 0; index < executors_.size(); ++index) {
      const Summary part = executors_[index]->summary(sizes_for(index, symbols));
      append(whole.dispatches, part.dispatches);
      whole.pipelines += part.pipelines;
      whole.weight_bytes += part.weight_bytes;
      whole.activation_bytes += part.activation_bytes;
      whole.plan_hash = hash_mix(whole.plan_hash, part.plan_hash);
    }
    return whole;
  }

  std::vector<DumpFile> dump(const SymbolValues& symbols) override {
    std::vector<DumpFile> files;
    for (size_t index = 0; index < executors_.size(); ++index) {
      for (DumpFile& file : executors_[index]->dump(sizes_for(index, symbols)))
        files.push_back({fmt::format("segment{}-{}", index, file.name), std::move(file.contents)});
    }
    return files;
  }

  void require_bindable() const override { runtime_.require_device("bind tensors"); }
  void record(BoundRun& run) override { prepare(run.symbols()); }

  void submit(BoundRun& run, vulkan::Pace /*pace*/) override {
    run.run_to_its_end([&](const Endpoints& endpoints) {
      execute(std::span(endpoints.inputs), run.symbols(), {});
      memory_.copy_out(parts_.outputs, endpoints.outputs, symbols_);
      read_reports();
    });
  }

  /// The body of a loop is timed in its first round, and counts for all of them.
  Profile profile(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override {
    runtime_.require_device("profile a model");
    std::map<size_t, Profile> parts;
    execute(inputs, symbols, [&](size_t index, std::span<const Tensor> given, const SymbolValues& sizes) {
      parts[index] = executors_[index]->profile(given, sizes, repeats);
    });
    Profile whole;
    for (auto& [index, part] : parts) {
      const auto rounds = static_cast<double>(rounds_[index]);
      for (DispatchInfo& dispatch : part.dispatches) {
        for (double* figure : {&dispatch.gpu_ms, &dispatch.flops, &dispatch.bytes}) *figure *= rounds;
      }
      append(whole.dispatches, part.dispatches);
      whole.gpu_ms += part.gpu_ms * rounds;
    }
    return whole;
  }

  void tune(std::span<const Tensor> inputs, const SymbolValues& symbols) override {
    runtime_.require_device("tune a model");
    execute(inputs, symbols, [&](size_t index, std::span<const Tensor> given, const SymbolValues& sizes) {
      executors_[index]->tune(given, sizes);
    });
  }

  std::optional<Fault> locate(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override {
    runtime_.require_device("check a model");
    std::optional<Fault> fault;
    size_t earlier_dispatches = 0;
    try {
      execute(inputs, symbols, [&](size_t index, std::span<const Tensor> given, const SymbolValues& sizes) {
        if (fault) return;
        fault = executors_[index]->locate(given, sizes, repeats);
        if (fault) fault->position += earlier_dispatches;
        earlier_dispatches += executors_[index]->summary(sizes).dispatches.size();
      });
    } catch (const Error& error) {
      // A wrong size or assertion may follow from the fault.
      if (error.kind() != ErrorKind::invalid_argument) throw;
    }
    return fault;
  }

 private:
  /// Called before a segment's first run, with its inputs and states on the host.
  using Visit = std::function<void(size_t segment, std::span<const Tensor>, const SymbolValues&)>;

  DeviceExecutor& on_device(size_t index) { return static_cast<DeviceExecutor&>(*executors_[index]); }

  void forget_recordings() {
    for (size_t index = 0; index < executors_.size(); ++index) on_device(index).forget_recordings();
  }

  /// The sizes that a segment does not use keep their hints, so that they do not multiply its plans.
  SymbolValues sizes_for(size_t index, SymbolValues symbols) const {
    for (size_t id = 0; id < symbols.size(); ++id) {
      if (!used_symbols_[index][id]) symbols[id] = graph_.symbols[id].hint;
    }
    return symbols;
  }

  template <class Input>
  void execute(std::span<const Input> inputs, const SymbolValues& symbols, const Visit& visit) {
    // The last run may have failed halfway.
    for (const size_t index : in_flight_) on_device(index).wait();
    in_flight_.clear();
    symbols_ = symbols;
    rounds_.assign(executors_.size(), 0);
    memory_.fill_state();
    memory_.write_inputs(inputs, symbols);
    run_phases(parts_.phases, visit);
  }

  void run_phases(const std::vector<Phase>& phases, const Visit& visit) {
    for (const Phase& phase : phases) phase.segment ? run_segment(*phase.segment, 1, visit) : run_loop(phase, visit);
  }

  void run_loop(const Phase& phase, const Visit& visit) {
    const Node& node = graph_[phase.loop];
    const std::optional<Expr>& most = node.as<op::Loop>()->most_rounds;
    const auto holds = [&](int condition) {
      const auto* fixed = graph_[node.inputs[condition]].as<op::Fill>();
      return fixed != nullptr ? to_double(fixed->value) != 0 : reported_.at(node.inputs[condition]) != 0;
    };
    const std::optional<size_t> only = phase.body.size() == 1 ? phase.body[0].segment : std::nullopt;
    const bool is_counted = only && !parts_.segments[*only].is_awaited && most && holds(op::Loop::goes_on);
    int64_t left = most ? most->evaluate(symbols_) : INT64_MAX;
    for (bool goes_on = holds(op::Loop::starts); goes_on && left > 0; goes_on = holds(op::Loop::goes_on)) {
      settings_.plan_options().checkpoint();
      const auto rounds =
          static_cast<int>(is_counted ? std::bit_floor(std::min<uint64_t>(left, most_recorded_rounds)) : 1);
      is_counted ? run_segment(*only, rounds, visit) : run_phases(phase.body, visit);
      left -= rounds;
    }
  }

  void run_segment(size_t index, int rounds, const Visit& visit) {
    const Segment& segment = parts_.segments[index];
    const SymbolValues sizes = sizes_for(index, symbols_);
    if (visit && rounds_[index] == 0) visit(index, memory_.download(segment.inputs, symbols_), sizes);
    Endpoints endpoints;
    for (const size_t buffer : segment.inputs) endpoints.inputs.push_back(memory_.reserve(buffer, symbols_));
    for (const size_t buffer : segment.outputs) endpoints.outputs.push_back(memory_.reserve(buffer, symbols_));
    for (size_t i = 0; i < segment.reports.size(); ++i) endpoints.outputs.push_back(memory_.report(index, i));
    in_flight_.insert(index);
    on_device(index).enqueue(sizes, endpoints, rounds);
    rounds_[index] += rounds;
    if (segment.is_awaited) read_reports();
  }

  /// Waits for the device, enforces the checks that have been made so far, and takes the sizes that have been found.
  void read_reports() {
    std::map<NodeId, int64_t> news;
    for (const size_t index : in_flight_) {
      on_device(index).wait();
      const std::vector<NodeId>& reports = parts_.segments[index].reports;
      for (size_t i = 0; i < reports.size(); ++i)
        news[reports[i]] = reported_[reports[i]] = memory_.read_report(index, i);
    }
    in_flight_.clear();
    for (const Check& check : graph_.checks) {
      const std::byte holds{!news.contains(check.holds) || news[check.holds] != 0};
      enforce(check, &holds);
    }
    for (size_t id = 0; id < symbols_.size(); ++id) {
      const Symbol& symbol = graph_.symbols[id];
      if (!symbol.source || !news.contains(*symbol.source)) continue;
      symbols_[id] = news[*symbol.source];
      require_in_range(symbol, symbols_[id]);
    }
  }

  const Graph& graph_;
  Runtime& runtime_;
  Settings settings_;
  Segmentation parts_;
  SegmentMemory memory_;
  uint64_t model_bytes_;
  std::vector<std::unique_ptr<Executor>> executors_;
  std::vector<SymbolSet> used_symbols_;

  // Of the present run.
  SymbolValues symbols_;
  std::set<size_t> in_flight_;
  std::map<NodeId, int64_t> reported_;
  std::vector<int64_t> rounds_;  ///< How often each segment has run.
};

}  // namespace

std::unique_ptr<Executor> make_segmented_executor(const Graph& graph, Runtime& runtime, const Settings& settings) {
  return std::make_unique<SegmentedExecutor>(graph, runtime, settings);
}

}  // namespace pumice::engine

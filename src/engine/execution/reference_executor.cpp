// The device "reference": the CPU interpreter on the graph as it was imported.
#include "base/error.h"
#include "engine/execution/executor.h"
#include "engine/execution/shared_state.h"
#include "reference/reference.h"

namespace pumice::engine {
namespace {

class ReferenceExecutor final : public Executor {
 public:
  ReferenceExecutor(const Graph& graph, const Settings& settings)
      : graph_(graph), settings_(settings), state_(graph, settings.shared_state) {
    for (const Check& check : graph.checks) wanted_.push_back(check.holds);
    for (const Port& output : graph.outputs) wanted_.push_back(output.node);
    for (const StateSlot& state : graph.states) wanted_.push_back(state.updated);
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const SymbolValues& symbols) override {
    settings_.require_unchanged_file();
    std::vector<Tensor> states = state_.read();
    const std::vector<Tensor> values =
        reference::evaluate(graph_, wanted_, {inputs, states, symbols, settings_.plan_options().checkpoint});
    auto value = values.begin();
    for (const Check& check : graph_.checks) enforce(check, (value++)->data());
    // Results may share memory with inputs, constants and each other.
    std::vector<Tensor> outputs(graph_.outputs.size());
    for (Tensor& output : outputs) output = copy_of(*value++);
    for (Tensor& state : states) state = copy_of(*value++);
    settings_.require_unchanged_file();
    state_.write(std::move(states));
    return outputs;
  }

  void reset() override { state_.reset(); }

  void prepare(const SymbolValues& /*symbols*/) override {}

  Summary summary(const SymbolValues& /*symbols*/) override {
    Summary summary{.segments = 1};
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const auto* constant = graph_[id].as<op::Constant>()) summary.weight_bytes += constant->tensor.byte_count();
    }
    summary.state_bytes = state_.byte_count();
    return summary;
  }

  std::vector<DumpFile> dump(const SymbolValues& /*symbols*/) override {
    return {{"00-lowered.txt", to_string(graph_)}};
  }

  void require_bindable() const override {
    fail(ErrorKind::invalid_argument, "the reference binds no tensors; use run");
  }

  Profile profile(std::span<const Tensor> /*inputs*/, const SymbolValues& /*symbols*/, int /*repeats*/) override {
    fail(ErrorKind::invalid_argument, "the reference has no dispatches to profile; choose a Vulkan device");
  }

  void tune(std::span<const Tensor> /*inputs*/, const SymbolValues& /*symbols*/) override {
    fail(ErrorKind::invalid_argument, "the reference has no kernels to tune; choose a Vulkan device");
  }

  std::optional<Fault> locate(std::span<const Tensor> /*inputs*/, const SymbolValues& /*symbols*/,
                              int /*repeats*/) override {
    return std::nullopt;
  }

 private:
  const Graph& graph_;
  Settings settings_;
  std::vector<NodeId> wanted_;
  HostState state_;
};

}  // namespace

std::unique_ptr<Executor> make_reference_executor(const Graph& graph, const Settings& settings) {
  return std::make_unique<ReferenceExecutor>(graph, settings);
}

}  // namespace pumice::engine

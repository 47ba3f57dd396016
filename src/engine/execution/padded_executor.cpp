// Runs a graph with sizes that depend on data at their bounds, and gives the outputs their true shapes.
#include "base/error.h"
#include "engine/execution/executor.h"
#include "passes/padding.h"

namespace pumice::engine {
namespace {

class PaddedExecutor final : public Executor {
 public:
  PaddedExecutor(const Graph& graph, Runtime& runtime, const Settings& settings)
      : graph_(graph),
        padded_(passes::pad_to_bounds(graph, passes::choose_padded_sizes(graph))),
        inner_(make_planned_executor(padded_, runtime, settings)) {}

  std::vector<Tensor> run(std::span<const Tensor> inputs, const SymbolValues& symbols) override {
    std::vector<Tensor> outputs = inner_->run(inputs, symbols);
    if (outputs.size() == graph_.outputs.size()) return outputs;
    const auto shapes = output_shapes(graph_, symbols, outputs.back().elements<int64_t>());
    outputs.pop_back();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor front = Tensor::borrow(outputs[i].dtype(), shapes[i], outputs[i].data());
      ensure(front.element_count() <= outputs[i].element_count(), "an output is within its bound");
      outputs[i] = front.element_count() < outputs[i].element_count() ? copy_of(front) : outputs[i].reshaped(shapes[i]);
    }
    return outputs;
  }

  void reset() override { inner_->reset(); }
  void prepare(const SymbolValues& symbols) override { inner_->prepare(symbols); }
  void prepare_all(const std::vector<Range>& ranges) override { inner_->prepare_all(ranges); }
  Summary summary(const SymbolValues& symbols) override { return inner_->summary(symbols); }
  std::vector<DumpFile> dump(const SymbolValues& symbols) override { return inner_->dump(symbols); }
  Profile profile(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override {
    return inner_->profile(inputs, symbols, repeats);
  }
  void tune(std::span<const Tensor> inputs, const SymbolValues& symbols) override { inner_->tune(inputs, symbols); }
  std::optional<Fault> locate(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) override {
    return inner_->locate(inputs, symbols, repeats);
  }

  void require_bindable() const override { inner_->require_bindable(); }
  void record(BoundRun& run) override { inner_->record(run); }
  void submit(BoundRun& run, vulkan::Pace pace) override { inner_->submit(run, pace); }
  void release(BoundRun& run) override { inner_->release(run); }

 private:
  const Graph& graph_;
  Graph padded_;
  std::unique_ptr<Executor> inner_;
};

}  // namespace

std::unique_ptr<Executor> make_padded_executor(const Graph& graph, Runtime& runtime, const Settings& settings) {
  return std::make_unique<PaddedExecutor>(graph, runtime, settings);
}

}  // namespace pumice::engine

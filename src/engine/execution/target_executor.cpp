// Plans for a GPU that is not here, by the default rules. It can describe a plan and hold it to a memory limit.
#include "base/error.h"
#include "engine/execution/executor.h"
#include "engine/loading/dump.h"
#include "engine/loading/memory_budget.h"
#include "engine/loading/plan_report.h"

namespace pumice::engine {
namespace {

class TargetExecutor final : public Executor {
 public:
  TargetExecutor(const Graph& graph, Runtime& runtime, const Settings& settings, uint64_t* model_bytes)
      : graph_(graph),
        runtime_(runtime),
        settings_(settings),
        program_(graph, runtime.capabilities(), settings.plan_options()),
        budget_(settings.model, model_bytes) {}

  void reset() override {}
  void prepare(const SymbolValues& symbols) override { summary(symbols); }

  Summary summary(const SymbolValues& symbols) override {
    const plan::Plan plan = program_.plan(symbols);
    Summary summary = summarize(plan);
    budget_.require(plan, total_bytes(summary));
    budget_.claim(total_bytes(summary));
    return summary;
  }

  std::vector<DumpFile> dump(const SymbolValues& symbols) override {
    return dump_stages(graph_, runtime_.capabilities(), settings_, program_.plan(symbols));
  }

  std::vector<Tensor> run(std::span<const Tensor> /*inputs*/, const SymbolValues& /*symbols*/) override {
    refuse("run a model");
  }
  Profile profile(std::span<const Tensor> /*inputs*/, const SymbolValues& /*symbols*/, int /*repeats*/) override {
    refuse("profile a model");
  }
  void tune(std::span<const Tensor> /*inputs*/, const SymbolValues& /*symbols*/) override { refuse("tune a model"); }
  std::optional<Fault> locate(std::span<const Tensor> /*inputs*/, const SymbolValues& /*symbols*/,
                              int /*repeats*/) override {
    refuse("check a model");
  }
  void require_bindable() const override { refuse("bind tensors"); }

 private:
  [[noreturn]] void refuse(std::string_view action) const {
    runtime_.require_device(action);
    fail(ErrorKind::internal, "internal error: a target has a device");
  }

  const Graph& graph_;
  Runtime& runtime_;
  const Settings& settings_;
  plan::Program program_;
  MemoryBudget budget_;
};

}  // namespace

std::unique_ptr<Executor> make_target_executor(const Graph& graph, Runtime& runtime, const Settings& settings,
                                               uint64_t* model_bytes) {
  return std::make_unique<TargetExecutor>(graph, runtime, settings, model_bytes);
}

}  // namespace pumice::engine

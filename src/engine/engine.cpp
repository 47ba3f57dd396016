#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/threefry.h"
#include "engine/checking/checker.h"
#include "engine/execution/bound_run.h"
#include "engine/execution/shared_state.h"
#include "engine/inputs.h"
#include "graph/scopes.h"
#include "passes/passes.h"
#include "reference/reference.h"

namespace pumice::engine {
namespace {

void require_module(const Graph& graph, const std::string& module) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!module.empty() && passes::is_within(graph[id].origin, module)) return;
  }
  fail(ErrorKind::invalid_argument, "the model has no module '{}' to keep in fp32; a profile lists the modules",
       module);
}

std::span<const Tensor> tensors_of(const BoundInputs& bound, std::span<const Tensor> given) {
  return bound.converted.empty() ? given : bound.converted;
}

}  // namespace

Graph with_rounded_weights(const Graph& graph, const Settings& settings) {
  Graph result = passes::quantize_weights(graph, bits_of(settings.model.weights), settings.precision());
  result.is_folded = graph.is_folded;
  return result;
}

Engine::Engine(Graph graph, std::shared_ptr<Runtime> runtime, Settings settings)
    : graph_(std::move(graph)), runtime_(std::move(runtime)), settings_(std::move(settings)) {
  for (const Port& port : graph_.inputs) inputs_.push_back(describe_port(graph_, port));
  for (const Port& port : graph_.outputs) outputs_.push_back(describe_port(graph_, port));
  if (!settings_.may_lack_modules) {
    for (const std::string& module : settings_.model.keep_fp32) require_module(graph_, module);
  }
  for (StateSlot& state : graph_.states) {
    if (!state.is_random_key) continue;
    state.initial = Tensor(DType::i64, {});
    // Runs count up from the key, so seeds that lie close together must not give keys that do.
    const uint64_t seed = settings_.model.seed;
    std::ranges::copy(threefry<uint32_t>({static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32U)}, {}),
                      reinterpret_cast<uint32_t*>(state.initial.data()));
  }
  const Stopwatch optimising;
  if (settings_.model.weights != Weights::original)
    unquantized_ = std::exchange(graph_, with_rounded_weights(graph_, settings_));
  if (needs_segments(graph_)) graph_ = passes::fold(graph_, settings_.precision(), settings_.shared_states);
  executor_ = make_executor(graph_, *runtime_, settings_);
  runtime_->log()(LogLevel::debug, "optimised {} nodes in {:.1f} ms", graph_.size(), optimising.milliseconds());
}

std::mutex& Engine::choose_mutex() {
  return settings_.shared_state != nullptr ? settings_.shared_state->mutex() : own_mutex_;
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs) {
  const BoundInputs bound = bind_inputs(graph_, inputs);
  const std::lock_guard lock(mutex_);
  std::vector<Tensor> outputs = executor_->run(tensors_of(bound, inputs), bound.symbols);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dtype() != outputs_[i].dtype) outputs[i] = reference::convert(outputs[i], outputs_[i].dtype);
  }
  return outputs;
}

std::unique_ptr<BoundRun> Engine::bind(const Device& device, std::vector<DeviceTensor> inputs,
                                       std::optional<std::vector<DeviceTensor>> outputs, Residence residence) {
  const std::lock_guard lock(mutex_);
  executor_->require_bindable();
  auto run = std::make_unique<BoundRun>(graph_, device, *runtime_, std::move(inputs), std::move(outputs), residence);
  executor_->record(*run);
  return run;
}

void Engine::submit(BoundRun& run, vulkan::Pace pace) {
  const std::lock_guard lock(mutex_);
  executor_->submit(run, pace);
}

void Engine::release(BoundRun& run) {
  const std::lock_guard lock(mutex_);
  executor_->release(run);
}

void Engine::reset() {
  const std::lock_guard lock(mutex_);
  executor_->reset();
}

void Engine::prepare(const InputShapes& shapes) {
  const std::lock_guard lock(mutex_);
  executor_->prepare(solve_symbols(graph_, shapes));
}

void Engine::prepare_all(const InputShapes& shapes) {
  const std::lock_guard lock(mutex_);
  executor_->prepare_all(open_ranges(graph_, shapes));
  executor_->prepare(solve_symbols(graph_, shapes));
}

Summary Engine::summary(const InputShapes& shapes) {
  const std::lock_guard lock(mutex_);
  return executor_->summary(solve_symbols(graph_, shapes));
}

std::vector<DumpFile> Engine::dump(const InputShapes& shapes) {
  const std::lock_guard lock(mutex_);
  settings_.require_unchanged_file();
  return executor_->dump(solve_symbols(graph_, shapes));
}

Profile Engine::profile(std::span<const Tensor> inputs, int repeats) {
  if (repeats < 1) fail(ErrorKind::invalid_argument, "a profile needs at least 1 repeat, not {}", repeats);
  const BoundInputs bound = bind_inputs(graph_, inputs);
  const std::lock_guard lock(mutex_);
  Profile profile = executor_->profile(tensors_of(bound, inputs), bound.symbols, repeats);
  executor_->reset();
  return profile;
}

void Engine::tune(std::span<const Tensor> inputs) {
  const BoundInputs bound = bind_inputs(graph_, inputs);
  const std::lock_guard lock(mutex_);
  executor_->tune(tensors_of(bound, inputs), bound.symbols);
  executor_->reset();
}

CheckReport Engine::check(std::span<const Tensor> inputs, const CheckOptions& options) {
  const BoundInputs bound = bind_inputs(graph_, inputs);
  const std::lock_guard lock(mutex_);
  settings_.require_unchanged_file();
  // Its memory is freed for the check's own executors, and its plans may use variants that the check rules out.
  settings_.share_weights = false;
  executor_ = make_executor(graph_, *runtime_, settings_);
  executor_->reset();
  Settings alone = settings_;
  alone.shared_state = nullptr;
  CheckReport report = check_graph(graph_, *runtime_, alone, tensors_of(bound, inputs), bound.symbols, options);
  if (unquantized_)
    report.quantization_errors = output_distances(graph_, *unquantized_, tensors_of(bound, inputs), bound.symbols);
  settings_.require_unchanged_file();
  // Later runs must not depend on the file.
  executor_->prepare(bound.symbols);
  return report;
}

}  // namespace pumice::engine

// A graph on a device: what stands behind `Model`, and what tests drive directly.
//
//     auto runtime = std::make_shared<engine::Runtime>(DeviceOptions{.cache_dir = "", .validate = true, .log = ...});
//     engine::Engine engine(std::move(graph), runtime, {.poison = true, .verify_plans = true});
//     std::vector<Tensor> outputs = engine.run(inputs);
#pragma once

#include <mutex>

#include "engine/execution/executor.h"

namespace pumice::engine {

/// 0 for the original weights.
constexpr int bits_of(Weights weights) { return weights == Weights::original ? 0 : (weights == Weights::int4 ? 4 : 8); }
Graph with_rounded_weights(const Graph& graph, const Settings& settings);

/// Thread-safe; calls take turns. The methods are documented at `Model`.
class Engine {
 public:
  /// Optimises the graph. Plans, pipelines and uploads wait for `prepare` or the first run.
  Engine(Graph graph, std::shared_ptr<Runtime> runtime, Settings settings = {});
  static Model as_model(std::shared_ptr<Engine> engine) { return Model(std::move(engine)); }

  std::vector<Tensor> run(std::span<const Tensor> inputs);
  void reset();
  /// For these shapes alone, as a load does; and as `Model::prepare`.
  void prepare(const InputShapes& shapes = {});
  void prepare_all(const InputShapes& shapes);
  Summary summary(const InputShapes& shapes = {});
  std::vector<DumpFile> dump(const InputShapes& shapes = {});
  Profile profile(std::span<const Tensor> inputs, int repeats);
  void tune(std::span<const Tensor> inputs);
  CheckReport check(std::span<const Tensor> inputs, const CheckOptions& options);

  /// Call `release` before destroying the result.
  std::unique_ptr<BoundRun> bind(const Device& device, std::vector<DeviceTensor> inputs,
                                 std::optional<std::vector<DeviceTensor>> outputs, Residence residence);
  void submit(BoundRun& run, vulkan::Pace pace);
  void release(BoundRun& run);

  const std::shared_ptr<ModelFile>& file() const { return settings_.file; }
  const Settings& settings() const { return settings_; }
  const Graph& graph() const { return graph_; }
  const std::shared_ptr<Runtime>& runtime() const { return runtime_; }
  const std::vector<TensorSpec>& inputs() const { return inputs_; }
  const std::vector<TensorSpec>& outputs() const { return outputs_; }

 private:
  std::mutex& choose_mutex();

  Graph graph_;
  std::optional<Graph> unquantized_;
  std::shared_ptr<Runtime> runtime_;
  Settings settings_;
  std::vector<TensorSpec> inputs_, outputs_;
  std::mutex own_mutex_;
  /// Methods that share state take turns with each other too.
  std::mutex& mutex_ = choose_mutex();
  std::unique_ptr<Executor> executor_;
};

}  // namespace pumice::engine

#include "engine/fixture.h"

#include <filesystem>
#include <random>

#include "engine/checking/compare.h"
#include "support/random.h"
#include "support/rig.h"

namespace pumice::test {

Tensor random_tensor(std::vector<int64_t> shape, uint64_t seed) {
  Tensor tensor(DType::f32, std::move(shape));
  Random random(seed);
  for (float& element : tensor.elements<float>()) element = static_cast<float>(random.real());
  return tensor;
}

Graph three_layers() {
  Graph graph;
  Value x = add_input(graph, "x", DType::f32, {graph.add_symbol({"rows", {1, 1 << 20}, 5}), 24});
  for (const auto& [name, width] : {std::pair("first", 40), {"second", 72}, {"third", 16}}) {
    graph.current_origin = name;
    const Value weight = constant(graph, random_tensor({x.size(1).value(), width}, width));
    x = apply(Function::abs, {matmul(x, weight)});
  }
  add_output(x);
  return graph;
}

std::string difference_from_reference(engine::Engine& engine, const Tensor& input) {
  engine::Engine reference(engine.graph(), std::make_shared<engine::Runtime>(DeviceOptions{.device = "reference"}));
  return engine::find_difference(engine.run({&input, 1})[0], reference.run({&input, 1})[0], 1e-5).value_or("");
}

std::optional<ErrorKind> error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.kind();
  }
  return std::nullopt;
}

EngineTest::EngineTest() : folder_(fmt::format("{}pumice-{:x}", testing::TempDir(), std::random_device()())) {
  reopen();
}

void EngineTest::TearDown() {
  runtime_.reset();
  std::filesystem::remove_all(folder_);
  EXPECT_EQ(log_.find("validation:"), std::string::npos) << log_;
}

void EngineTest::reopen() {
  runtime_.reset();
  DeviceOptions options{.device = environment("PUMICE_TEST_DEVICE"), .cache_dir = folder_, .validate = true};
  options.log = [this](LogLevel /*level*/, std::string_view message) { log_.append(message).append("\n"); };
  if (!error_of([&] { runtime_ = std::make_shared<engine::Runtime>(options); })) return;
  options.validate = false;
  runtime_ = std::make_shared<engine::Runtime>(options);
}

}  // namespace pumice::test

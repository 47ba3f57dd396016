#include <atomic>

#include "engine/fixture.h"
#include "engine/loading/plan_report.h"
#include "vulkan/adapter.h"

namespace pumice::test {
namespace {

using engine::Engine;

TEST_F(EngineTest, ServesGrowingAndShrinkingSizesThroughEitherKindOfMemory) {
  for (const bool always_stage : {false, true}) {
    Engine engine(three_layers(), runtime_, {.poison = true, .verify_plans = true, .always_stage = always_stage});
    for (const int64_t rows : {5, 1, 20000, 5, 33, 20000}) {
      EXPECT_EQ(difference_from_reference(engine, random_tensor({rows, 24}, rows)), "") << rows;
    }
  }
}

TEST_F(EngineTest, CutsLongPlansIntoSubmissionsAndCancelsBetweenThem) {
  std::atomic<int> asked = 0;
  int patience = INT32_MAX;
  Engine engine(three_layers(), runtime_,
                {.model = {.cancelled = [&] { return ++asked > patience; }}, .submission_flops = 1});
  engine.prepare();
  asked = 0;
  EXPECT_EQ(difference_from_reference(engine, input_), "");
  EXPECT_EQ(asked, std::ssize(engine.summary().dispatches));
  patience = asked + 2;
  EXPECT_EQ(error_of([&] { engine.run({&input_, 1}); }), ErrorKind::cancelled);
  patience = INT32_MAX;
  EXPECT_EQ(difference_from_reference(engine, input_), "");
}

TEST_F(EngineTest, StreamsWeightsLargerThanItsStagingBuffer) {
  Graph graph;
  const Value x = add_input(graph, "x", DType::f32, {1});
  add_output(x + constant(graph, random_tensor({5'000'001}, 1)));
  size_t done = 0;
  size_t total = 0;
  Engine engine(graph, runtime_,
                {.model = {.progress = [&](size_t a, size_t b) { std::tie(done, total) = std::pair(a, b); }}});
  EXPECT_EQ(difference_from_reference(engine, random_tensor({1}, 2)), "");
  EXPECT_EQ(done, total);
  EXPECT_GE(total, 2U);
}

TEST_F(EngineTest, KeepsToTheMemoryLimitToTheByte) {
  const uint64_t needed = engine::total_bytes(Engine(three_layers(), runtime_).summary());
  Engine tight(three_layers(), runtime_, {.model = {.memory_limit = needed}});
  EXPECT_EQ(error_of([&] { tight.prepare({{{500, 24}}}); }), ErrorKind::out_of_memory);
  EXPECT_EQ(difference_from_reference(tight, input_), "");
  Engine short_by_one(three_layers(), runtime_, {.model = {.memory_limit = needed - 1}});
  EXPECT_EQ(error_of([&] { short_by_one.prepare(); }), ErrorKind::out_of_memory);
}

TEST_F(EngineTest, HoldsInputsToSharedSizesAndGuards) {
  Graph graph;
  const Expr length = graph.add_symbol({"length", {1, 9}, 3});
  add_output(add_input(graph, "a", DType::f32, {length * 2 + 1}));
  add_output(add_input(graph, "b", DType::f32, {length}));
  graph.guards.push_back({1 - is_equal(length, 4), "length != 4"});
  Engine engine(graph, runtime_);
  const auto refusal = [&](int64_t a, int64_t b) -> std::string {
    try {
      engine.run(std::array{Tensor(DType::f32, {a}), Tensor(DType::f32, {b})});
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_EQ(refusal(11, 5), "");
  EXPECT_EQ(refusal(11, 6), "input 1 ('b') has the shape [6], but the model takes [length], which here is [5]");
  EXPECT_TRUE(refusal(12, 5).starts_with("input 0 ('a') has the shape [12]"));
  EXPECT_TRUE(refusal(21, 10).starts_with("input 0 ('a'): the size length is 10, but must be from 1 to 9"));
  EXPECT_TRUE(refusal(9, 4).ends_with("length != 4"));
}

TEST(ChooseDevice, PrefersTheMostCapableAndTellsIndicesFromNames) {
  const std::vector<DeviceInfo> devices{{0, "llvmpipe", DeviceKind::software},
                                        {1, "Intel UHD 630", DeviceKind::integrated},
                                        {3, "GeForce RTX 4090", DeviceKind::discrete}};
  EXPECT_EQ(vulkan::choose_device(devices, ""), 2U);
  EXPECT_EQ(vulkan::choose_device(devices, "0"), 0U);
  EXPECT_EQ(vulkan::choose_device(devices, "3"), 2U);
  EXPECT_EQ(vulkan::choose_device(devices, "630"), 1U);
  EXPECT_EQ(vulkan::choose_device(devices, "INTEL"), 1U);
  EXPECT_EQ(error_of([&] { vulkan::choose_device(devices, "2"); }), ErrorKind::invalid_argument);
}

}  // namespace
}  // namespace pumice::test

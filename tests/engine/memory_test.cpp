// The host memory that loading and running take.
#include <malloc.h>

#include <algorithm>
#include <thread>

#include "engine/fixture.h"
#include "reference/reference.h"
#include "reference/slabs.h"
#include "support/allocations.h"
#include "support/rig.h"
#include "vulkan/device.h"

namespace pumice::test {
namespace {

using engine::Engine;

TEST(Slabs, TileAWeightWithItsOwnElements) {
  Graph graph;
  const Value w = constant(graph, random_tensor({12, 5, 3, 3}, 1));
  const Value scaled = w * constant(graph, random_tensor({12, 1, 1, 1}, 2));
  const Value rows = reshape(permute(scaled, {0, 2, 3, 1}), {12, 45});
  const Value groups = reshape(rows, {12, 9, 5});
  const std::vector<std::pair<Value, bool>> weights_and_whether_cut{
      {materialize(cast(pad(rows, {0, 0}, {9, 3}, 2.0), DType::f16)), true},
      {transpose(concat({rows, rows * rows, slice(rows, 0, 11, 5, -2)}, 0), 0, 1), true},
      {groups / reduce(groups, Combine::max, {2}, true), true},
      {reshape(rows + index_value(graph, axes_of({12, 45})[0] * 3, DType::f32, {12, 45}), {2, 1, 270}), true},
      {softmax(rows, 1), false}};
  for (const auto& [weight, is_cut] : weights_and_whether_cut) {
    const Tensor expected = reference::evaluate(graph, std::array{weight.id})[0];
    const std::vector<reference::Box> slabs = reference::slabs_of(graph, weight.id, 100);
    EXPECT_EQ(slabs.size() > 1, is_cut) << weight.id;
    std::vector<std::byte> bytes;
    for (const reference::Box& slab : slabs) {
      const Tensor part = reference::evaluate_box(graph, weight.id, slab);
      bytes.insert(bytes.end(), part.data(), part.data() + part.byte_count());
    }
    EXPECT_TRUE(std::ranges::equal(bytes, std::span(expected.data(), expected.byte_count()))) << weight.id;
  }
}

TEST_F(EngineTest, PreparesALargeWeightInLittleMemory) {
  Graph graph;
  const Tensor weight = random_tensor({2045, 8192}, 1);
  const Value scaled = constant(graph, weight) * constant(graph, random_tensor({8192}, 2));
  add_output(matmul(add_input(graph, "x", DType::f32, {1, 2045}), scaled));
  Engine compiled_before(graph, runtime_);
  compiled_before.prepare();
  Engine engine(graph, runtime_);
  take_peak_growth();
  engine.prepare();
  const size_t for_each_core = size_t{3} << 20U;
  EXPECT_LT(take_peak_growth(), for_each_core * (1 + std::thread::hardware_concurrency()));
  EXPECT_EQ(difference_from_reference(engine, random_tensor({1, 2045}, 3)), "");
}

TEST_F(EngineTest, ModelsShareTheWeightsThatTheyPrepareAlike) {
  static uint64_t allocated;
  static PFN_vkAllocateMemory real;
  real = std::exchange(runtime_->device().api().vkAllocateMemory,
                       [](VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                          VkDeviceMemory* memory) {
                         allocated += info->allocationSize;
                         return real(device, info, allocator, memory);
                       });
  const std::array weights{random_tensor({256, 256}, 1), random_tensor({256, 256}, 2), random_tensor({256, 256}, 3)};
  const auto load = [&](int first, int second, int64_t rows, Precision precision = Precision::fp32) {
    Graph graph;
    const Value x = add_input(graph, "x", DType::f32, {rows, 256});
    add_output(matmul(matmul(x, constant(graph, weights.at(first))), constant(graph, weights.at(second))));
    auto engine = std::make_unique<Engine>(
        graph, runtime_,
        engine::Settings{.model = {.precision = precision}, .verify_plans = true, .share_weights = true});
    allocated = 0;
    engine->prepare();
    return engine;
  };
  // Each new weight is allocated twice: in its place, and for staging.
  const auto new_weights = [&] { return allocated / weights[0].byte_count() / 2; };
  auto lender = load(0, 1, 9);
  EXPECT_EQ(new_weights(), 2U);
  const auto halves = load(0, 1, 9, Precision::fp16);
  EXPECT_EQ(new_weights(), 1U);
  const auto borrower = load(2, 1, 1);
  EXPECT_EQ(new_weights(), 1U);
  EXPECT_EQ(borrower->summary().weight_bytes, lender->summary().weight_bytes);
  EXPECT_EQ(difference_from_reference(*lender, random_tensor({9, 256}, 4)), "");
  lender.reset();
  const auto heir = load(1, 2, 4);
  EXPECT_EQ(new_weights(), 0U);
  EXPECT_EQ(difference_from_reference(*borrower, random_tensor({1, 256}, 4)), "");
  EXPECT_EQ(difference_from_reference(*heir, random_tensor({4, 256}, 4)), "");
}

TEST(Runs, LeaveNoMemoryBehind) {
  const auto runtime =
      std::make_shared<engine::Runtime>(DeviceOptions{.device = environment("PUMICE_TEST_DEVICE"), .cache_dir = ""});
  Model model = Engine::as_model(std::make_shared<Engine>(three_layers(), runtime));
  const std::array inputs{random_tensor({5, 24}, 0), random_tensor({2, 24}, 1)};
  Binding binding = model.bind({DeviceTensor(model.shared_device(), DType::f32, {5, 24})});
  // The driver's own allocations count too.
  const auto bytes_after = [&](int runs) {
    for (int run = 0; run < runs; ++run) {
      model.run({inputs.at(run % 2)});
      binding.run();
    }
    return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  const int runs = 1000 * std::max(std::atoi(environment("PUMICE_TEST_SCALE").c_str()), 1);
  const int64_t before = bytes_after(200);
  const int64_t growth = bytes_after(runs) - before;
  RecordProperty("growth_bytes", std::to_string(growth));
  // Less than the smallest block in each run would add up to.
  EXPECT_LT(growth, 24'000);
}

}  // namespace
}  // namespace pumice::test

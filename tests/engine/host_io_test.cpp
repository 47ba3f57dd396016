// The ways of a plain run's large inputs and outputs.
#include "engine/execution/host_io.h"

#include <algorithm>
#include <set>

#include "engine/checking/compare.h"
#include "engine/fixture.h"

namespace pumice::test {
namespace {

using engine::Engine;

constexpr int64_t width = 64;

Graph rows_through(const std::function<Value(const Value&)>& function) {
  Graph graph;
  add_output(function(add_input(graph, "x", DType::f32, {graph.add_symbol({"rows", {1, 1 << 20}, 5}), width})));
  return graph;
}

Value doubled(const Value& x) { return x + x; }
Value projected(const Value& x) { return matmul(x, constant(*x.graph, random_tensor({width, 8}, 1))); }

class HostIoTest : public EngineTest {
 protected:
  /// The bytes of all copies that are recorded from now on.
  uint64_t& watch_copies() {
    static uint64_t bytes;
    static PFN_vkCmdCopyBuffer real;
    bytes = 0;
    real = std::exchange(
        runtime_->device().api().vkCmdCopyBuffer,
        [](VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count, const VkBufferCopy* regions) {
          bytes += regions->size;
          real(commands, from, to, count, regions);
        });
    return bytes;
  }
};

TEST_F(HostIoTest, ALoopReusesAFewBlocksAndKeptResultsStayWhole) {
  Engine engine(rows_through(doubled), runtime_);
  const std::vector inputs{random_tensor({2000, width}, 0)};
  const Tensor kept = engine.run(inputs)[0];
  const std::vector<std::byte> before(kept.data(), kept.data() + kept.byte_count());
  std::set<const std::byte*> places{kept.data()};
  Tensor last = kept;
  for (uint64_t seed = 1; seed < 9; ++seed) {
    last = engine.run(std::vector{random_tensor({2000, width}, seed)})[0];
    places.insert(last.data());
  }
  EXPECT_EQ(places.size(), engine::HostIo::most_pooled_blocks);
  EXPECT_TRUE(std::equal(before.begin(), before.end(), kept.data()));
}

TEST_F(HostIoTest, StreamsSizesThatGrowAndShrink) {
  Engine engine(rows_through(doubled), runtime_, {.poison = true, .always_stage = true});
  for (const int64_t rows : {1023, 1025, 30001, 5, 2000})
    EXPECT_EQ(difference_from_reference(engine, random_tensor({rows, width}, rows)), "") << rows;
}

TEST_F(HostIoTest, AnInputThatIsOnlyRoundedTravelsAsHalvesWithTheSameBits) {
  if (!runtime_->capabilities().matrix) GTEST_SKIP() << "needs cooperative matrices, which round their factors";
  engine::Settings settings{.model = {.precision = Precision::fp16}, .poison = true};
  const std::vector inputs{random_tensor({2051, width}, 0)};
  const Tensor expected = Engine(rows_through(projected), runtime_, settings).run(inputs)[0];
  settings.always_stage = true;
  Engine engine(rows_through(projected), runtime_, settings);
  engine.prepare({inputs[0].shape()});
  const uint64_t& copied = watch_copies();
  EXPECT_EQ(engine::find_difference(engine.run(inputs)[0], expected, 0).value_or(""), "");
  if (engine::can_round_quickly()) {
    EXPECT_LT(copied, inputs[0].byte_count());
  }
}

TEST_F(HostIoTest, AnInputThatIsAlsoReadInFullIsNotRounded) {
  const auto both = [](const Value& x) {
    add_output(x * fill_like(x, 1e-6));
    return projected(x);
  };
  Engine engine(rows_through(both), runtime_, {.model = {.precision = Precision::fp16}, .always_stage = true});
  Tensor input = random_tensor({2051, width}, 0);
  reinterpret_cast<float*>(input.data())[0] = 1e6F;
  EXPECT_FLOAT_EQ(reinterpret_cast<const float*>(engine.run(std::vector{input})[0].data())[0], 1);
}

}  // namespace
}  // namespace pumice::test

#include "plan/verify/hazards.h"

#include <gtest/gtest.h>

#include <bitset>

#include "support/random.h"

namespace pumice::test {
namespace {

using plan::Arena;
using plan::Footprint;
using plan::Region;

constexpr size_t buffer_bytes = 1024;

Footprint random_footprint(Random& random) {
  const auto small = [&](int64_t most) { return static_cast<uint64_t>(random.between(0, most)); };
  return {{Arena::scratch, 0, small(60), small(300)}, small(8), small(12)};
}

std::bitset<buffer_bytes> bytes_of(const Footprint& footprint) {
  std::bitset<buffer_bytes> bytes;
  for (uint64_t i = 0; i < footprint.region.size; ++i) {
    bytes[footprint.region.offset + i] = footprint.period == 0 || i % footprint.period < footprint.run;
  }
  return bytes;
}

TEST(Footprints, AgreeWithSetsOfBytes) {
  Random random(1);
  for (int round = 0; round < 20000; ++round) {
    const Footprint footprint = random_footprint(random);
    std::vector<Footprint> others;
    std::bitset<buffer_bytes> joined;
    for (int i = random.below(6); i > 0; --i) {
      others.push_back(random_footprint(random));
      joined |= bytes_of(others.back());
      ASSERT_EQ(share_a_byte(footprint, others.back()), (bytes_of(footprint) & bytes_of(others.back())).any()) << round;
    }
    ASSERT_EQ(is_covered(footprint, others), (bytes_of(footprint) & ~joined).none()) << round;
  }
}

Region whole(Arena arena) { return {arena, 0, 0, buffer_bytes}; }

plan::Dispatch copying(const Footprint& from, const Footprint& to, bool barrier_before) {
  plan::Dispatch dispatch{std::make_shared<plan::Module>(), {whole(from.region.arena), whole(to.region.arena)}};
  dispatch.groups = {1, 1, 1};
  dispatch.barrier_before = barrier_before;
  dispatch.reads = {from};
  dispatch.writes = {to};
  return dispatch;
}

/// Two branches write the interleaved halves of a concatenation, which a third dispatch copies out.
plan::Plan two_branches() {
  plan::Plan plan;
  plan.buffers.fill({buffer_bytes});
  plan.outputs = {{whole(Arena::outputs), DType::u8, {buffer_bytes}}};
  plan.dispatches = {copying({whole(Arena::inputs)}, {whole(Arena::scratch), 16, 32}, false),
                     copying({whole(Arena::inputs)}, {{Arena::scratch, 0, 16, buffer_bytes - 16}, 16, 32}, false),
                     copying({whole(Arena::scratch)}, {whole(Arena::outputs)}, true)};
  return plan;
}

testing::AssertionResult names(const std::vector<std::string>& faults, const std::string& words) {
  for (const std::string& fault : faults) {
    if (fault.find(words) != std::string::npos) return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << testing::PrintToString(faults);
}

TEST(Hazards, InterleavedWritersNeedNoBarrier) { EXPECT_EQ(find_hazards(two_branches()), std::vector<std::string>()); }

TEST(Hazards, EachKindOfRaceIsFound) {
  plan::Plan plan = two_branches();
  plan.dispatches[2].barrier_before = false;
  EXPECT_TRUE(names(find_hazards(plan), "which dispatch 0 () writes with no barrier"));

  plan = two_branches();
  plan.dispatches[0].writes[0].run = 17;
  EXPECT_TRUE(names(find_hazards(plan), "dispatch 1 () writes bytes 16 to 1024"));

  plan = two_branches();
  plan.dispatches.push_back(plan.dispatches[0]);
  EXPECT_TRUE(names(find_hazards(plan), "which dispatch 2 () reads with no barrier"));
}

TEST(Hazards, UnwrittenBytesAreFound) {
  plan::Plan plan = two_branches();
  plan.dispatches[1].writes[0].run = 15;
  EXPECT_TRUE(names(find_hazards(plan), "not all of which has been written"));

  plan = two_branches();
  plan.dispatches[2].writes[0].region.size -= 1;
  EXPECT_TRUE(names(find_hazards(plan), "is not fully written"));
}

TEST(Hazards, StrayAccessesAreFound) {
  plan::Plan plan = two_branches();
  plan.dispatches[0].bindings[1].size -= 1;
  plan.dispatches[1].bindings[0].offset = 4;
  plan.dispatches.push_back(copying({whole(Arena::outputs)}, {whole(Arena::weights)}, true));
  for (const char* words :
       {"outside its bindings", "off the alignment", "outside that buffer", "read-only", "write-only"}) {
    EXPECT_TRUE(names(find_hazards(plan), words)) << words;
  }
}

TEST(Limits, EachExcessIsNamed) {
  plan::Plan plan = two_branches();
  Capabilities capabilities;
  EXPECT_EQ(find_exceeded_limits(plan, capabilities), std::vector<std::string>());

  capabilities.max_binding_bytes = capabilities.max_buffer_bytes = buffer_bytes - 1;
  capabilities.max_storage_buffers = 1;
  plan.dispatches[0].groups = {65536, 0, 1};
  // A header, "OpCapability Int64" and "OpExecutionMode %1 LocalSize 256 1 1".
  const std::vector<uint32_t> words{0x07230203, 0x10500, 0, 2, 0, 0x20011, 11, 0x60010, 1, 17, 256, 1, 1};
  plan.dispatches[1].module = std::make_shared<plan::Module>(plan::Module{.words = words, .shared_bytes = 16385});
  for (const char* fault : {"a buffer has 1024", "bytes in a binding", "2 bindings", "65536 groups", "empty grid",
                            "256 threads", "shared memory", "capability 11", "version"}) {
    EXPECT_TRUE(names(find_exceeded_limits(plan, capabilities), fault)) << fault;
  }
}

}  // namespace
}  // namespace pumice::test

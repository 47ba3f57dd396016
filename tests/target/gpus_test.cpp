#include "target/gpus.h"

#include <gtest/gtest.h>

#include "plan/program.h"
#include "plan/verify/hazards.h"
#include "support/makers.h"

namespace pumice::test {
namespace {

TEST(Families, AreToldByTheDriver) {
  EXPECT_EQ(family_of({.vendor_id = 0x5143}).name, "adreno");
  EXPECT_EQ(family_of({.vendor_id = 0x13b5}).name, "mali");
  EXPECT_EQ(family_of({.vendor_id = 0x10005, .driver = DriverId::honeykrisp}).name, "apple");
  EXPECT_EQ(family_of({.vendor_id = 0x10005, .is_software = true}).name, "software");
  EXPECT_EQ(family_of({.vendor_id = 0x1234}).name, "unknown");
}

TEST(Families, NoneIsMoreCautiousThanTheUnknown) {
  const GpuFamily unknown;
  for (const NamedGpu& gpu : named_gpus()) {
    EXPECT_GE(gpu.capabilities.family.registers, unknown.registers) << gpu.name;
    EXPECT_GE(gpu.capabilities.family.submission_flops, unknown.submission_flops) << gpu.name;
  }
}

TEST(Quirks, TakeAwayWhatADriverGetsWrong) {
  const Capabilities& rdna3 = capabilities_of("amd-navi31");
  Capabilities older = rdna3;
  older.mixed_integer_dot = false;
  EXPECT_TRUE(with_quirks(rdna3, {0x1002, DriverId::amd_proprietary}).matrix);
  EXPECT_FALSE(with_quirks(older, {0x1002, DriverId::amd_proprietary}).matrix);
  EXPECT_FALSE(with_quirks(rdna3, {0x1002, DriverId::moltenvk}).subgroup_arithmetic);
  EXPECT_FALSE(with_quirks(rdna3, {0x5143}).byte_matrix);
  EXPECT_EQ(with_quirks({}, {.vendor_id = 0x106b, .driver = DriverId::moltenvk, .subgroup_size = 32}).subgroup_size,
            32U);
}

TEST(Emulation, KeepsTheFamilyAndOnlyTheFeaturesThatAreThere) {
  const Capabilities emulated = emulate("mali-g610", capabilities_of(android_baseline));
  EXPECT_EQ(emulated.family.name, "mali");
  EXPECT_FALSE(emulated.half_arithmetic);
  EXPECT_EQ(emulated.max_storage_buffers, 4U);
  EXPECT_EQ(emulate("mali-g610", capabilities_of("nvidia-h100")).max_storage_buffers, 8U);
}

TEST(Targets, EachGetsSoundPlansWithinItsLimits) {
  uint64_t seed = 0;
  for (const NamedGpu& gpu : named_gpus()) {
    for (const auto make : {make_conv, make_quantized, make_attention}) {
      Case test(++seed);
      make(test);
      const plan::Plan plan = plan::Program(test.graph, gpu.capabilities, {.precision = {true}}).plan(test.symbols);
      EXPECT_EQ(find_hazards(plan), std::vector<std::string>{}) << gpu.name;
      EXPECT_EQ(find_exceeded_limits(plan, gpu.capabilities), std::vector<std::string>{}) << gpu.name;
    }
  }
}

}  // namespace
}  // namespace pumice::test

#include "engine/tuning/selection.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace pumice::test {
namespace {

plan::Offer offer(int rows, const std::string& structure = "1a2b3c4d") {
  return {fmt::format("matmul [{}, 24] [24, 72] fp32 #{}", rows, structure),
          {"matmul fp32", {rows, 72, 24}},
          {"default", "wide", "tall"}};
}

class Selection : public testing::Test {
 protected:
  std::string chosen(const plan::Offer& item, const engine::Spilled& spilled = {}) const {
    return item.variants.at(engine::select_variant(item, "", known_, spilled).variant);
  }

  void time(int rows, int64_t by_default, int64_t wide, int64_t tall) {
    const kernels::SizeClass size_class = offer(rows).size_class;
    known_.calibration.add({{size_class, "default", true, by_default},
                            {size_class, "wide", true, wide},
                            {size_class, "tall", true, tall}});
  }

  engine::Knowledge known_{"", {}};
};

TEST_F(Selection, TuningServesItsSizeClassAndAnExactSizeComesFirst) {
  known_.choices.use({{offer(100).problem, "wide"}, {offer(120).problem, "tall"}});
  for (const int rows : {65, 100, 128}) EXPECT_EQ(chosen(offer(rows)), "wide") << rows;
  EXPECT_EQ(chosen(offer(120)), "tall");
  for (const int rows : {64, 129}) EXPECT_EQ(chosen(offer(rows)), "default") << rows;
  EXPECT_EQ(chosen(offer(100, "00000000")), "default");
}

TEST_F(Selection, AVariantIsAvoidedForItsStructureAlone) {
  known_.choices.use({{offer(900).problem, "default"}});
  known_.choices.avoid(offer(5).problem, "default");
  for (const int rows : {5, 6, 900}) EXPECT_EQ(chosen(offer(rows)), "wide") << rows;
  EXPECT_EQ(chosen(offer(5, "00000000")), "default");
}

TEST_F(Selection, AVariantThatSpillsGivesWayToTheOneThatSpillsLeast) {
  EXPECT_EQ(chosen(offer(8), {{"default", 9}}), "wide");
  EXPECT_EQ(chosen(offer(8), {{"default", 9}, {"wide", 2}, {"tall", 30}}), "wide");
}

TEST_F(Selection, ACalibrationServesOtherStructuresAtNearbySizes) {
  time(100, 900, 500, 800);
  time(1600, 900, 1500, 600);
  EXPECT_EQ(chosen(offer(130, "00000000")), "wide");
  EXPECT_EQ(chosen(offer(2000)), "tall");
  EXPECT_EQ(chosen(offer(1'000'000)), "default");
}

TEST_F(Selection, NoiseDoesNotOverruleTheRules) {
  time(100, 900, 880, 890);
  EXPECT_EQ(chosen(offer(100)), "default");
}

TEST_F(Selection, RulesThatWereRightAtOtherSizesAreTrusted) {
  time(100, 500, 900, 800);
  plan::Offer nearby = offer(130);
  std::swap(nearby.variants[0], nearby.variants[1]);
  EXPECT_EQ(chosen(nearby), "wide");
}

TEST_F(Selection, TimingsOverruleSpillsAndTuningOverrulesACalibration) {
  time(100, 900, 500, 800);
  EXPECT_EQ(chosen(offer(100), {{"wide", 5}}), "wide");
  known_.choices.use({{offer(100).problem, "tall"}});
  EXPECT_EQ(chosen(offer(100)), "tall");
}

}  // namespace
}  // namespace pumice::test

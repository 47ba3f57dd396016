#include "engine/tuning/choices.h"

#include <gtest/gtest.h>

namespace pumice::test {
namespace {

std::string problem(int rows, const std::string& structure = "1a2b3c4d") {
  return fmt::format("matmul [{}, 24] [24, 72] fp32 #{}", rows, structure);
}

TEST(SavedChoices, TuningServesItsSizeClassAndAnExactSizeComesFirst) {
  const std::vector<std::string> variants{"default", "wide", "tall"};
  engine::SavedChoices saved("", {});
  saved.use({{problem(100), "wide"}, {problem(120), "tall"}});
  for (const int rows : {65, 100, 128}) EXPECT_EQ(saved.choose(problem(rows), variants), 1U) << rows;
  EXPECT_EQ(saved.choose(problem(120), variants), 2U);
  for (const int rows : {64, 129}) EXPECT_EQ(saved.choose(problem(rows), variants), 0U) << rows;
  EXPECT_EQ(saved.choose(problem(100, "00000000"), variants), 0U);
}

TEST(SavedChoices, AVariantIsAvoidedForItsStructureAlone) {
  const std::vector<std::string> variants{"default", "wide"};
  engine::SavedChoices saved("", {});
  saved.use({{problem(900), "default"}});
  saved.avoid(problem(5), "default");
  for (const int rows : {5, 6, 900}) EXPECT_EQ(saved.choose(problem(rows), variants), 1U) << rows;
  EXPECT_EQ(saved.choose(problem(5, "00000000"), variants), 0U);
}

}  // namespace
}  // namespace pumice::test

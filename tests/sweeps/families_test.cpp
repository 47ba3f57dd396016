// Every family of kernels on seeded random shapes, under every profile.
#include <gtest/gtest.h>

#include "support/harness.h"
#include "support/makers.h"

namespace pumice::test {
namespace {

struct DeviceCloser : testing::Environment {
  void TearDown() override { close_devices(); }
};
const testing::Environment* const closer = testing::AddGlobalTestEnvironment(new DeviceCloser);

void skip_outside_ci(const std::string& missing) {
  if (is_ci()) FAIL() << "CI must have " << missing;
  GTEST_SKIP() << "missing: " << missing;
}

TEST(Sweeps, HaveTheirTools) {
  if (!missing_tools().empty()) skip_outside_ci(missing_tools());
}

struct Family {
  const char* name;
  void (*make)(Case&);
  Profile profile;
  int count;
};

void PrintTo(const Family& family, std::ostream* out) { *out << family.name << "_" << name_of(family.profile); }

std::vector<Family> families() {
  std::vector<Family> all;
  const auto add = [&](const char* name, void (*make)(Case&), int count, bool has_tiers = false) {
    for (const Profile profile : {Profile::native, Profile::android, Profile::cramped})
      all.push_back({name, make, profile, count});
    if (!has_tiers) return;
    for (const Profile profile : {Profile::matrix, Profile::subgroup}) all.push_back({name, make, profile, count});
    for (const Profile profile : {Profile::adreno, Profile::mali, Profile::radeon})
      all.push_back({name, make, profile, (count + 1) / 2});
  };
  add("matmul", make_matmul, 10, true);
  add("conv", make_conv, 10, true);
  add("transposed_conv", make_transposed_conv, 4, true);
  add("attention", make_attention, 4, true);
  add("quantized", make_quantized, 10, true);
  add("normed_products", make_normed_products, 6, true);
  add("decoding", make_decoding, 5);
  add("depthwise", make_depthwise, 6);
  add("pool", make_pool, 6);
  add("reduce", make_reduce, 12);
  add("softmax", make_softmax, 8);
  add("norm", make_norm, 8);
  add("views", make_views, 15);
  add("concat", make_concat, 8);
  add("branches", make_branches, 3);
  add("gather", make_gather, 10);
  add("scan", make_scan, 8);
  add("sort", make_sort, 6);
  add("scatter", make_scatter, 6);
  add("suppress", make_nms, 3);
  add("fft", make_fft, 4);
  add("recurrence", make_recurrence, 5);
  add("random_graph", make_random_graph, 15);
  return all;
}

class Sweep : public testing::TestWithParam<Family> {};

TEST_P(Sweep, MatchesTheReference) {
  const Family& family = GetParam();
  if (!capabilities_for(family.profile)) return skip_outside_ci("the " + name_of(family.profile) + " tier");
  const std::string faults = sweep(family.make, family.profile, family.count);
  EXPECT_TRUE(faults.empty()) << faults;
}

INSTANTIATE_TEST_SUITE_P(, Sweep, testing::ValuesIn(families()), testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::test

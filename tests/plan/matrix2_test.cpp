// The kernels on VK_NV_cooperative_matrix2. No software driver runs them, so their modules are validated under a saved
// profile everywhere, and run where the device has the tier.
#include <gtest/gtest.h>

#include <cmath>

#include "plan/verify/hazards.h"
#include "support/harness.h"
#include "support/rig.h"
#include "target/gpus.h"

namespace pumice::test {
namespace {

const Capabilities& h100() { return capabilities_of("nvidia-h100"); }

void make_plain_matmul(Case& test) {
  const Expr rows = test.size(std::max<int64_t>(3, test.awkward(520)));
  const int64_t columns = 8 * test.awkward(40);
  const int64_t depth = 32 * test.awkward(33);
  const int64_t batch = test.random.pick({1, 1, 3});
  const Value a = test.input(DType::f16, {batch, rows, depth});
  const Value b = test.random.one_in(2) ? test.input(DType::f16, {batch, depth, columns})
                                        : constant(test.graph, test.elements(DType::f16, {depth, columns}));
  add_output(matmul(a, b) + test.input(DType::f16, {columns}));
}

void make_unmasked_attention(Case& test) {
  const int64_t head = test.random.pick({16, 40, 64, 128, 160});
  const Expr keys = test.size(test.awkward(520));
  const Value q = test.input(DType::f16, {2, test.size(test.awkward(260)), head});
  const Value k = test.input(DType::f16, {2, keys, head});
  const Value v = test.input(DType::f16, {2, keys, head});
  add_output(attention(q, k, v, std::nullopt, {1 / std::sqrt(head), test.random.one_in(2)}));
}

void for_each_case(const std::function<void(const Case&, const Setting&)>& check) {
  for (uint64_t seed = 1; seed <= 48; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    test.is_dynamic = seed % 3 == 0;
    (seed % 2 == 0 ? make_plain_matmul : make_unmasked_attention)(test);
    check(test, {.variant_seed = seed, .preferred = "coopmat2"});
  }
}

TEST(Matrix2, ModulesAreValidForAnH100) {
  // Debian 12's is older than the extension.
  const bool is_recent = std::system("spirv-val --version 2>&1 | grep -qE 'Tools v?20(2[5-9]|[3-9])'") == 0;
  if (!is_recent && !is_ci()) GTEST_SKIP() << "missing: spirv-val of 2025 or later";
  for_each_case([](const Case& test, const Setting& setting) {
    plan::Program program(test.graph, h100(), {});
    const plan::Plan plan = program.plan(test.symbols, chooser_for(setting));
    ASSERT_EQ(plan.dispatches.size(), 1U);
    EXPECT_TRUE(plan.dispatches[0].variant.starts_with("coopmat2")) << plan.dispatches[0].problem;
    EXPECT_TRUE(is_valid(*plan.dispatches[0].module, h100())) << plan.dispatches[0].variant;
    EXPECT_EQ(plan::find_exceeded_limits(plan, h100()), std::vector<std::string>());
  });
}

TEST(Matrix2, CasesMatchTheReference) {
  if (!capabilities_for(Profile::native).value().matrix2) GTEST_SKIP() << "needs a GPU with VK_NV_cooperative_matrix2";
  for_each_case([](const Case& test, const Setting& setting) { EXPECT_EQ(faults_of(test, setting), ""); });
}

TEST(Matrix2, CasesMatchTheReferenceWithoutTheTier) {
  for_each_case([](const Case& test, const Setting& setting) {
    if (setting.variant_seed > 4) return;
    EXPECT_EQ(faults_of(test, {.profile = Profile::android, .variant_seed = setting.variant_seed}), "");
  });
}

}  // namespace
}  // namespace pumice::test

// The variants that each family is offered for a few chosen problems. The random sweeps meet
// each kind of variant by chance; these show that it is there, and right.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "graph/quantized.h"
#include "support/harness.h"

namespace pumice::test {
namespace {

std::set<std::string> variants_of(const Case& test, const Capabilities& capabilities, const plan::Options& options) {
  std::set<std::string> names;
  plan::Program(test.graph, capabilities, options).plan(test.symbols, [&](const plan::Offer& offer) {
    if (offer.problem.starts_with("matmul") || offer.problem.starts_with("attention"))
      names.insert(offer.variants.begin(), offer.variants.end());
    return size_t{0};
  });
  return names;
}

/// Runs the variants that contain `kind`, of which there must be some.
void expect_right(const Case& test, Profile profile, const std::string& kind) {
  size_t count = 0;
  for (const std::string& variant : variants_of(test, capabilities_for(profile).value(), {.precision = {true}})) {
    if (variant.find(kind) == std::string::npos) continue;
    ++count;
    EXPECT_EQ(faults_of(test, {.profile = profile, .half_precision = true, .preferred = variant}), "") << variant;
  }
  EXPECT_GT(count, 0U) << kind;
}

Value weight(Case& test, const Shape& shape) { return constant(test.graph, test.elements(DType::f32, shape)); }

Value quantized_weight(Case& test, int64_t columns, int64_t depth, int most, int64_t group) {
  std::vector<double> integers(columns * depth);
  for (double& value : integers) value = static_cast<double>(test.random.below(2 * most + 2)) - most - 1;
  const Value scales = over_blocks(weight(test, {columns, depth / group}), {columns, depth}, {1, group});
  const Value stored = constant(test.graph, tensor_from(integers, DType::i8).reshaped({columns, depth}));
  return transpose(dequantize(stored, {-most - 1, most}, scales), 0, 1);
}

TEST(Unstaged, ConvolvesInHalvesThroughTexels) {
  Case test(1);
  const Value x = materialize(test.input(DType::f32, {1, 16, 9, 7}), {0, 2, 3, 1});
  add_output(conv(x, weight(test, {20, 16, 3, 3}), {{1, 1}, {1, 1}, {1, 1}}, {9, 7}));
  expect_right(test, Profile::adreno, "texels");
  expect_right(test, Profile::mali, "fp16 unstaged");
}

TEST(Unstaged, MultipliesActivationsWithRaggedEdges) {
  Case test(2);
  add_output(matmul(test.input(DType::f32, {13, 77}), transpose(test.input(DType::f32, {19, 77}), 0, 1)));
  expect_right(test, Profile::mali, "unstaged");
}

TEST(Unstaged, ReadsWeightsOfFourBits) {
  Case test(3);
  add_output(matmul(test.input(DType::f32, {11, 96}), quantized_weight(test, 24, 96, 7, 32)));
  expect_right(test, Profile::adreno, "fp16 unstaged");
}

TEST(Unstaged, TakesDotProductsOfEitherSignedness) {
  Case test(4);
  const Value x = dequantize(materialize(test.integers(DType::i8, {11, 96}, -128, 127)), {-128, 127},
                             fill(test.graph, 1.0 / 4096, DType::f32));
  add_output(matmul(x, quantized_weight(test, 24, 96, 127, 96)));
  ASSERT_FALSE(capabilities_for(Profile::adreno).value().integer_dot);
  expect_right(test, Profile::adreno, "int8 unstaged");
  expect_right(test, Profile::mali, "int8 unstaged");
}

TEST(Unstaged, AttendsWithRaggedKeysAndAMask) {
  for (const int64_t head : {24, 64, 80}) {
    Case test(head);
    const Value keys = test.input(DType::f32, {2, 135, head});
    add_output(
        attention(test.input(DType::f32, {2, 19, head}), keys, keys, test.input(DType::f32, {2, 19, 135}), {0.125}));
    expect_right(test, head == 24 ? Profile::adreno : Profile::mali, "unstaged");
  }
}

TEST(Staged, SumsHalves) {
  Case test(5);
  add_output(matmul(test.input(DType::f32, {37, 200}), weight(test, {200, 40})));
  EXPECT_TRUE(variants_of(test, capabilities_for(Profile::radeon).value(), {.precision = {true}})
                  .begin()
                  ->starts_with("fp16 portable"));
  EXPECT_EQ(faults_of(test, {.profile = Profile::radeon, .half_precision = true, .preferred = "fp16 portable"}), "");
}

TEST(Decode, ReadsASharedKeyHeadOnce) {
  Case test(7);
  const Value cache = reshape(expand(test.input(DType::f32, {2, 1, 150, 32}), {2, 4, 150, 32}), {8, 150, 32});
  add_output(attention(test.input(DType::f32, {8, 1, 32}), cache, cache, std::nullopt, {0.125}));
  expect_right(test, Profile::native, "heads 4");
}

TEST(Fragments, LoadAStepAheadOrApplyTheNorm) {
  if (!capabilities_for(Profile::matrix)) GTEST_SKIP() << "needs cooperative matrices";
  Case test(8);
  const Value x = matmul(test.input(DType::f32, {37, 8}), weight(test, {8, 512}));
  add_output(matmul(norm(x, {1}, 1e-5), weight(test, {512, 48})) + matmul(x, weight(test, {512, 48})));
  const auto variants = variants_of(test, capabilities_for(Profile::matrix).value(), {.precision = {true}});
  for (const char* ending : {"ahead", "norm"}) {
    const auto variant =
        std::ranges::find_if(variants, [&](const std::string& name) { return name.ends_with(ending); });
    ASSERT_NE(variant, variants.end()) << ending;
    EXPECT_EQ(faults_of(test, {.profile = Profile::matrix, .half_precision = true, .preferred = *variant}), "")
        << *variant;
  }
}

TEST(HalfSums, AreNotOfferedAtFp32OrInAModuleThatIsKept) {
  Case test(6);
  test.graph.current_origin = "head";
  add_output(matmul(test.input(DType::f32, {37, 200}), weight(test, {200, 40})));
  const auto offers_halves = [&](const plan::Options& options) {
    return std::ranges::any_of(variants_of(test, capabilities_for(Profile::mali).value(), options),
                               [](const std::string& variant) { return variant.starts_with("fp16"); });
  };
  EXPECT_TRUE(offers_halves({.precision = {true}}));
  EXPECT_FALSE(offers_halves({}));
  EXPECT_FALSE(offers_halves({.precision = {true, {"head"}}}));
}

}  // namespace
}  // namespace pumice::test

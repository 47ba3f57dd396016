// Kernels whose tensors are many times what four bindings hold, and kernels too long for one dispatch.
#include <gtest/gtest.h>

#include "plan/verify/hazards.h"
#include "support/harness.h"

namespace pumice::test {
namespace {

void expect_right_in_slices(const Case& test) {
  for (const bool half_precision : {false, true}) {
    EXPECT_EQ(
        faults_of(test, {.profile = Profile::android, .half_precision = half_precision, .max_binding_bytes = 65536}),
        "");
  }
}

TEST(Slices, ServeElementwiseWork) {
  Case test(1);
  test.is_dynamic = true;
  const Shape shape{test.size(301), 997};
  add_output(test.input(DType::f32, shape) * test.input(DType::f32, shape) + test.input(DType::f32, {997}));
  expect_right_in_slices(test);
}

TEST(Slices, ServeConvolutionsIntoAConcat) {
  Case test(2);
  const Value x = permute(test.input(DType::f32, {2, 90, 61, 16}), {0, 3, 1, 2});
  const auto layer = [&](const Value& from, int64_t outputs, int64_t groups) {
    const Value weight = constant(test.graph, test.elements(DType::f32, {outputs, from.size(1) / groups, 3, 3}));
    return conv(from, weight, {{1, 1}, {1, 1}, {1, 1}, groups}, {90, 61});
  };
  const Value deep = layer(x, 16, 1);
  add_output(permute(layer(concat({layer(deep, 16, 16), layer(deep, 8, 1)}, 1), 16, 1), {0, 2, 3, 1}));
  expect_right_in_slices(test);
}

TEST(Slices, ServeRowsAndAttention) {
  Case test(3);
  const Value x = norm(test.input(DType::f32, {60, 70, 32}), {2}, 1e-5);
  add_output(softmax(attention(x, x, x, std::nullopt, {0.2}), 2));
  expect_right_in_slices(test);
}

TEST(Slices, KeepEachDispatchShort) {
  Graph graph;
  add_output(matmul(add_input(graph, "a", DType::f32, {4096, 2048}), add_input(graph, "b", DType::f32, {2048, 4096})));
  const plan::Plan plan = plan::Program(graph, {}, {}).plan({});
  double flops = 0;
  for (const plan::Dispatch& dispatch : plan.dispatches) {
    EXPECT_LT(dispatch.flops, 1e10);
    flops += dispatch.flops;
  }
  EXPECT_NEAR(flops, 2.0 * 4096 * 2048 * 4096, 1);
  EXPECT_EQ(plan::find_hazards(plan), std::vector<std::string>());
}

}  // namespace
}  // namespace pumice::test

// Chosen cases that random shapes do not reach: long rows, special values, empty tensors and past faults.
#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "plan/program.h"
#include "plan/verify/hazards.h"
#include "reference/reference.h"
#include "support/harness.h"

namespace pumice::test {
namespace {

void expect_right(const Case& test) {
  EXPECT_EQ(faults_of(test, {Profile::native}), "");
  EXPECT_EQ(faults_of(test, {Profile::android}), "");
}

TEST(LongRows, ScanAndSum) {
  Case test(1);
  const Value x = test.integers(DType::i32, {3'000'001}, -9, 9);
  add_output(scan(cast(x, DType::f32), Combine::sum, 0));
  add_output(scan(cast(x, DType::i64), Combine::sum, 0));
  add_output(reduce(cast(x, DType::f32), Combine::sum, {0}));
  test.tolerance = Tolerance{};
  expect_right(test);
}

TEST(LongRows, SortAndTopK) {
  Case test(1);
  add_output(arg_sort(test.integers(DType::i64, {150'001}, -(int64_t{1} << 40), int64_t{1} << 40), 0, false, 150'001));
  add_output(arg_sort(test.input(DType::f32, {2, 8400}), 1, true, 300));
  add_output(arg_sort(test.input(DType::f32, {50257}), 0, true, 1));
  expect_right(test);
}

TEST(LongRows, ScatterIntoFewSlots) {
  Case test(1);
  const Shape shape{1, 300'000, 2};
  const Value base = test.input(DType::i32, {1, 3, 2});
  const Value positions = expand(test.integers(DType::i64, {1, 300'000, 1}, -1, 3), shape);
  const Value updates = test.input(DType::i32, shape);
  add_output(scatter(base, positions, updates, Combine::sum));
  add_output(scatter(base, positions, updates, std::nullopt));
  expect_right(test);
}

TEST(SpecialValues, AreKeptAlongRows) {
  Case test(1);
  std::vector<double> values(size_t{40} * 37);
  for (double& value : values) {
    value = test.random.one_in(25) ? test.random.pick<double>({NAN, HUGE_VAL, -HUGE_VAL})
                                   : test.random.pick({-0.0, 0.0, 1.0, -2.0});
  }
  std::fill_n(values.begin(), 37, -HUGE_VAL);
  const Value x = test.input(tensor_from(values, DType::f32), {40, 37});
  for (const Combine combine : {Combine::sum, Combine::min, Combine::max}) {
    add_output(reduce(x, combine, {1}), "reduce");
    add_output(scan(x, combine, 1), "scan");
    if (combine != Combine::sum) add_output(arg_reduce(x, combine, {1}), "arg_reduce");
  }
  add_output(arg_sort(x, 1, false, 37), "ascending");
  add_output(arg_sort(x, 1, true, 37), "descending");
  add_output(softmax(x, 1), "softmax");
  add_output(softmax(x, 1, true), "log_softmax");
  add_output(norm(x, {1}, 1e-5), "norm");
  expect_right(test);
}

void add_work_on_nothing(Case& test, const Expr& zero) {
  const Value none = test.input(DType::f32, {3, zero});
  const Value some = test.input(DType::f32, {3, 4});
  add_output(none + none, "add");
  add_output(reduce(none, Combine::sum, {1}), "sum");
  add_output(reduce(none, Combine::product, {1}), "product");
  add_output(matmul(none, transpose(none, 0, 1)), "matmul");
  add_output(concat({none, some, none}, 1), "concat");
  add_output(pad(none, {0, 1}, {0, 1}, 2.0), "pad");
  add_output(scan(none, Combine::sum, 1), "scan");
  add_output(arg_sort(none, 1, false, zero), "sort");
  add_output(arg_sort(some, 1, false, min(zero, 4)), "top-k");
  add_output(softmax(none, 1), "softmax");
  add_output(attention(transpose(some, 0, 1), transpose(none, 0, 1), transpose(none, 0, 1), {}, {1}), "attention");
  const Value positions = test.input(DType::i64, {3, zero, 1});
  add_output(scatter(unsqueeze(some, 2), positions, unsqueeze(none, 2), Combine::sum), "scatter");
  add_output(add_node(test.graph, op::Nms{0.5}, {test.input(DType::f32, {zero, 4})}, DType::boolean, {zero}),
             "suppress");
}

TEST(EmptyTensors, OfStaticSize) {
  Case test(1);
  add_work_on_nothing(test, 0);
  expect_right(test);
}

TEST(EmptyTensors, OfSymbolicSize) {
  Case test(1);
  test.symbols = {0};
  add_work_on_nothing(test, test.graph.add_symbol({"s0", {0, 100}, 20}));
  expect_right(test);
}

TEST(Tolerance, IsRelativeToSmallOutputs) {
  Case test(1);
  add_output(softmax(test.input(DType::bf16, {1, 5000}), 1));
  const Tensor right = reference::evaluate(test.graph, test.graph.roots(), {test.inputs})[0];
  const Tensor zeros = tensor_from(std::vector<double>(5000), DType::bf16).reshaped({1, 5000});
  EXPECT_EQ(differences(test, {}, {right}), "");
  EXPECT_NE(differences(test, {}, {zeros}), "");
}

TEST(Tolerance, NoticesOperandsRoundedToHalves) {
  Case test(1);
  test.is_fp32 = true;
  test.draw_finely();
  const Value a = test.input(DType::f32, {20, 300});
  const Value b = test.input(DType::f32, {300, 20});
  add_output(matmul(a, b));
  Graph rounding = test.graph;
  const NodeId product = matmul(cast(cast({&rounding, a.id}, DType::f16), DType::f32), {&rounding, b.id}).id;
  EXPECT_NE(differences(test, {}, reference::evaluate(rounding, {&product, 1}, {test.inputs})), "");
}

TEST(Attention, WeighsTheLowestFloatAndNotMinusInfinity) {
  // Queries see only finite masks, only hidden keys, both, and a visible key after many hidden blocks.
  constexpr int64_t keys = 300;
  std::vector<double> mask(4 * keys, -HUGE_VAL);
  std::fill_n(mask.begin(), keys, -FLT_MAX);
  std::fill_n(mask.begin() + 2 * keys + 100, 7, -FLT_MAX);
  mask.back() = 0;
  Case test(1);
  const Value all = test.input(tensor_from(mask, DType::f32), {4, keys});
  const Value q = test.input(DType::f32, {4, 16});
  const Value k = test.input(DType::f32, {keys, 16});
  add_output(attention(q, k, k, all, {0.25}), "tiled");
  add_output(attention(unsqueeze(q, 1), k, k, unsqueeze(all, 1), {0.25}), "decoding");
  expect_right(test);
  EXPECT_EQ(faults_of(test, {Profile::mali}), "");
  EXPECT_EQ(faults_of(test, {.preferred = "decode team 2 of 128 split 2", .compute_units = 132}), "");
}

TEST(FourBindings, ServeWeightsOfAnySize) {
  Case test(1);
  const Value table = constant(test.graph, test.elements(DType::f32, {3001, 36}));
  const Expr length = test.graph.add_symbol({"s0", {1, 64}, 8});
  test.symbols = {6};
  const Shape shape{1, length, 36};
  const Value tokens = test.integers(DType::i64, {1, length, 1}, 0, 3000);
  const Value embedded = gather(table, shape, {std::nullopt, axes_of(shape)[2]}, {tokens});
  const Value logits =
      matmul(embedded, transpose(table, 0, 1)) + constant(test.graph, test.elements(DType::f32, {3001}));
  add_output(embedded);
  add_output(reduce(logits, Combine::max, {1}));
  add_output(matmul(table, test.input(DType::f32, {36, 3})));
  for (const bool half_precision : {false, true}) {
    EXPECT_EQ(faults_of(test, {Profile::android, half_precision, 0, 65536}), "");
  }
}

TEST(FourBindings, ServeAKernelThatMeetsEveryArena) {
  Case test(1);
  const Value x = test.input(DType::f32, {8, 8});
  const Value state = test.state(DType::f32, x.shape());
  const Value rows = softmax(x, 1);
  add_output(rows * constant(test.graph, test.elements(DType::f32, x.shape())) + state + x);
  add_output(reduce(rows, Combine::max, {0}));
  expect_right(test);
}

TEST(States, MayTradePlacesAndBeOutputs) {
  Case test(1);
  const Value a = test.state(DType::f32, {7, 7});
  const Value b = test.state(DType::f32, {7, 7});
  const Value cache = test.state(DType::f16, {2, 9, 5});
  const Value positions = expand(test.integers(DType::i64, {1, 3, 1}, 0, 8), {2, 3, 5});
  const Value written = scatter(cache, positions, test.input(DType::f16, {2, 3, 5}), Combine::sum);
  test.graph.states[0].updated = b.id;
  test.graph.states[1].updated = transpose(a, 0, 1).id;
  test.graph.states[2].updated = written.id;
  for (const Value& output : {a, b, cache, written}) add_output(output);
  expect_right(test);
}

TEST(Hazards, EveryBarrierOfARealPlanIsNeeded) {
  Case test(1);
  const Value x = test.input(DType::f32, {64, 64});
  const Value branches = concat({softmax(x, 1), matmul(x, test.input(DType::f32, {64, 32}))}, 1);
  add_output(arg_sort(scan(norm(branches, {1}, 1e-5), Combine::sum, 0), 1, false, 8));
  plan::Program program(test.graph, {}, {});
  const plan::Plan sound = program.plan({});
  EXPECT_EQ(find_hazards(sound), std::vector<std::string>());
  int barriers = 0;
  for (size_t i = 1; i < sound.dispatches.size(); ++i) {
    if (!sound.dispatches[i].barrier_before) continue;
    ++barriers;
    plan::Plan racy = sound;
    racy.dispatches[i].barrier_before = false;
    EXPECT_FALSE(find_hazards(racy).empty()) << "before dispatch " << i;
  }
  EXPECT_GE(barriers, 3);
}

}  // namespace
}  // namespace pumice::test

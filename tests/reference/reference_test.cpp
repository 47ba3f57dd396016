// The reference's own machinery. Its meaning is checked against PyTorch by the conformance tests.
#include "reference/reference.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/half.h"
#include "graph/build.h"
#include "support/random.h"

namespace pumice::test {
namespace {

template <class T>
Tensor tensor_of(DType dtype, std::vector<int64_t> shape, const std::vector<T>& values) {
  Tensor tensor(dtype, std::move(shape));
  std::ranges::copy(values, tensor.elements<T>().begin());
  return tensor;
}

Value floats(Graph& graph, std::vector<int64_t> shape, const std::vector<float>& values) {
  return constant(graph, tensor_of(DType::f32, std::move(shape), values));
}

Value counting(Graph& graph, std::vector<int64_t> shape) {
  Tensor tensor(DType::i32, std::move(shape));
  std::iota(tensor.elements<int32_t>().begin(), tensor.elements<int32_t>().end(), 0);
  return constant(graph, tensor);
}

Tensor evaluated(const Value& x) { return reference::evaluate(*x.graph, std::vector{x.id})[0]; }

std::vector<double> numbers(const Value& x) {
  const Tensor tensor = reference::convert(evaluated(x), DType::f64);
  return {tensor.elements<double>().begin(), tensor.elements<double>().end()};
}

/// Each finite value converts back to itself, and the midpoint to the next goes to the even one of the two.
void check_rounding(DType dtype, uint16_t infinity, float (*widen)(uint16_t), uint16_t (*narrow)(float)) {
  std::vector<float> values;
  std::vector<uint16_t> expected;
  for (uint16_t bits = 0; bits < infinity; ++bits) {
    const uint16_t next = bits + 1;
    const float step = next == infinity ? widen(bits) - widen(bits - 1) : widen(next) - widen(bits);
    const float middle = widen(bits) + step / 2;
    values.insert(values.end(), {-widen(bits), std::nextafter(middle, 0.0F), middle, std::nextafter(middle, INFINITY)});
    expected.insert(expected.end(), {static_cast<uint16_t>(bits | 0x8000U), bits, bits % 2 == 0 ? bits : next, next});
  }
  const Tensor narrowed = reference::convert(tensor_of(DType::f32, {std::ssize(values)}, values), dtype);
  const Tensor widened = reference::convert(narrowed, DType::f32);
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(narrow(values[i]), expected[i]) << values[i];
    ASSERT_EQ(narrowed.elements<uint16_t>()[i], expected[i]) << values[i];
    ASSERT_EQ(widened.elements<float>()[i], widen(expected[i]));
  }
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
  EXPECT_EQ(narrow(INFINITY), infinity);
}

TEST(Half, Float16RoundsToNearestEven) { check_rounding(DType::f16, 0x7c00, f16_to_float, float_to_f16); }
TEST(Half, BFloat16RoundsToNearestEven) { check_rounding(DType::bf16, 0x7f80, bf16_to_float, float_to_bf16); }

Value random_view(const Value& x, Random& random) {
  const int axis = random.below(x.rank());
  const int64_t size = x.size(axis).value();
  Shape amounts(x.rank(), 0);
  amounts[axis] = random.between(1, 3);
  switch (random.below(4)) {
    case 0:
      return permute(x, random.permutation(x.rank()));
    case 1:
      return slice(x, axis, size - 1, (size + 1) / 2, -2);
    case 2:
      return pad(x, amounts, amounts, int64_t{-1});
    default:
      return reshape(x, pick(x.shape(), random.permutation(x.rank())));
  }
}

TEST(Reference, ViewsAgreeWithTheirMapsAtEachElement) {
  Random random(1);
  for (int round = 0; round < 150; ++round) {
    Graph graph;
    const Value source = counting(graph, {random.between(1, 9), random.between(1, 50), random.between(1, 90)});
    Value x = source;
    for (int i = random.below(4); i >= 0; --i) x = random_view(x, random);
    const op::View* map = x.node().as<op::View>();
    if (map == nullptr || x.operand(0).id != source.id) continue;
    const Tensor actual = evaluated(x);
    const std::vector<int64_t>& shape = actual.shape();
    const Expr position = flatten(map->index, source.shape());
    for (int64_t i = 0; i < actual.element_count(); ++i) {
      const std::vector<int64_t> index{i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
      const bool inside =
          std::ranges::all_of(map->conditions, [&](const Expr& e) { return e.evaluate({}, index) >= 0; });
      ASSERT_EQ(actual.elements<int32_t>()[i], inside ? position.evaluate({}, index) : -1) << to_string(graph);
    }
  }
}

TEST(Reference, AReshapeSharesMemory) {
  Graph graph;
  const Value x = counting(graph, {6, 5, 4});
  EXPECT_EQ(evaluated(reshape(x, {8, 15})).data(), x.node().as<op::Constant>()->tensor.data());
}

TEST(Reference, ASizeMayDependOnData) {
  Graph graph;
  const Value x = counting(graph, {10});
  const Value count = reduce(slice(x, 0, 0, 3), Combine::sum, {0});
  const Expr size = graph.add_symbol({"u0", {0, 10}, 1, count.id});
  EXPECT_EQ(numbers(slice(x, 0, 0, size)), (std::vector<double>{0, 1, 2}));
}

TEST(Reference, ContractionsGiveKnownAnswers) {
  Graph graph;
  const Value x = floats(graph, {1, 2, 3}, {1, 2, 3, 4, 5, 6});
  const Value weight = floats(graph, {2, 1, 2}, {1, 10, 100, 1000});
  EXPECT_EQ(numbers(matmul(x, transpose(x, 1, 2))), (std::vector<double>{14, 32, 32, 77}));
  EXPECT_EQ(numbers(conv(x, weight, {{2}, {1}, {1}, 2}, {2})), (std::vector<double>{10, 32, 4000, 6500}));
  EXPECT_EQ(numbers(conv(x, weight, {{2}, {1}, {1}, 1, true}, {4})), (std::vector<double>{4010, 502, 5020, 603}));
  const Value zeros = fill(graph, 0.0, DType::f32, {1, 2, 1});
  EXPECT_EQ(numbers(attention(zeros, zeros, x, {}, {1, true})), (std::vector<double>{1, 2, 3, 2.5, 3.5, 4.5}));
  const Value hidden = fill(graph, -HUGE_VAL, DType::f32, {2, 2});
  EXPECT_EQ(numbers(attention(zeros, zeros, x, hidden, {1})), std::vector<double>(6));
}

TEST(Reference, OrdersPutNaNLastAndKeepTies) {
  Graph graph;
  const Value x = floats(graph, {5}, {2, NAN, -0.0F, 2, 0});
  EXPECT_EQ(numbers(arg_sort(x, 0, false, 5)), (std::vector<double>{2, 4, 0, 3, 1}));
  EXPECT_EQ(numbers(arg_sort(x, 0, true, 4)), (std::vector<double>{1, 0, 3, 2}));
  EXPECT_EQ(numbers(arg_reduce(x, Combine::min, {0})), std::vector<double>{1});
}

}  // namespace
}  // namespace pumice::test

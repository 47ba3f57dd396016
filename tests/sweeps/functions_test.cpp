// Every function on every dtype, at the values where implementations go wrong and at random ones.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "support/harness.h"

namespace pumice::test {
namespace {

constexpr int random_count = 4000;
/// Devices may take subnormal numbers for zero.
constexpr double least_normal = std::numeric_limits<float>::min();

std::vector<double> float_edges() {
  std::vector<double> edges{NAN};
  for (const double x :
       {0.0,       1e-30,   1e-10,      6e-8,         6.1e-5, 1e-3, 0.1,   0.29,  0.41,    0.4999999, 0.5,    0.75,
        0.9999999, 1.0,     1.0000001,  1.5,          M_PI_2, 2.0,  2.5,   3.0,   M_PI,    4.0,       7.0,    9.0,
        10.5,      20.0,    49.0,       80.0,         88.5,   89.3, 105.0, 127.0, 147.0,   255.5,     4097.0, 30000.0,
        65504.0,   65520.0, 16777215.0, 2147483648.0, 1e15,   1e19, 1e30,  3e38,  HUGE_VAL}) {
    edges.insert(edges.end(), {x, -x});
  }
  return edges;
}

std::vector<int64_t> integer_edges() {
  std::vector<int64_t> edges{0, 3, -3, 5, -7, 10, 49, -147, INT64_MAX, INT64_MIN, (int64_t{1} << 40) + (1 << 16) + 1};
  for (const int power : {1, 3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 33, 62}) {
    for (const int64_t step : {-1, 0, 1})
      edges.insert(edges.end(), {(int64_t{1} << power) + step, -(int64_t{1} << power) - step});
  }
  return edges;
}

/// Between operands 0 and 1, every pair of edges; then random numbers of all sizes.
template <class Number>
std::vector<Number> samples(const std::vector<Number>& edges, int operand, const std::function<Number()>& draw) {
  std::vector<Number> values;
  for (const Number first : edges) {
    for (const Number second : edges) values.push_back(operand == 0 ? first : second);
  }
  for (int i = 0; i < random_count; ++i) values.push_back(draw());
  return values;
}

Value operand(Case& test, DType dtype, int position) {
  Random& random = test.random;
  if (is_float(dtype)) {
    const auto draw = [&] {
      const double x = random.real();
      return std::ldexp(x, random.one_in(4) ? random.below(140) - 40 : random.below(7));
    };
    return test.input(tensor_from(samples<double>(float_edges(), position, draw), dtype));
  }
  const auto draw = [&] {
    const auto x = static_cast<int64_t>(random.bits());
    return x >> random.below(64);
  };
  return test.input(tensor_from(samples<int64_t>(integer_edges(), position, draw), dtype));
}

bool is_defined(Function function, DType dtype) {
  if (function >= Function::floor && function <= Function::sigmoid) return is_float(dtype);
  if (function == Function::atan2 || function == Function::copysign) return is_float(dtype);
  if (function == Function::bit_not || (function >= Function::bit_and && function <= Function::bit_xor))
    return !is_float(dtype);
  if (function == Function::shift_left || function == Function::shift_right)
    return !is_float(dtype) && dtype != DType::boolean;
  const bool is_logical = function == Function::add || function == Function::mul || function == Function::min ||
                          function == Function::max || function >= Function::equal;
  return dtype != DType::boolean || is_logical;
}

/// Within PyTorch's own relative tolerance for float32, with no absolute one; a step of the type for the narrow floats.
Tolerance tolerance_of(Function function, DType dtype) {
  const bool is_exact = function <= Function::round || (function >= Function::add && function <= Function::mul) ||
                        function == Function::fmod || function == Function::remainder || function == Function::min ||
                        function == Function::max || function >= Function::copysign;
  if (is_exact) return {0, least_normal};
  if (dtype == DType::f16) return {0x1p-10, 0x1p-24};
  if (dtype == DType::bf16) return {0x1p-7, least_normal};
  // The sigmoid is kept short, and loses a few bits where it is next to nothing.
  return {1.3e-6, function == Function::sigmoid ? 1e-9 : least_normal};
}

/// The profiles differ only in how narrow types are stored, so the cases take them in turn.
Profile profile_for(int turn) { return turn % 2 == 0 ? Profile::native : Profile::android; }

class EachFunction : public testing::TestWithParam<int> {};

TEST_P(EachFunction, MatchesTheReferenceOnEveryDType) {
  const auto function = static_cast<Function>(GetParam());
  int turn = GetParam();
  for (const DType dtype : all_dtypes()) {
    if (!is_defined(function, dtype)) continue;
    Case test(GetParam());
    std::vector<Value> operands{operand(test, dtype, 0)};
    if (operand_count(function) > 1) operands.push_back(operand(test, dtype, 1));
    if (function == Function::select)
      operands.insert(operands.begin(), test.input(DType::boolean, operands[0].shape()));
    add_output(apply(function, operands));
    test.tolerance = tolerance_of(function, dtype);
    EXPECT_EQ(faults_of(test, {profile_for(turn++)}), "") << name_of(dtype);
  }
}

INSTANTIATE_TEST_SUITE_P(, EachFunction,
                         testing::Range(static_cast<int>(Function::neg), static_cast<int>(Function::select) + 1),
                         [](const auto& info) { return std::string(name_of(static_cast<Function>(info.param))); });

TEST(Casts, MatchTheReferenceForEveryPair) {
  int turn = 0;
  for (const DType from : all_dtypes()) {
    Case test(1);
    const Value x = operand(test, from, 0);
    for (const DType to : all_dtypes()) {
      add_output(cast(x, to), std::string(name_of(to)));
      if (size_of(from) == size_of(to) && !is_float(from) && to != DType::boolean) add_output(bitcast(x, to), "bits");
    }
    test.tolerance = Tolerance{0, least_normal};
    EXPECT_EQ(faults_of(test, {profile_for(turn++)}), "") << name_of(from);
  }
}

TEST(Functions, WholeAnswersAreExact) {
  Case test(1);
  const Value a = cast(test.integers(DType::i32, {5000}, -900, 900), DType::f32);
  const Value b = cast(test.integers(DType::i32, {5000}, 1, 900), DType::f32);
  const Value base = cast(test.integers(DType::i32, {5000}, -15, 15), DType::f32);
  const Value exponent = cast(test.integers(DType::i32, {5000}, 0, 5), DType::f32);
  add_output(a * b / b, "div");
  add_output(a * fill_like(a, 49.0) / fill_like(a, 49.0), "div by a constant");
  add_output(apply(Function::floor_div, {a, b}), "floor_div");
  add_output(apply(Function::sqrt, {a * a}), "sqrt");
  add_output(apply(Function::pow, {base, exponent}), "pow");
  test.tolerance = Tolerance{};
  EXPECT_EQ(faults_of(test), "");
}

}  // namespace
}  // namespace pumice::test

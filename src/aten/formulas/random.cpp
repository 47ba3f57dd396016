#include "aten/formulas/random.h"

#include <cmath>
#include <numbers>

#include "aten/formulas/positions.h"
#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

/// The low `digits` of `bits` as a float32 in [0, 1).
Value fraction(const Value& bits, int digits) {
  const Value word = cast(bits, DType::i32);
  return cast(word & fill_like(word, (int64_t{1} << digits) - 1), DType::f32) * std::ldexp(1, -digits);
}

/// In (0, 1), from the high word. It is finest near 0, where a logarithm needs that.
Value open_fraction(const Value& bits) {
  const Value word = cast(binary(Function::shift_right, bits, number_like(bits, 32)), DType::u32);
  return at_most((cast(word, DType::f32) + 0.5) * 0x1p-32, 1 - 0x1p-24);
}

}  // namespace

Value random_bits(GraphState& state, const Shape& shape) {
  const Value key = state.random_key();
  const Value position = index_value(state.graph, flatten(axes_of(shape), shape), DType::i64, shape);
  return binary(Function::threefry, key, position + fill_like(key, state.new_random_stream() << 32U));
}

Value random_uniform(GraphState& state, const Shape& shape, DType dtype) {
  const int digits = dtype == DType::f32 ? 24 : (dtype == DType::f16 ? 11 : 8);
  return cast(fraction(random_bits(state, shape), digits), dtype);
}

Value random_below(GraphState& state, const Shape& shape, const Value& limit) {
  const Value bits = random_bits(state, shape);
  return binary(Function::fmod, bits & fill_like(bits, INT64_MAX), limit);
}

/// By the Box-Muller transform.
Value random_normal(GraphState& state, const Shape& shape) {
  const Value bits = random_bits(state, shape);
  return sqrt(log(open_fraction(bits)) * -2) * unary(Function::cos, fraction(bits, 24) * (2 * std::numbers::pi));
}

Value random_exponential(GraphState& state, const Shape& shape) {
  return -unary(Function::log1p, -open_fraction(random_bits(state, shape)));
}

/// By the rejection method of Marsaglia and Tsang (2000).
Value random_gamma(GraphState& state, const Value& concentration) {
  // Each is accepted 95 times in 100 at the least, so all fail less than once in 10^15.
  constexpr int64_t tries = 12;
  const int last = concentration.rank();
  const Shape shape = joined(concentration.shape(), {tries});
  const Value is_small = concentration < 1;
  const Value d = unsqueeze(select(is_small, concentration + 1, concentration) - 1.0 / 3, last);
  const Value x = random_normal(state, shape);
  const Value t = x / sqrt(d * 9);
  const Value cube_less_one = t * (t * (t + 3) + 3);
  const Value bound = x * x * 0.5 + d * (unary(Function::log1p, t) * 3 - cube_less_one);
  const Value is_accepted = (t > -1) & (-random_exponential(state, shape) < bound);
  const Value first = arg_reduce(cast(is_accepted, DType::i32), Combine::max, {last}, true);
  const Value sample = reshape(take_along(d * (cube_less_one + 1), last, first), concentration.shape());
  const Value shrinking = exp(-random_exponential(state, concentration.shape()) / concentration);
  return at_least(select(is_small, sample * shrinking, sample), std::numeric_limits<float>::min());
}

Value random_categories(GraphState& state, const Value& weights, const Expr& count, bool with_replacement) {
  const int last = weights.rank() - 1;
  if (count == 1 || !with_replacement) {
    // The first to arrive in a race of exponential times.
    const Value speeds = weights / random_exponential(state, weights.shape());
    return count == 1 ? arg_reduce(speeds, Combine::max, {last}, true) : arg_sort(speeds, last, true, count);
  }
  // Integers add up exactly, so a weight of 0 has no share at all.
  const Value shares = cast(weights / reduce_over(weights, Combine::max, {last}, true) * 0x1p32, DType::i64);
  const Value ends = scan(shares, Combine::sum, last);
  const Value points =
      random_below(state, with_size(weights.shape(), last, count), slice(ends, last, ends.size(last) - 1, 1));
  return cast(count_below(ends, points, true), DType::i64);
}

}  // namespace pumice::aten

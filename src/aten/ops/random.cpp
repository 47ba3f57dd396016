// Random ops. Their numbers have PyTorch's distributions, and are not PyTorch's numbers.
#include "aten/formulas/random.h"

#include <cmath>
#include <numbers>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

/// The result's shape and dtype, from the arguments or from the tensor that it is like.
struct Wanted {
  explicit Wanted(Call& call, DType otherwise = DType::f32)
      : shape(call.takes("size") ? call.sizes("size") : call.input().shape()),
        dtype(call.takes("size") ? call.requested_dtype(otherwise) : call.dtype("dtype", call.input().dtype())) {}

  Shape shape;
  DType dtype;
};

Value parameter(Call& call, Call::Name name) { return call.operand(name, DType::f32); }

Item uniform(Call& call) {
  const Wanted wanted(call);
  const DType part_dtype = is_complex(wanted.dtype) ? DType::f32 : wanted.dtype;
  const auto draw = [&] {
    if (!call.takes("from")) return random_uniform(call.graph_state, wanted.shape, part_dtype);
    const Value from = parameter(call, "from"), to = parameter(call, "to");
    const Value x = cast(from + random_uniform(call.graph_state, wanted.shape) * (to - from), part_dtype);
    // Rounding may reach the end, which the range leaves out.
    return select(x < cast(to, part_dtype), x, cast(from, part_dtype));
  };
  const Value first = draw();
  return is_complex(wanted.dtype) ? complex(first, draw()) : first;
}

Value standard_normal(Call& call, const Shape& shape, DType dtype) {
  const Value first = random_normal(call.graph_state, shape);
  return is_complex(dtype) ? complex(first, random_normal(call.graph_state, shape)) * std::sqrt(0.5) : first;
}

Item normal(Call& call) {
  if (call.takes("size") || call.takes("self")) {
    const Wanted wanted(call);
    const Value x = standard_normal(call, wanted.shape, wanted.dtype);
    if (!call.takes("mean")) return cast(x, wanted.dtype);
    return cast(x * call.operand("std", x.dtype()) + call.operand("mean", x.dtype()), wanted.dtype);
  }
  const DType dtype = call.promoted({"mean", "std"});
  const Value mean = call.operand("mean", widened(dtype)), deviation = parameter(call, "std");
  call.graph_state.check(deviation >= 0, "normal: a standard deviation is negative");
  const Value x = standard_normal(call, broadcast_shapes(mean.shape(), deviation.shape()), dtype);
  return cast(x * cast(deviation, x.dtype()) + mean, dtype);
}

/// The greatest whole number up to which the dtype holds them all.
int64_t greatest_whole(DType dtype) {
  if (!is_float(dtype)) return std::get<int64_t>(highest(dtype));
  return int64_t{1} << (dtype == DType::f32 ? 24 : (dtype == DType::f16 ? 11 : 8));
}

Item whole_number(Call& call) {
  const Wanted wanted(call, DType::i64);
  const Call::Name first = call.takes("from") ? "from" : "low", end = call.takes("to") ? "to" : "high";
  const Value low = call.has(first) ? call.operand(first, DType::i64) : fill(call.graph, int64_t{0}, DType::i64);
  const Value high = call.has(end)
                         ? call.operand(end, DType::i64)
                         : fill_like(low, greatest_whole(wanted.dtype)) + (wanted.dtype == DType::i64 ? 0 : 1);
  call.graph_state.check(low < high, call.op() + ": the range is empty");
  const Value span = high - low;
  const Value bits = random_bits(call.graph_state, wanted.shape);
  // A span of 2^63 or more has wrapped around.
  const Value is_inside = (low <= bits) & (bits < high);
  const Value wide = select(is_inside, bits, low + (bits & fill_like(bits, INT64_MAX)));
  return cast(select(span > 0, low + random_below(call.graph_state, wanted.shape, span), wide), wanted.dtype);
}

Item permutation(Call& call) {
  const Expr count = call.size("n");
  return cast(arg_sort(random_bits(call.graph_state, {count}), 0, false, count), call.dtype("dtype", DType::i64));
}

Item bernoulli(Call& call) {
  const Value chance = parameter(call, call.takes("p") ? "p" : "self");
  call.graph_state.check((chance >= 0) & (chance <= 1), "bernoulli: a probability is not between 0 and 1");
  return cast(random_uniform(call.graph_state, call.input().shape()) < chance, call.input().dtype());
}

Item multinomial(Call& call) {
  const Value weights = widen(call.input());
  const Expr count = call.size("num_samples");
  call.graph_state.check((weights >= 0) & (weights < infinity),
                         "multinomial: a probability is negative, infinite or NaN");
  call.graph_state.check(reduce_over(weights > 0, Combine::max, {weights.rank() - 1}),
                         "multinomial: all probabilities of a row are 0");
  if (!call.flag("replacement"))
    call.graph_state.require(is_less(count, weights.size(-1) + 1),
                             "multinomial: there are fewer categories than samples");
  return random_categories(call.graph_state, weights, count, call.flag("replacement"));
}

template <Value (*Draw)(Call&, const Shape&)>
Item like_input(Call& call) {
  return cast(Draw(call, call.input().shape()), call.input().dtype());
}

Value exponential(Call& call, const Shape& shape) {
  const Value x = random_exponential(call.graph_state, shape) / parameter(call, "lambd");
  // Gumbel noise takes its logarithm, so it must not round to 0.
  return call.input().dtype() == DType::f16 ? at_least(x, 0x1p-14) : x;
}

Value geometric(Call& call, const Shape& shape) {
  return unary(Function::ceil, random_exponential(call.graph_state, shape) / -std::log1p(-call.real("p")));
}

Value cauchy(Call& call, const Shape& shape) {
  const Value angle = (random_uniform(call.graph_state, shape) - (0.5 - 0x1p-25)) * std::numbers::pi;
  return parameter(call, "median") + parameter(call, "sigma") * unary(Function::tan, angle);
}

Value log_normal(Call& call, const Shape& shape) {
  return exp(random_normal(call.graph_state, shape) * parameter(call, "std") + parameter(call, "mean"));
}

Value gamma(Call& call, const Shape& /*shape*/) { return random_gamma(call.graph_state, widen(call.input())); }

Value dirichlet(Call& call, const Shape& shape) {
  const Value parts = gamma(call, shape);
  return at_most(at_least(parts / sum_over(parts, {parts.rank() - 1}, true), std::numeric_limits<float>::min()),
                 1 - 0x1p-24);
}

}  // namespace

Lowerings random_lowerings() {
  return {
      {"rand rand_like uniform", uniform},
      {"randn randn_like normal normal_functional", normal},
      {"randint randint_like random", whole_number},
      {"randperm", permutation},
      {"bernoulli", bernoulli},
      {"multinomial", multinomial},
      {"exponential", like_input<exponential>},
      {"geometric", like_input<geometric>},
      {"cauchy", like_input<cauchy>},
      {"log_normal", like_input<log_normal>},
      {"_standard_gamma", like_input<gamma>},
      {"_sample_dirichlet", like_input<dirichlet>},
  };
}

}  // namespace pumice::aten

// Reductions, scans and distances.
#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

/// The arguments that reductions share.
struct Reduction {
  explicit Reduction(Call& call) : axes(call.axes("dim", call.input().rank())), keeps(call.flag("keepdim")) {}
  Value of(const Value& x, Combine combine) const { return reduce_over(x, combine, axes, keeps); }

  std::vector<int> axes;
  bool keeps;
};

/// The input in the dtype of its sum.
Value summand(Call& call) { return cast(call.input(), call.dtype("dtype", summed(call.input().dtype()))); }
Value without_nan(const Value& x) { return replace(x, is_nan(x), 0); }

template <Combine How>
Item accumulated(Call& call) {
  return Reduction(call).of(summand(call), How);
}

Item mean(Call& call) {
  const Reduction reduction(call);
  const DType dtype = call.dtype("dtype", call.input().dtype());
  return cast(mean_over(cast(call.input(), widened(dtype)), reduction.axes, reduction.keeps), dtype);
}

Item mean_without_nan(Call& call) {
  const Reduction reduction(call);
  const Value x = widen(summand(call));
  return cast(reduction.of(without_nan(x), Combine::sum) / reduction.of(cast(~is_nan(x), x.dtype()), Combine::sum),
              summand(call).dtype());
}

template <Combine How>
Item truth(Call& call) {
  const bool reduces_none = call.has("dim") && call.sizes("dim").empty();
  const Reduction reduction(call);
  const Value x = cast(call.input(), DType::boolean);
  return cast(reduces_none ? x : reduction.of(x, How), call.input().dtype() == DType::u8 ? DType::u8 : DType::boolean);
}

template <Combine How>
Item extreme_value(Call& call) {
  return Reduction(call).of(call.input(), How);
}

template <Combine How>
Item extreme_position(Call& call) {
  const Reduction reduction(call);
  if (reduction.axes.empty()) return fill(call.graph, int64_t{0}, DType::i64);
  return arg_reduce(call.input(), How, reduction.axes, reduction.keeps);
}

template <Combine How>
Item extreme(Call& call) {
  if (call.takes("other")) {
    const DType dtype = call.promoted({"self", "other"});
    return binary(How == Combine::max ? Function::max : Function::min, call.operand("self", dtype),
                  call.operand("other", dtype));
  }
  return call.takes("dim") ? Item::List{extreme_value<How>(call), extreme_position<How>(call)}
                           : extreme_value<How>(call);
}

Item spread(Call& call) {
  const Reduction reduction(call);
  double correction = !call.takes("unbiased") || call.flag("unbiased") ? 1 : 0;
  if (call.has("correction")) correction = call.real("correction");
  const Value x = widen(call.input());
  const Value centered = x - mean_over(x, reduction.axes, true);
  const Value freedom = at_least(size_like(real(x), element_count(pick(x.shape(), reduction.axes))) - correction, 0);
  const Value variance = reduction.of(squared_magnitude(centered), Combine::sum) / freedom;
  const Value result = cast(call.op().starts_with("std") ? sqrt(variance) : variance, real(call.input()).dtype());
  if (!call.op().ends_with("mean")) return result;
  return Item::List{result, cast(reshape(mean_over(x, reduction.axes, true), result.shape()), call.input().dtype())};
}

Item log_sum_exp(Call& call) {
  const Reduction reduction(call);
  const Value x = cast(call.input(), DType::f32);
  const Value peak = reduce_over(x, Combine::max, reduction.axes, true);
  const Value shift = replace(peak, is_infinite(peak), 0);
  const Value total = log(reduction.of(exp(x - shift), Combine::sum));
  return cast(total + reshape(shift, total.shape()), floating(call.input().dtype()));
}

/// The matrix norms of order 1 and infinity: the extreme sum of a column or row.
Value induced_norm(Call& call, const Value& x, double order) {
  if (std::abs(order) != 1 && std::abs(order) != infinity) refuse("a matrix norm that needs singular values");
  const std::vector<int64_t> plane = call.has("dim") ? call.integers("dim", 2) : std::vector<int64_t>{0, 1};
  const int summed_axis = wrap_axis(plane[std::abs(order) == 1 ? 0 : 1], x.rank());
  const Value sums = sum_over(abs(x), {summed_axis}, true);
  const Value result = Reduction(call).of(sums, order > 0 ? Combine::max : Combine::min);
  return order > 0 ? at_least(result, 0) : result;
}

Item vector_or_matrix_norm(Call& call) {
  const Reduction reduction(call);
  const Value given = cast(call.input(), call.dtype("dtype", call.input().dtype()));
  const DType dtype = real(given).dtype();
  const Value x = widen(given);
  const Call::Name name = call.takes("p") ? "p" : "ord";
  const bool is_named = call.has(name) && call.item(name).as<std::string>() != nullptr;
  if (is_named && call.text(name) != "fro") refuse("a matrix norm that needs singular values");
  if (is_named || !call.has(name)) return cast(norm_over(x, 2, reduction.axes, reduction.keeps), dtype);
  const bool is_matrix =
      (call.op() == "linalg_norm" || call.op() == "linalg_matrix_norm") && reduction.axes.size() == 2;
  return cast(is_matrix ? induced_norm(call, x, call.real(name))
                        : norm_over(x, call.real(name), reduction.axes, reduction.keeps),
              dtype);
}

Item sum_to_size(Call& call) {
  const Shape shape = call.sizes("size");
  const Value x = call.input();
  if (shape == x.shape()) return call.same();
  const Shape padded = joined(Shape(x.rank() - std::min<size_t>(shape.size(), x.rank()), 1), shape);
  std::vector<int> axes = all_axes(x);
  std::erase_if(axes, [&](int axis) { return padded[axis] != Expr(1); });
  return reshape(sum_over(summand(call), axes), shape);
}

template <Combine How>
Item running(Call& call) {
  const Value x = summand(call);
  return reshape(scan(at_least_1d(x), How, call.axis("dim", x.rank())), x.shape());
}

template <Combine How>
Item running_extreme(Call& call) {
  const Value x = at_least_1d(call.input());
  const int axis = call.axis("dim", x.rank());
  const Value values = scan(x, How, axis);
  const Value positions = iota(call.graph, x.size(axis), DType::i32, axis, x.rank());
  const Value latest = scan(replace(positions, ~(equal(x, values) | is_nan(x)), 0), Combine::max, axis);
  return Item::List{reshape(values, call.input().shape()), reshape(cast(latest, DType::i64), call.input().shape())};
}

/// Doubles the reach at each step. One shift by the maximum would underflow for the early elements.
Item running_log_sum_exp(Call& call) {
  Value x = at_least_1d(widen(call.input()));
  const int axis = call.axis("dim", x.rank());
  const int64_t most = std::min<int64_t>(x.size(axis).range().high, std::numeric_limits<int32_t>::max());
  for (int64_t reach = 1; reach < most; reach *= 2) {
    const Shape none(x.rank());
    x = log_add_exp(x, pad(x, with_size(none, axis, reach), with_size(none, axis, -reach), -infinity));
  }
  return cast(reshape(x, call.input().shape()), call.input().dtype());
}

Item renormalized(Call& call) {
  const Value x = widen(call.input());
  const Value length = norm_over(x, call.real("p"), other_axes({call.axis("dim", x.rank())}, x.rank()), true);
  return cast(x * cast(shortening(length, call.real("maxnorm")), x.dtype()), call.input().dtype());
}

Value distances(const Value& a, const Value& b, double order) {
  const Value difference = unsqueeze(widen(a), a.rank() - 1) - unsqueeze(widen(b), b.rank() - 2);
  return cast(norm_over(difference, order, {difference.rank() - 1}), a.dtype());
}

Item cross_distances(Call& call) {
  call.ignore({"compute_mode"});
  return distances(call.tensor("x1"), call.tensor("x2"), call.real("p"));
}

/// The distances above the diagonal, row by row.
Item pair_distances(Call& call) {
  const Value x = call.input();
  const Expr count = x.size(0);
  const Index place = axes_of({count, count});
  const Value is_above = index_value(call.graph, is_less(place[0], place[1]), DType::boolean, {count, count});
  return take(flat(distances(x, x, call.real("p"))), 0, first_true_positions(is_above, count * (count - 1) / 2));
}

Item distance(Call& call) {
  const DType dtype = floating(call.promoted({call.name_at(0), call.name_at(1)}));
  const Value difference = widen(call.operand(call.name_at(0), dtype) - call.operand(call.name_at(1), dtype));
  const DType result = is_complex(dtype) ? DType::f32 : dtype;
  if (call.op() == "dist") return cast(norm_over(difference, call.real("p"), all_axes(difference)), result);
  return cast(norm_over(difference + call.real("eps"), call.real("p"),
                        axis_range(std::max(difference.rank() - 1, 0), difference.rank()), call.flag("keepdim")),
              result);
}

Item cosine_similarity(Call& call) {
  const DType dtype = call.promoted({"x1", "x2"});
  const Shape shape = broadcast_shapes(call.tensor("x1").shape(), call.tensor("x2").shape());
  const std::vector<int> axes = call.axes("dim", static_cast<int>(shape.size()));
  const auto direction = [&](Call::Name name) {
    const Value x = expand(call.operand(name, DType::f32), shape);
    return x / at_least(norm_over(x, 2, axes, true), call.real("eps"));
  };
  return cast(sum_over(direction("x1") * direction("x2"), axes), dtype);
}

}  // namespace

Lowerings reduction_lowerings() {
  return {
      {"sum", accumulated<Combine::sum>},
      {"prod", accumulated<Combine::product>},
      {"nansum",
       [](Call& call) -> Item {
         return Reduction(call).of(cast(without_nan(call.input()), summand(call).dtype()), Combine::sum);
       }},
      {"count_nonzero",
       [](Call& call) -> Item {
         return Reduction(call).of(cast(cast(call.input(), DType::boolean), DType::i64), Combine::sum);
       }},
      {"trace", [](Call& call) -> Item { return sum_over(diagonal_of(summand(call), 0, 0, 1), {0}); }},
      {"sum_to_size", sum_to_size},
      {"mean", mean},
      {"nanmean", mean_without_nan},
      {"any", truth<Combine::max>},
      {"all", truth<Combine::min>},
      {"amax", extreme_value<Combine::max>},
      {"amin", extreme_value<Combine::min>},
      {"aminmax",
       [](Call& call) -> Item {
         return Item::List{extreme_value<Combine::min>(call), extreme_value<Combine::max>(call)};
       }},
      {"argmax", extreme_position<Combine::max>},
      {"argmin", extreme_position<Combine::min>},
      {"max", extreme<Combine::max>},
      {"min", extreme<Combine::min>},
      {"var std var_mean std_mean", spread},
      {"logsumexp special_logsumexp", log_sum_exp},
      {"norm frobenius_norm linalg_norm linalg_vector_norm linalg_matrix_norm", vector_or_matrix_norm},
      {"cumsum", running<Combine::sum>},
      {"cumprod", running<Combine::product>},
      {"logcumsumexp", running_log_sum_exp},
      {"renorm", renormalized},
      {"cummax", running_extreme<Combine::max>},
      {"cummin", running_extreme<Combine::min>},
      {"cdist _cdist_forward", cross_distances},
      {"pdist _pdist_forward", pair_distances},
      {"dist pairwise_distance", distance},
      {"cosine_similarity", cosine_similarity},
  };
}

}  // namespace pumice::aten

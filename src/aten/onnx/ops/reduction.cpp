// Reductions, running totals and losses.
#include "aten/formulas/positions.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

Value reduced(NodeCall& call, const Value& given, const std::vector<int>& axes) {
  const std::string_view kind = call.op().substr(std::size("Reduce") - 1);
  if (kind == "Max" || kind == "Min")
    return reduce_over(given, kind == "Max" ? Combine::max : Combine::min, axes, true);
  const bool needs_floats = kind.starts_with("Log") || kind == "L2";
  const Value x = needs_floats ? cast(given, DType::f32) : widen(given);
  if (kind == "Prod") return reduce_over(x, Combine::product, axes, true);
  if (kind == "Mean") return mean_over(x, axes, true);
  if (kind == "LogSumExp") {
    const Value greatest = reduce_over(x, Combine::max, axes, true);
    const Value shift = replace(greatest, is_infinite(greatest), 0);
    return log(sum_over(exp(x - shift), axes, true)) + shift;
  }
  const Value total = sum_over(kind == "L1" ? abs(x) : (kind == "L2" || kind == "SumSquare" ? x * x : x), axes, true);
  return kind == "L2" ? sqrt(total) : (kind == "LogSum" ? log(total) : total);
}

Results reduce_node(NodeCall& call) {
  const Value x = call.tensor(0);
  Shape axes = call.sizes(1, "axes");
  const bool takes_all = !call.flag("noop_with_empty_axes") && axes.empty();
  for (int d = 0; takes_all && d < x.rank(); ++d) axes.emplace_back(d);
  const Shape flags = axis_flags(call, axes, x.rank());
  Value result;
  if (const auto known = flagged(flags)) {
    result = reduced(call, x, *known);
  } else {
    // Each dimension appears twice, once kept and once reduced, and has the size 1 in one of the two places.
    Shape shape(2 * flags.size());
    for (int d = 0; d < x.rank(); ++d) {
      shape[d] = choose(flags[d], 1, x.size(d));
      shape[x.rank() + d] = choose(flags[d], x.size(d), 1);
    }
    const Index place = axes_of(shape);
    Index index;
    for (int d = 0; d < x.rank(); ++d) index.push_back(place[d] + place[x.rank() + d]);
    result = reshape(reduced(call, view(x, shape, {index}), axis_range(x.rank(), 2 * x.rank())),
                     part_of(shape, 0, x.rank()));
  }
  result = cast(result, x.dtype());
  if (call.flag("keepdims", true)) return result;
  return reshaped(call, result, unflagged(call, x.shape(), flags, x.rank() - static_cast<int>(axes.size())));
}

Results position_of_extreme(NodeCall& call) {
  const Value x = call.tensor(0);
  const int axis = call.axis(x.rank(), 0);
  const bool takes_last = call.flag("select_last_index");
  call.require(is_less(0, x.size(axis)), "the dimension must not be empty");
  const Value found =
      arg_reduce(takes_last ? reversed(x, axis) : x, call.op() == "ArgMax" ? Combine::max : Combine::min, {axis},
                 call.flag("keepdims", true));
  return takes_last ? size_like(found, x.size(axis) - 1) - found : found;
}

Results running(NodeCall& call) {
  const Value given = call.tensor(0);
  const Shape flags = axis_flags(call, call.size(1), given.rank());
  const auto known = flagged(flags);
  const int axis = known ? known->at(0) : 1;
  const Combine combine = call.op() == "CumSum" ? Combine::sum : Combine::product;
  Value x = widen(known ? given : reshaped(call, given, around_flag(given.shape(), flags)));
  if (call.flag("reverse")) x = reversed(x, axis);
  const Shape none(x.rank());
  if (call.flag("exclusive"))
    x = pad(x, with_size(none, axis, 1), with_size(none, axis, -1), identity_of(combine, x.dtype()));
  x = scan(x, combine, axis);
  return cast(reshaped(call, call.flag("reverse") ? reversed(x, axis) : x, given.shape()), given.dtype());
}

Results running_log_sum_exp(NodeCall& call) {
  return call.aten("aten.logcumsumexp.default", {call.tensor(0), call.axis(call.tensor(0).rank(), 0)});
}

Results loss(NodeCall& call) {
  const Value given = call.tensor(0);
  const Value scores = call.op() == "SoftmaxCrossEntropyLoss" ? log_softmax(widen(given), 1) : widen(given);
  const Value labels =
      unsqueeze(with_shape(call, call.tensor(1), pick(scores.shape(), other_axes({1}, scores.rank()))), 1);
  const Value is_ignored = call.has("ignore_index") ? equal(labels, static_cast<double>(call.integer("ignore_index")))
                                                    : fill(call.graph, int64_t{0}, DType::boolean, labels.shape());
  const Value classes = checked(call.named, replace(labels, is_ignored, 0), scores.size(1));
  const Value weights =
      replace(call.has(2) ? take(with_shape(call, widen(call.tensor(2)), {scores.size(1)}), 0, classes)
                          : number_like(scores, 1),
              is_ignored, 0);
  const Value each = replace(-take_along(scores, 1, classes) * weights, is_ignored, 0);
  const int reduction = call.choice("reduction", {"mean", "sum", "none"});
  Value result = reduction == 2 ? element_at(each, 1, 0) : sum_over(each, all_axes(each));
  if (reduction == 0) result = result / sum_over(weights, all_axes(weights));
  return {cast(result, given.dtype()), cast(scores, given.dtype())};
}

}  // namespace

NodeLowerings reduction_nodes() {
  return {
      {"ReduceSum ReduceProd ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2", reduce_node},
      {"ReduceSumSquare ReduceLogSum ReduceLogSumExp", reduce_node},
      {"ArgMax ArgMin", position_of_extreme},
      {"CumSum CumProd", running},
      {"LogCumSumExp", running_log_sum_exp},
      {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", loss},
  };
}

}  // namespace pumice::aten::onnx

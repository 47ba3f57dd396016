// Sorting, order statistics, searching and non-maximum suppression.
#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

Item values_and_positions(const Value& x, int axis, const Value& positions, const Shape& shape) {
  return Item::List{reshape(take_along(x, axis, positions), shape), reshape(positions, shape)};
}

Item sorted(Call& call) {
  call.ignore({"stable"});
  const Value x = at_least_1d(call.input());
  const int axis = call.takes("dim") ? call.axis("dim", x.rank()) : 0;
  return values_and_positions(x, axis, arg_sort(x, axis, call.flag("descending"), x.size(axis)), call.input().shape());
}

Item top_k(Call& call) {
  call.ignore({"sorted"});
  const Value x = at_least_1d(call.input());
  const int axis = call.axis("dim", x.rank());
  const Expr count = call.size("k");
  call.graph_state.require(is_less(count, x.size(axis) + 1), "topk: k must not exceed the size of the dimension");
  const Value positions = arg_sort(x, axis, call.flag("largest"), call.input().rank() == 0 ? 1 : count);
  return values_and_positions(x, axis, positions, call.input().rank() == 0 ? Shape() : positions.shape());
}

/// The elements that come at `rank` (a tensor with size 1 along `axis`) in ascending order.
Item order_statistic(Call& call, const Value& x, int axis, const Value& rank) {
  const Shape kept = with_size(x.shape(), axis, 1);
  const Value positions = take_along(arg_sort(x, axis, false, x.size(axis)), axis, expand(rank, kept));
  const bool keeps = call.flag("keepdim") && call.input().rank() > 0;
  return values_and_positions(x, axis, positions, keeps ? kept : pick(x.shape(), other_axes({axis}, x.rank())));
}

Item kth_value(Call& call) {
  const Value x = at_least_1d(call.input());
  const int axis = call.axis("dim", x.rank());
  call.graph_state.require(is_less(0, call.size("k")) * is_less(call.size("k"), x.size(axis) + 1),
                           "kthvalue: k must lie within the dimension");
  return order_statistic(call, x, axis, index_value(call.graph, call.size("k") - 1, DType::i32));
}

Item median(Call& call) {
  const Value x = call.takes("dim") ? at_least_1d(call.input()) : flat(call.input());
  if (x.shape() == Shape{0} && is_float(x.dtype())) return number_like(x, not_a_number);
  const int axis = call.takes("dim") ? call.axis("dim", x.rank()) : 0;
  const Value numbers = sum_over(cast(~is_nan(x), DType::i32), {axis}, true);
  const Value middle = at_least(numbers - 1, 0) / 2;
  // NaN sorts last, so the first one comes right after the numbers.
  const Value rank =
      call.op() == "median" ? select(numbers < size_like(numbers, x.size(axis)), numbers, middle) : middle;
  const Item result = order_statistic(call, x, axis, rank);
  return call.takes("dim") ? result : result.list()[0];
}

/// The least of the most frequent elements, and the last place that holds it.
Item most_frequent(Call& call) {
  const Value x = at_least_1d(call.input());
  const int axis = call.axis("dim", x.rank());
  const Value ordered = take_along(x, axis, arg_sort(x, axis, false, x.size(axis)));
  const Shape none(x.rank());
  const Value previous = pad(ordered, with_size(none, axis, 1), with_size(none, axis, -1), int64_t{0});
  const Value place = iota(call.graph, x.size(axis), DType::i32, axis, x.rank());
  const Value run_start = scan(replace(place, equal(ordered, previous), 0), Combine::max, axis);
  return order_statistic(call, x, axis, arg_reduce(place - run_start, Combine::max, {axis}, true));
}

Item quantile(Call& call) {
  const Value x = call.has("dim") ? at_least_1d(call.input()) : flat(call.input());
  const int axis = call.has("dim") ? call.axis("dim", x.rank()) : 0;
  const Value rows = move_axis(x, axis, x.rank() - 1);
  const int last = rows.rank() - 1;
  const Value ordered = take_along(rows, last, arg_sort(rows, last, false, rows.size(last)));
  const Value shares = call.operand("q", x.dtype());
  call.graph_state.check((shares >= 0) & (shares <= 1), "quantile: q must be between 0 and 1");
  const Value numbers = sum_over(cast(~is_nan(rows), x.dtype()), {last}, true);
  Value rank = flat(shares) * at_least(numbers - 1, 0);
  // NaN sorts last.
  if (call.op() == "quantile") rank = select(numbers < size_like(numbers, rows.size(last)), numbers, rank);
  const auto at = [&](Function rounding) { return take_along(ordered, last, cast(unary(rounding, rank), DType::i32)); };
  const std::string mode = call.text("interpolation");
  Value result = at(mode == "higher" ? Function::ceil : (mode == "nearest" ? Function::round : Function::floor));
  if (mode == "linear") result = result + (at(Function::ceil) - result) * (rank - floor(rank));
  if (mode == "midpoint") result = result + (at(Function::ceil) - result) * 0.5;
  Shape shape = part_of(rows.shape(), 0, last);
  if (call.flag("keepdim"))
    shape = call.has("dim") && call.input().rank() > 0 ? with_size(x.shape(), axis, 1) : Shape(call.input().rank(), 1);
  return reshape(move_axis(result, last, 0), joined(shares.shape(), shape));
}

Item search(Call& call) {
  const Call::Name name = call.takes("boundaries") ? "boundaries" : "sorted_sequence";
  const DType dtype = call.promoted({name, "self"});
  Value sequence = call.operand(name, dtype);
  if (call.has("sorter"))
    sequence = take_along(sequence, sequence.rank() - 1, checked(call, call.tensor("sorter"), sequence.size(-1)));
  const bool is_right = call.flag("right");
  const Value count = count_below(sequence, call.operand("self", dtype), call.text("side") == "right" || is_right);
  return cast(count, call.flag("out_int32") ? DType::i32 : DType::i64);
}

Item is_in(Call& call) {
  call.ignore({"assume_unique"});
  const DType dtype = call.promoted({call.name_at(0), call.name_at(1)});
  const Value x = call.operand(call.name_at(0), dtype);
  const Value found =
      reduce_over(equal(unsqueeze(x, x.rank()), flat(call.operand(call.name_at(1), dtype))), Combine::max, {x.rank()});
  return call.flag("invert") ? ~found : found;
}

Item unique(Call& call) {
  call.ignore({"sorted", "return_inverse", "return_counts"});
  if (call.has("dim")) refuse("a dimension");
  const Value x = flat(call.input());
  const Expr size = x.size(0);
  const Value order =
      call.op() == "unique_consecutive" ? iota(call.graph, size, DType::i64) : arg_sort(x, 0, false, size);
  const Value ordered = take(x, 0, order);
  const Value is_new =
      equal(iota(call.graph, size, DType::i32), 0) | ~equal(ordered, pad(ordered, {1}, {-1}, int64_t{0}));
  const Value starts = true_positions(call, is_new);
  const Value groups = scan(cast(is_new, DType::i64), Combine::sum, 0) - 1;
  const Value none = fill(call.graph, int64_t{0}, DType::i64, {0});
  const Value inverse = reshape(put(groups, 0, order, groups, std::nullopt), call.input().shape());
  Item::List results{take(ordered, 0, starts), call.flag("return_inverse") ? inverse : none};
  if (call.takes("return_counts")) {
    const Value zeros = fill(call.graph, int64_t{0}, DType::i64, starts.shape());
    results.emplace_back(call.flag("return_counts") ? put(zeros, 0, groups, fill_like(groups, int64_t{1}), Combine::sum)
                                                    : none);
  }
  if (!call.flag("return_inverse")) results[1] = formats::Unusable{"an inverse that was not asked for"};
  if (call.takes("return_counts") && !call.flag("return_counts"))
    results[2] = formats::Unusable{"counts that were not asked for"};
  return results;
}

Item nms(Call& call) {
  const Value scores = call.tensor("scores");
  const Value order = arg_sort(scores, 0, true, scores.size(0));
  const Value boxes = take(call.operand("dets", DType::f32), 0, order);
  const Value is_kept =
      add_node(call.graph, op::Nms{call.real("iou_threshold")}, {boxes}, DType::boolean, {scores.size(0)});
  const Expr count = call.graph_state.count_of(sum_over(cast(is_kept, DType::i32), {0}), scores.size(0), "kept");
  if (!count.is_constant()) call.graph_state.nms_counts.push_back(count);
  return take(order, 0, first_true_positions(is_kept, count));
}

/// The op that `pumice.export` puts in torchvision's detectors.
Item suppress(Call& call) {
  const Value boxes = call.operand("boxes", DType::f32);
  return add_node(call.graph, op::Nms{call.real("threshold")}, {boxes, call.operand("counts", DType::i32)},
                  DType::boolean, part_of(boxes.shape(), 0, boxes.rank() - 1));
}

}  // namespace

Lowerings sorting_lowerings() {
  return {
      {"sort", sorted},
      {"msort", [](Call& call) { return sorted(call).list()[0]; }},
      {"argsort", [](Call& call) { return sorted(call).list()[1]; }},
      {"topk", top_k},
      {"kthvalue", kth_value},
      {"median nanmedian", median},
      {"mode", most_frequent},
      {"quantile nanquantile", quantile},
      {"searchsorted bucketize", search},
      {"isin", is_in},
      {"_unique _unique2 unique_consecutive", unique},
      {"torchvision.nms", nms},
      {"pumice.suppress", suppress},
  };
}

}  // namespace pumice::aten

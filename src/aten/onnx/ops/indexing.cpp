// Reading and writing at positions that are tensors, and finding positions.
#include "aten/formulas/positions.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

Value positions_within(NodeCall& call, const Value& given, const Expr& size) {
  return checked_and_wrapped(
      call.named,
      is_inexact(given.dtype()) ? given : cast(given, given.dtype() == DType::i32 ? DType::i32 : DType::i64), size);
}

Results gather_node(NodeCall& call) {
  const Value x = call.tensor(0), given = call.tensor(1);
  const int axis = call.axis(x.rank(), 0);
  const std::optional<Number> single =
      element_count(given.shape()) == 1 ? call.known_numbers.known(given, 0) : std::nullopt;
  if (!single) return take(x, axis, positions_within(call, given, x.size(axis)));
  const Expr size = x.size(axis), position = from_start(call.size(1), size);
  call.require(is_less(-1, position) * is_less(position, size), "the index is out of range");
  const Shape shape =
      joined(joined(part_of(x.shape(), 0, axis), given.shape()), part_of(x.shape(), axis + 1, x.rank()));
  const bool may_be_outside = call.graph_state.is_conditional() ||
                              call.graph_state.depends_on_data(size - 1 - position) ||
                              call.graph_state.depends_on_data(position);
  const Value inside = may_be_outside ? pad(x, with_size(Shape(x.rank()), axis, -position),
                                            with_size(Shape(x.rank()), axis, position + 1 - size), int64_t{0})
                                      : slice(x, axis, position, 1);
  return reshape(inside, shape);
}

/// Positions may be smaller than the tensor in the dimensions that they do not index.
Value fitted_positions(NodeCall& call, const Value& x, int axis) {
  const Value given = call.tensor(1);
  if (given.rank() != x.rank()) refuse("indices of {} dimensions for a tensor of {}", given.rank(), x.rank());
  Value positions = positions_within(call, given, x.size(axis));
  for (const int d : other_axes({axis}, x.rank())) {
    const Expr fits = 1 - is_less(x.size(d), given.size(d));
    call.require(fits, "the indices must not be larger than the tensor");
    if (fits != 1 && (call.graph_state.is_conditional() || call.graph_state.depends_on_data(fits)))
      positions = slice(positions, d, 0, min(x.size(d), given.size(d)));
  }
  return positions;
}

Results gather_elements(NodeCall& call) {
  const Value x = call.tensor(0);
  const int axis = call.axis(x.rank(), 0);
  return with_shape(call, take_along(x, axis, fitted_positions(call, x, axis)), call.tensor(1).shape());
}

std::optional<Combine> reduction_of(NodeCall& call) {
  const int chosen = call.choice("reduction", {"none", "add", "mul", "min", "max"});
  return chosen == 0 ? std::nullopt : std::optional(static_cast<Combine>(chosen - 1));
}

Results scatter_elements(NodeCall& call) {
  const Value x = call.tensor(0);
  const int axis = call.axis(x.rank(), 0);
  const Value positions = fitted_positions(call, x, axis);
  Shape missing(x.rank());
  for (const int d : other_axes({axis}, x.rank())) missing[d] = x.size(d) - positions.size(d);
  const Value updates = with_shape(call, call.tensor(2), positions.shape());
  return put(x, axis, pad(positions, Shape(x.rank()), missing, int64_t{-1}),
             pad(updates, Shape(x.rank()), missing, int64_t{0}), reduction_of(call));
}

/// The coordinates in the last dimension of the indices, for the dimensions of `x` from `first` on.
std::vector<Value> coordinates_of(NodeCall& call, const Value& x, int first) {
  const Value given = call.tensor(1);
  std::vector<Value> coordinates;
  for (int k = 0; k < given.size(-1).value(); ++k)
    coordinates.push_back(positions_within(call, element_at(given, given.rank() - 1, k), x.size(first + k)));
  return coordinates;
}

Results gather_slices(NodeCall& call) {
  const Value given = call.tensor(1);
  const auto batch = static_cast<int>(call.integer("batch_dims", 0));
  const Shape outer = part_of(given.shape(), 0, given.rank() - 1);
  const Value x =
      with_shape(call, call.tensor(0),
                 joined(part_of(outer, 0, batch), part_of(call.tensor(0).shape(), batch, call.tensor(0).rank())));
  std::vector<Value> coordinates = coordinates_of(call, x, batch);
  const Shape inner = part_of(x.shape(), batch + static_cast<int>(coordinates.size()), x.rank());
  const Shape shape = joined(outer, inner);
  const Index place = axes_of(shape);
  std::vector<std::optional<Expr>> index(place.begin(), place.begin() + batch);
  index.resize(index.size() + coordinates.size());
  index.insert(index.end(), place.end() - std::ssize(inner), place.end());
  for (Value& coordinate : coordinates) coordinate = reshape(coordinate, joined(outer, Shape(inner.size(), 1)));
  return gather(x, shape, index, coordinates);
}

Results scatter_slices(NodeCall& call) {
  const Value x = call.tensor(0);
  const std::vector<Value> coordinates = coordinates_of(call, x, 0);
  const int depth = static_cast<int>(coordinates.size());
  const Shape outer = part_of(call.tensor(1).shape(), 0, call.tensor(1).rank() - 1),
              inner = part_of(x.shape(), depth, x.rank());
  Value rows = fill(call.graph, int64_t{0}, DType::i32, outer);
  for (int d = 0; d < depth; ++d) rows = d == 0 ? coordinates[0] : rows * size_like(rows, x.size(d)) + coordinates[d];
  const Value updates =
      reshape(with_shape(call, call.tensor(2), joined(outer, inner)), {element_count(outer), element_count(inner)});
  const Value base = reshape(x, {element_count(part_of(x.shape(), 0, depth)), element_count(inner)});
  return reshape(put(base, 0, reshape(rows, {element_count(outer), 1}), updates, reduction_of(call)), x.shape());
}

Results update_cache(NodeCall& call) {
  const Value cache = call.tensor(0);
  const int axis = call.axis(cache.rank(), -2);
  const Value update = with_shape(call, call.tensor(1), with_size(cache.shape(), axis, call.tensor(1).size(axis)));
  Value positions = iota(call.graph, update.size(axis), DType::i64, axis, cache.rank());
  if (call.has(2)) positions = positions + along(with_shape(call, call.tensor(2), {cache.size(0)}), 0, cache.rank());
  if (call.choice("mode", {"linear", "circular"}) == 1)
    positions = binary(Function::remainder, positions, size_like(positions, cache.size(axis)));
  return put(cache, axis, checked(call.named, positions, cache.size(axis)), update, std::nullopt);
}

Results reverse_sequences(NodeCall& call) {
  const Value x = call.tensor(0);
  const int time = wrap_axis(call.integer("time_axis", 0), x.rank()),
            batch = wrap_axis(call.integer("batch_axis", 1), x.rank());
  const Value lengths =
      along(with_shape(call, checked(call.named, call.tensor(1), x.size(time) + 1), {x.size(batch)}), batch, x.rank());
  const Value step = iota(call.graph, x.size(time), lengths.dtype(), time, x.rank());
  return take_along(x, time, expand(select(step < lengths, lengths - 1 - step, step), x.shape()));
}

Results one_hot(NodeCall& call) {
  const int rank = call.tensor(0).rank() + 1, axis = call.axis(rank, -1);
  const Value given = unsqueeze(cast(call.tensor(0), DType::i64), axis), values = with_shape(call, call.tensor(2), {2});
  const Expr depth = valid_size(call, call.size(1));
  const Value wrapped = select(given < 0, given + size_like(given, depth), given);
  return select(equal(wrapped, iota(call.graph, depth, DType::i64, axis, rank)), element_at(values, 0, 1),
                element_at(values, 0, 0));
}

Results compress(NodeCall& call) {
  const Value x = call.has("axis") ? call.tensor(0) : flat(call.tensor(0)), condition = flat(call.tensor(1));
  const int axis = call.axis(x.rank(), 0);
  return take(x, axis, true_positions(call.named, slice(condition, 0, 0, min(condition.size(0), x.size(axis)))));
}

Results non_zero(NodeCall& call) { return stacked(true_coordinates(call.named, at_least_1d(call.tensor(0))), 0); }

Results unique(NodeCall& call) {
  if (call.has("axis")) refuse("an axis");
  const Item::List found =
      invoke(call.graph_state, "aten._unique2.default", {flat(call.tensor(0)), true, true, true}).list();
  const Value values = found[0].tensor(), groups = found[1].tensor(), counts = found[2].tensor();
  const Value firsts = put(fill_like(counts, highest(DType::i32)), 0, groups,
                           iota(call.graph, groups.size(0), DType::i64), Combine::min);
  if (call.flag("sorted", true)) return {values, firsts, groups, counts};
  const Value order = arg_sort(firsts, 0, false, firsts.size(0));
  const Value ranks = put(order, 0, order, iota(call.graph, order.size(0), DType::i64), std::nullopt);
  return {take(values, 0, order), take(firsts, 0, order), take(ranks, 0, groups), take(counts, 0, order)};
}

Results top_k(NodeCall& call) {
  call.ignore({"sorted"});
  const Value x = call.tensor(0);
  const int axis = call.axis(x.rank(), -1);
  const Expr count = valid_size(call, call.sizes(1, "k").at(0));
  call.require(1 - is_less(x.size(axis), count), "k must not be greater than the size of its dimension");
  const Value order = arg_sort(x, axis, call.flag("largest", true), min(count, x.size(axis)));
  return {take_along(x, axis, order), order};
}

Results suppress(NodeCall& call) {
  const Value scores = widen(call.tensor(1));
  if (scores.rank() != 3) refuse("scores of {} dimensions", scores.rank());
  const Value given = with_shape(call, widen(call.tensor(0)), {scores.size(0), scores.size(2), 4});
  const Value first = slice(given, 2, 0, 2), second = slice(given, 2, 2, 2);
  const Value boxes = call.flag("center_point_box") ? concat({first - second / 2, first + second / 2}, 2)
                                                    : concat({minimum(first, second), maximum(first, second)}, 2);
  const Value order = arg_sort(scores, 2, true, scores.size(2));
  const Shape shape = joined(scores.shape(), {4});
  const Index place = axes_of(shape);
  std::vector<Value> operands{gather(boxes, shape, {place[0], std::nullopt, place[3]}, {unsqueeze(order, 3)})};
  if (call.has(4))
    operands.push_back(sum_over(cast(reshaped(call, widen(call.tensor(4)), {}) < scores, DType::i32), {2}));
  const Value is_kept =
      add_node(call.graph, op::Nms{call.has(3) ? call.constant(3) : 0}, operands, DType::boolean, scores.shape());
  const Value rank = cast(scan(cast(is_kept, DType::i32), Combine::sum, 2), DType::i64);
  const Value most = call.has(2) ? reshaped(call, call.tensor(2), {}) : number_like(rank, 0);
  std::vector<Value> found = true_coordinates(call.named, is_kept & (rank <= most));
  found[2] = gather(order, found[0].shape(), std::vector<std::optional<Expr>>(3), found);
  return stacked(found, 1);
}

}  // namespace

NodeLowerings indexing_nodes() {
  return {
      {"Gather", gather_node},
      {"GatherElements", gather_elements},
      {"GatherND", gather_slices},
      {"Scatter ScatterElements", scatter_elements},
      {"ScatterND", scatter_slices},
      {"TensorScatter", update_cache},
      {"ReverseSequence", reverse_sequences},
      {"OneHot", one_hot},
      {"Compress", compress},
      {"NonZero", non_zero},
      {"Unique", unique},
      {"TopK", top_k},
      {"NonMaxSuppression", suppress},
  };
}

}  // namespace pumice::aten::onnx

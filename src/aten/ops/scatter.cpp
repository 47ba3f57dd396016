// Writing through positions, masks and slices. Where positions repeat, updates apply in order, as on PyTorch's CPU.
#include <algorithm>

#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

/// `x[..., mask] = value` with one value for all the chosen places needs no list of them, nor a size read from data.
std::optional<Value> put_under_mask(Call& call, const Value& x, const Value& values) {
  const Item::List& indices = call.item("indices").list();
  if (std::ranges::count_if(indices, [](const Item& item) { return !item.is_none(); }) != 1) return std::nullopt;
  const int first = static_cast<int>(std::ranges::find_if(indices, [](const Item& item) { return !item.is_none(); }) -
                                     indices.begin());
  const Value mask = indices[first].tensor();
  if (mask.dtype() != DType::boolean) return std::nullopt;
  const int trailing = x.rank() - first - mask.rank();
  const int extra = std::max(values.rank() - trailing, 0);
  if (trailing < 0 || element_count(part_of(values.shape(), 0, extra)) != Expr(1)) return std::nullopt;
  const Value row = reshape(values, part_of(values.shape(), extra, values.rank()));
  return select(reshape(mask, joined(mask.shape(), Shape(trailing, 1))), call.flag("accumulate") ? x + row : row, x);
}

Item index_put(Call& call) {
  call.ignore({"unsafe"});
  const Value x = call.input();
  const Value values = call.operand("values", x.dtype());
  if (const std::optional<Value> masked = put_under_mask(call, x, values)) return *masked;
  const AdvancedIndex indices = read_indices(call, x);

  // The indexed dimensions move together to where the result of indexing has them, and become one.
  std::vector<int> order = other_axes(indices.axes, x.rank());
  const Shape others = pick(x.shape(), order);
  const Shape before = part_of(others, 0, indices.place);
  const Shape after = part_of(others, indices.place, static_cast<int>(others.size()));
  order.insert(order.begin() + indices.place, indices.axes.begin(), indices.axes.end());
  const auto as_three = [&](const Value& tensor, const Shape& middle) {
    return reshape(tensor, {element_count(before), element_count(middle), element_count(after)});
  };
  Value position = fill(call.graph, int64_t{0}, DType::i32);
  for (size_t i = 0; i < indices.axes.size(); ++i) {
    const Value next = cast(indices.positions[i], DType::i32);
    position = i == 0 ? next : position * size_like(position, x.size(indices.axes[i])) + next;
  }
  const Value updates = as_three(broadcast_into(values, joined(joined(before, indices.shape), after)), indices.shape);
  const std::optional<Combine> combine = call.flag("accumulate") ? std::optional(Combine::sum) : std::nullopt;
  return overwrite(
      x, [order](const Value& whole) { return permute(whole, order); },
      reshape(
          put(as_three(permute(x, order), pick(x.shape(), indices.axes)), 1, along(position, 1, 3), updates, combine),
          pick(x.shape(), order)));
}

std::optional<Combine> combine_named(const std::string& name) {
  if (name.empty()) return std::nullopt;
  if (name == "sum" || name == "add" || name == "mean") return Combine::sum;
  if (name == "prod" || name == "multiply") return Combine::product;
  if (name == "amax" || name == "max") return Combine::max;
  if (name != "amin" && name != "min") refuse("the reduction '{}'", name);
  return Combine::min;
}

/// `put`, with the reduction that the call names and its `include_self`.
Value put_reducing(Call& call, Value base, int axis, const Value& positions, const Value& updates) {
  const std::string name = call.op().ends_with("_add") ? "sum" : call.text("reduce");
  const std::optional<Combine> combine = combine_named(name);
  if (!combine) return put(base, axis, positions, updates, std::nullopt);
  const DType dtype = base.dtype();
  const bool includes_self = !call.takes("include_self") || call.flag("include_self");
  if (!includes_self) base = put(base, axis, positions, fill_like(updates, identity_of(*combine, dtype)), std::nullopt);
  const Value total = put(widen(base), axis, positions, widen(updates), combine);
  if (name != "mean") return cast(total, dtype);
  const Value ones = fill(call.graph, int64_t{1}, DType::i32, updates.shape());
  const Value counts = put(fill(call.graph, int64_t{includes_self ? 1 : 0}, DType::i32, base.shape()), axis, positions,
                           ones, Combine::sum);
  return cast(
      binary(is_float(dtype) ? Function::div : Function::floor_div, total, cast(at_least(counts, 1), total.dtype())),
      dtype);
}

Item scatter_along(Call& call) {
  const Value x = at_least_1d(call.input());
  const int axis = call.axis("dim", x.rank());
  const Value positions = at_least_1d(call.tensor("index"));
  const Value source = call.operand(call.name_at(3), x.dtype());
  if (element_count(positions.shape()) == Expr(0)) {
    call.ignore({"reduce", "include_self"});
    return call.input();
  }
  // The positions may cover only a corner of the source and, off the axis, of the tensor.
  const auto corner = [](const Value& whole, const Shape& shape) { return view(whole, shape, {axes_of(shape)}); };
  const Alias::Step covered = [&](const Value& whole) {
    return corner(whole, with_size(positions.shape(), axis, whole.size(axis)));
  };
  const Value updates = source.rank() == 0 ? expand(source, positions.shape()) : corner(source, positions.shape());
  const Value result = put_reducing(call, covered(x), axis, checked(call, positions, x.size(axis)), updates);
  return reshape(overwrite(x, covered, result), call.input().shape());
}

Item scatter_rows(Call& call) {
  const Value x = at_least_1d(call.input());
  const int axis = call.axis("dim", x.rank());
  const Value given = flat(call.tensor("index"));
  const Shape shape = with_size(x.shape(), axis, given.size(0));
  const bool fills = call.op() == "index_fill";
  Value updates =
      fills ? expand(call.operand("value", x.dtype()), shape) : reshape(call.operand("source", x.dtype()), shape);
  if (call.takes("alpha") && !call.equals("alpha", 1)) updates = updates * call.operand("alpha", x.dtype());
  const Value positions = fills ? checked_and_wrapped(call, given, x.size(axis)) : checked(call, given, x.size(axis));
  return reshape(put_reducing(call, x, axis, along(positions, axis, x.rank()), updates), call.input().shape());
}

Item put_flat(Call& call) {
  const Value x = flat(call.input());
  const Value positions = checked_and_wrapped(call, flat(call.tensor("index")), x.size(0));
  const std::optional<Combine> combine = call.flag("accumulate") ? std::optional(Combine::sum) : std::nullopt;
  return reshape(put(x, 0, positions, flat(call.tensor("source")), combine), call.input().shape());
}

Item masked_fill(Call& call) {
  return select(call.operand("mask", DType::boolean), call.operand("value", call.input().dtype()), call.input());
}

Item masked_scatter(Call& call) {
  const Shape shape = broadcast_shapes(call.input().shape(), call.tensor("mask").shape());
  const Value mask = expand(call.operand("mask", DType::boolean), shape);
  const Value source = flat(call.tensor("source"));
  const Value used = scan(cast(flat(mask), DType::i32), Combine::sum, 0);
  call.graph_state.check(used <= size_like(used, source.size(0)),
                         "masked_scatter: the source has fewer elements than the mask selects");
  return select(mask, reshape(take(source, 0, used - 1), shape), call.input());
}

template <Alias::Step (*StepOf)(Call&)>
Item write_through(Call& call) {
  const Value x = call.input();
  const Alias::Step step = StepOf(call);
  return overwrite(x, step, broadcast_into(call.operand("src", x.dtype()), step(x).shape()));
}

Item fill_diagonal(Call& call) {
  const Value x = call.input();
  const Index place = axes_of(x.shape());
  const Expr row = call.flag("wrap") && x.rank() == 2 ? place.at(0) % (x.size(1) + 1) : place.at(0);
  Expr is_diagonal = 1;
  for (int d = 1; d < x.rank(); ++d) is_diagonal = is_diagonal * is_equal(place[d], row);
  call.same().handle()->write(select(index_value(call.graph, is_diagonal, DType::boolean, x.shape()),
                                     call.operand("fill_value", x.dtype()), x));
  return call.same();
}

Item histogram(Call& call) {
  const Value x = flat(call.operand("self", DType::f32));
  Value low = call.operand("min", DType::f32);
  Value high = call.operand("max", DType::f32);
  if (call.real("min") == call.real("max") && x.size(0) != Expr(0)) {
    const Value least = reduce_over(x, Combine::min, {0});
    const Value greatest = reduce_over(x, Combine::max, {0});
    const Value margin = cast(equal(least, greatest), DType::f32);
    low = least - margin;
    high = greatest + margin;
  }
  const Value bins = size_like(x, call.size("bins"));
  const Value bin = replace(minimum((x - low) * bins / (high - low), bins - 1), ~((low <= x) & (x <= high)), -1);
  const Value zeros = fill(call.graph, int64_t{0}, DType::i32, {call.size("bins")});
  const Value ones = fill(call.graph, int64_t{1}, DType::i32, x.shape());
  return cast(put(zeros, 0, cast(bin, DType::i32), ones, Combine::sum), call.input().dtype());
}

Item bin_count(Call& call) {
  const Value x = call.operand("self", DType::i64);
  call.graph_state.check(x >= 0, "bincount: an element is negative");
  const Value needed = at_least(reduce_over(x, Combine::max, {0}), -1) + 1;
  const Expr bins =
      call.graph_state.count_of(maximum(needed, size_like(needed, call.size("minlength"))), Range::unbounded, "bins");
  const Value weights = call.has("weights") ? call.operand("weights", DType::f32) : fill_like(x, int64_t{1});
  return put(fill(call.graph, int64_t{0}, weights.dtype(), {bins}), 0, x, weights, Combine::sum);
}

}  // namespace

Lowerings scatter_lowerings() {
  return {
      {"index_put _unsafe_index_put _index_put_impl", index_put},
      {"scatter scatter_add scatter_reduce", scatter_along},
      {"index_add index_copy index_fill index_reduce", scatter_rows},
      {"put", put_flat},
      {"masked_fill", masked_fill},
      {"masked_scatter", masked_scatter},
      {"slice_scatter", write_through<slice_step>},
      {"select_scatter", write_through<select_step>},
      {"diagonal_scatter", write_through<diagonal_step>},
      {"fill_diagonal_", fill_diagonal},
      {"bincount", bin_count},
      {"histc", histogram},
  };
}

}  // namespace pumice::aten

// Ops whose results share memory with their input, and the `_copy` forms of them.
#include <algorithm>
#include <array>
#include <bit>

#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

template <Item (*View)(Call&)>
Item copied(Call& call) {
  const Item result = View(call);
  if (result.as<Item::List>() == nullptr) return result.tensor();
  std::vector<Value> parts;
  for (const Item& part : result.list()) parts.push_back(part.tensor());
  return parts;
}

const formats::TypicalLayout* layout_of(const formats::Declaration* declared) {
  return declared != nullptr && declared->typical ? &*declared->typical : nullptr;
}

/// Whether PyTorch can give a tensor these sizes by changing its strides alone. Otherwise `reshape` copies.
bool is_viewable(const formats::TypicalLayout& input, const std::vector<int64_t>& sizes) {
  // Unsigned, since a damaged file's numbers may overflow.
  std::vector<uint64_t> tails{1};
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) tails.push_back(tails.back() * *size);
  if (tails.back() == 0) return true;
  // Wherever the old dimensions do not follow each other in memory, the new ones must also have a boundary.
  uint64_t count = 1;
  std::optional<uint64_t> next_stride;
  for (size_t d = input.sizes.size(); d-- > 0; count *= input.sizes[d]) {
    if (input.sizes[d] == 1) continue;
    const auto stride = static_cast<uint64_t>(input.strides[d]);
    if (next_stride && stride != *next_stride && std::ranges::find(tails, count) == tails.end()) return false;
    next_stride = stride * input.sizes[d];
  }
  return true;
}

Item viewed_as(Call& call, const Shape& shape) {
  return call.alias([shape](const Value& x) { return reshape(x, shape); });
}

Item reshaped_as(Call& call, const Shape& shape) {
  const formats::TypicalLayout* input = layout_of(call.same().handle()->declared);
  const formats::TypicalLayout* result = layout_of(call.declared_result());
  const bool aliases = input == nullptr || result == nullptr || is_viewable(*input, result->sizes);
  return aliases ? viewed_as(call, shape) : reshape(call.input(), shape);
}

/// `numerator / denominator`, where that is known to divide. Factors that both have cancel, even if they may be 0.
Expr exact_quotient(Shape numerator, const Shape& denominator) {
  Expr rest = 1;
  for (const Expr& factor : denominator) {
    const auto same = std::ranges::find(numerator, factor);
    if (same == numerator.end()) {
      rest = rest * factor;
    } else {
      numerator.erase(same);
    }
  }
  return element_count(numerator) / rest;
}

/// `shape`, with a -1 replaced so that it has as many elements as `whole`.
Shape inferred(Shape shape, const Shape& whole) {
  const auto unknown = std::ranges::find(shape, Expr(-1));
  if (unknown == shape.end()) return shape;
  *unknown = 1;
  *unknown = exact_quotient(whole, shape);
  return shape;
}

Shape requested_shape(Call& call) {
  if (call.takes("other")) return call.tensor("other").shape();
  return inferred(call.sizes(call.name_at(1)), call.input().shape());
}

/// The bits of a tensor as a dtype of another size, least significant part first.
Value reinterpreted(const Value& x, DType dtype) {
  const auto integer_of = [](DType type) {
    return std::array{DType::u8, DType::i16, DType::i32, DType::i64}.at(std::bit_width(size_of(type)) - 1);
  };
  const auto from = static_cast<int64_t>(size_of(x.dtype()));
  const auto to = static_cast<int64_t>(size_of(dtype));
  if (from == to) return bitcast(x, dtype);
  const Value bits = bitcast(x, integer_of(x.dtype()));
  const Shape leading = part_of(x.shape(), 0, x.rank() - 1);
  if (from > to) {
    const Value shifts = iota(*x.graph, from / to, bits.dtype()) * static_cast<double>(8 * to);
    const Value parts = cast(binary(Function::shift_right, unsqueeze(bits, x.rank()), shifts), integer_of(dtype));
    return bitcast(reshape(parts, joined(leading, {x.size(-1) * (from / to)})), dtype);
  }
  const Value parts = cast(reshape(bits, joined(leading, {x.size(-1) / (to / from), to / from})), integer_of(dtype));
  const Value unsigned_parts = parts & fill(*x.graph, (int64_t{1} << (8 * from)) - 1, parts.dtype());
  const Value shifts = iota(*x.graph, to / from, parts.dtype()) * static_cast<double>(8 * from);
  return bitcast(sum_over(binary(Function::shift_left, unsigned_parts, shifts), {x.rank()}), dtype);
}

Item view_of(Call& call) {
  if (!call.takes("dtype")) return viewed_as(call, requested_shape(call));
  for (const formats::Declaration* side : {call.same().handle()->declared, call.declared_result()}) {
    if (side != nullptr && side->dtype && narrowed(*side->dtype) != side->dtype)
      refuse("the bits of {}, which is computed as {}", name_of(*side->dtype), name_of(narrowed(*side->dtype)));
  }
  return call.alias(
      [dtype = call.dtype("dtype", DType::f32)](const Value& x) { return reinterpreted(x, dtype); },
      [](const Value& whole, const Value& part) { return reshape(reinterpreted(part, whole.dtype()), whole.shape()); });
}

Item flattened(Call& call) {
  const Shape shape = at_least_1d(call.input()).shape();
  const int rank = static_cast<int>(shape.size());
  const int first = call.takes("start_dim") ? call.axis("start_dim", rank) : 0;
  const int last = call.takes("end_dim") ? call.axis("end_dim", rank) + 1 : rank;
  return reshaped_as(call, joined(joined(part_of(shape, 0, first), {element_count(part_of(shape, first, last))}),
                                  part_of(shape, last, rank)));
}

/// This is `contiguous().view(-1)`, so it also copies evenly spaced elements, which `flatten` would view.
Item raveled(Call& call) {
  const Item result = flattened(call);
  const formats::TypicalLayout* input = layout_of(call.same().handle()->declared);
  if (input == nullptr) return result;
  for (size_t d = input->sizes.size(); d-- > 0;) {
    if (input->sizes[d] != 1) return input->strides[d] == 1 ? result : result.tensor();
  }
  return result;
}

Item unflattened(Call& call) {
  const Value x = call.input();
  const int axis = call.axis("dim", x.rank());
  const Shape middle = inferred(call.sizes("sizes"), {x.size(axis)});
  return viewed_as(call, joined(joined(part_of(x.shape(), 0, axis), middle), part_of(x.shape(), axis + 1, x.rank())));
}

Item squeezed(Call& call) {
  const Value x = call.input();
  const bool squeezes_none = call.has("dim") && call.sizes("dim").empty();
  std::vector<int> dropped = squeezes_none ? std::vector<int>() : call.axes("dim", x.rank());
  for (const int axis : dropped) {
    const Expr size = x.size(axis);
    if (!size.is_constant())
      call.graph_state.require(
          1 - is_equal(size, 1),
          "squeeze: a size that was not 1 in the export must not be 1, since that would change the rank");
  }
  std::erase_if(dropped, [&](int axis) { return x.size(axis) != Expr(1); });
  return viewed_as(call, pick(x.shape(), other_axes(dropped, x.rank())));
}

Item unsqueezed(Call& call) {
  return call.alias([axis = call.axis("dim", call.input().rank() + 1)](const Value& x) { return unsqueeze(x, axis); });
}

Item in_order(Call& call, const std::vector<int>& order) {
  return call.alias([order](const Value& x) { return permute(x, order); });
}

std::vector<int> listed_axes(Call& call, Call::Name name) {
  std::vector<int> axes;
  for (const int64_t dimension : call.integers(name)) axes.push_back(wrap_axis(dimension, call.input().rank()));
  return axes;
}

Item permuted(Call& call) { return in_order(call, listed_axes(call, "dims")); }

Item with_swapped(Call& call, int a, int b) {
  return a == b ? call.same() : call.alias([=](const Value& x) { return transpose(x, a, b); });
}

Item transposed(Call& call) {
  const int rank = call.input().rank();
  return with_swapped(call, call.axis(call.name_at(1), rank), call.axis(call.name_at(2), rank));
}

Item matrix_transposed(Call& call) {
  const int rank = call.input().rank();
  return rank < 2 ? call.same() : with_swapped(call, rank - 2, rank - 1);
}

Item conjugate_view(const Item& tensor) {
  if (!is_complex(tensor.tensor().dtype())) return tensor;
  return std::make_shared<Alias>(tensor.handle(), conjugate,
                                 [](const Value& /*whole*/, const Value& part) { return conjugate(part); });
}

Item reversed(Call& call) {
  std::vector<int> order = all_axes(call.input());
  std::ranges::reverse(order);
  return in_order(call, order);
}

Item moved(Call& call) {
  const int rank = call.input().rank();
  const std::vector<int> sources = listed_axes(call, "source");
  const std::vector<int> destinations = listed_axes(call, "destination");
  if (rank == 0) return call.same();
  std::vector<int> order(rank);
  for (size_t i = 0; i < sources.size(); ++i) order[destinations.at(i)] = sources[i];
  const std::vector<int> free = other_axes(destinations, rank);
  const std::vector<int> rest = other_axes(sources, rank);
  for (size_t i = 0; i < rest.size(); ++i) order[free.at(i)] = rest[i];
  return in_order(call, order);
}

Item expanded(Call& call) {
  call.ignore({"implicit"});
  Shape shape = call.takes("other") ? call.tensor("other").shape() : call.sizes("size");
  const int rank = static_cast<int>(shape.size());
  for (int d = 0; d < rank; ++d) {
    if (shape[d] == Expr(-1)) shape[d] = call.input().size(d - rank);
  }
  return call.alias([shape](const Value& x) { return expand(x, shape); });
}

Item part(Call& call, int axis, const Expr& start, const Expr& length) {
  return call.alias([=](const Value& x) { return slice(x, axis, start, length); });
}

Item narrowed_part(Call& call) {
  const int axis = call.axis("dim", call.input().rank());
  const Expr size = call.input().size(axis);
  const Expr start = from_start(call.size("start"), size);
  const Expr length = call.size("length");
  call.graph_state.require(is_less(-1, start) * is_less(start + length, size + 1),
                           "narrow: the part must lie within the tensor");
  return part(call, axis, start, length);
}

Item parts_of_sizes(Call& call, int axis, const Shape& lengths) {
  Item::List parts;
  Expr start = 0;
  for (const Expr& length : lengths) {
    parts.push_back(part(call, axis, start, length));
    start = start + length;
  }
  call.graph_state.require(is_equal(start, call.input().size(axis)), "split: the parts must add up to the whole");
  return parts;
}

/// A list's length is fixed by the export, so it must hold for every size.
int64_t fixed_count(Call& call, const Expr& count) {
  constexpr int64_t most = 1 << 20;
  if (call.graph_state.depends_on_data(count)) refuse("a number of parts that depends on data");
  const int64_t fixed = count.evaluate(call.graph.hints());
  if (fixed < 0 || fixed > most) refuse("{} parts", fixed);
  call.graph_state.require(is_equal(count, fixed),
                           fmt::format("{} must give {} parts, as in the export", call.op(), fixed));
  return fixed;
}

Item split(Call& call) {
  const int axis = call.axis("dim", call.input().rank());
  if (call.item(call.name_at(1)).as<Item::List>() != nullptr)
    return parts_of_sizes(call, axis, call.sizes(call.name_at(1)));
  const Expr size = call.input().size(axis);
  if (size == Expr(0)) {
    call.ignore({"split_size"});
    return parts_of_sizes(call, axis, Shape(call.takes("chunks") ? fixed_count(call, call.size("chunks")) : 1, 0));
  }
  const Expr length = call.takes("chunks") ? ceil_div(size, call.size("chunks")) : call.size("split_size");
  Shape lengths(fixed_count(call, max(ceil_div(size, length), 1)) - 1, length);
  lengths.push_back(size - length * std::ssize(lengths));
  return parts_of_sizes(call, axis, lengths);
}

Item split_at(Call& call, int axis) {
  const Call::Name name = call.name_at(1);
  if (name == "tensor_indices_or_sections") refuse("positions in a tensor; pass them as a list");
  if (name == "sections") {
    const Expr size = call.input().size(axis);
    Shape lengths(fixed_count(call, call.size(name)));
    const int64_t count = std::ssize(lengths);
    for (int64_t i = 0; i < count; ++i) lengths[i] = (size + (count - 1 - i)) / count;
    return parts_of_sizes(call, axis, lengths);
  }
  const Shape starts = joined({0}, call.sizes(name));
  Item::List parts;
  for (size_t i = 0; i < starts.size(); ++i) {
    const std::optional<Expr> end = i + 1 < starts.size() ? std::optional(starts[i + 1]) : std::nullopt;
    parts.push_back(call.alias([=, start = starts[i]](const Value& x) { return python_slice(x, axis, start, end); }));
  }
  return parts;
}

Item unbound(Call& call) {
  const int axis = call.axis("dim", call.input().rank());
  Item::List parts(fixed_count(call, call.input().size(axis)));
  for (int64_t i = 0; i < std::ssize(parts); ++i)
    parts[i] = call.alias([=](const Value& x) { return element_at(x, axis, i); });
  return parts;
}

Item unfolded(Call& call) {
  const int axis = call.axis("dimension", call.input().rank());
  return call.alias([axis, size = call.size("size"), step = call.size("step")](const Value& x) {
    if (x.rank() == 0) return slice(flat(x), 0, 0, size);
    const Shape shape = joined(with_size(x.shape(), axis, (x.size(axis) - size) / step + 1), {size});
    const Index place = axes_of(shape);
    return view(x, shape, {with_size(part_of(place, 0, x.rank()), axis, place[axis] * step + place.back())});
  });
}

Item each_tensor(Call& call, const std::function<Value(const Value&, int position)>& step) {
  if (!call.takes("tensors")) return call.alias([step](const Value& x) { return step(x, 0); });
  Item::List results;
  for (const Item& tensor : call.item("tensors").list()) {
    const int position = static_cast<int>(results.size());
    results.emplace_back(std::make_shared<Alias>(tensor.handle(), [=](const Value& x) { return step(x, position); }));
  }
  return results;
}

template <int Rank>
Item with_least_rank(Call& call) {
  return each_tensor(call, [](Value x, int /*position*/) {
    while (x.rank() < Rank) x = unsqueeze(x, x.rank() == 2 ? 2 : 0);
    return x;
  });
}

Item broadcast_together(Call& call) {
  Shape shape;
  for (const Value& x : call.tensors("tensors")) shape = broadcast_shapes(shape, x.shape());
  return each_tensor(call, [shape](const Value& x, int /*position*/) { return expand(x, shape); });
}

Item mesh_grid(Call& call) {
  Shape shape;
  for (const Value& x : call.tensors("tensors")) shape.push_back(element_count(x.shape()));
  const bool swaps = call.text("indexing") == "xy" && shape.size() > 1;
  if (swaps) std::swap(shape[0], shape[1]);
  return each_tensor(call, [=](const Value& x, int position) {
    return expand(along(x, swaps && position < 2 ? 1 - position : position, static_cast<int>(shape.size())), shape);
  });
}

Item identical(Call& call) { return call.same(); }
Item sliced(Call& call) { return call.alias(slice_step(call)); }
Item selected(Call& call) { return call.alias(select_step(call)); }
Item diagonal(Call& call) { return call.alias(diagonal_step(call)); }

}  // namespace

Lowerings view_lowerings() {
  return {
      {"alias detach lift_fresh positive resolve_conj resolve_neg", identical},
      {"view view_as _unsafe_view", view_of},
      {"reshape reshape_as", [](Call& call) { return reshaped_as(call, requested_shape(call)); }},
      {"flatten", flattened},
      {"ravel", raveled},
      {"unflatten", unflattened},
      {"squeeze", squeezed},
      {"unsqueeze", unsqueezed},
      {"permute", permuted},
      {"transpose swapaxes swapdims", transposed},
      {"t mT", matrix_transposed},
      {"mH adjoint matrix_H", [](Call& call) { return conjugate_view(matrix_transposed(call)); }},
      {"conj _conj", [](Call& call) { return conjugate_view(call.same()); }},
      {"numpy_T", reversed},
      {"movedim moveaxis", moved},
      {"expand expand_as broadcast_to", expanded},
      {"slice", sliced},
      {"select", selected},
      {"narrow", narrowed_part},
      {"diagonal linalg_diagonal", diagonal},
      {"unfold", unfolded},
      {"split split_with_sizes chunk unsafe_split unsafe_split_with_sizes unsafe_chunk", split},
      {"tensor_split", [](Call& call) { return split_at(call, call.axis("dim", call.input().rank())); }},
      {"vsplit", [](Call& call) { return split_at(call, 0); }},
      {"hsplit", [](Call& call) { return split_at(call, call.input().rank() > 1 ? 1 : 0); }},
      {"dsplit", [](Call& call) { return split_at(call, 2); }},
      {"unbind", unbound},
      {"atleast_1d", with_least_rank<1>},
      {"atleast_2d", with_least_rank<2>},
      {"atleast_3d", with_least_rank<3>},
      {"broadcast_tensors", broadcast_together},
      {"meshgrid", mesh_grid},
      {"clone alias_copy detach_copy lift_fresh_copy", copied<identical>},
      {"view_copy", copied<view_of>},
      {"squeeze_copy", copied<squeezed>},
      {"unsqueeze_copy", copied<unsqueezed>},
      {"permute_copy", copied<permuted>},
      {"transpose_copy", copied<transposed>},
      {"t_copy", copied<matrix_transposed>},
      {"expand_copy", copied<expanded>},
      {"slice_copy", copied<sliced>},
      {"select_copy", copied<selected>},
      {"narrow_copy", copied<narrowed_part>},
      {"diagonal_copy", copied<diagonal>},
      {"unfold_copy", copied<unfolded>},
      {"split_copy split_with_sizes_copy", copied<split>},
      {"unbind_copy", copied<unbound>},
  };
}

}  // namespace pumice::aten

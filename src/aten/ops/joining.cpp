// Copies that only move elements: concatenation, padding, repetition, flips, shuffles and triangles.
#include <algorithm>

#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

std::vector<Value> promoted_parts(Call& call) {
  std::vector<Value> parts = call.tensors("tensors");
  DType dtype = parts.at(0).dtype();
  for (const Value& part : parts) dtype = promote(dtype, part.dtype());
  for (Value& part : parts) part = cast(part, dtype);
  return parts;
}

Value concatenate(std::vector<Value> parts, int64_t dimension) {
  const Value first = parts.at(0);
  // PyTorch skips empty vectors, whatever the rank of the other parts.
  std::erase_if(parts, [](const Value& part) { return part.shape() == Shape{0}; });
  return parts.empty() ? first : concat(parts, wrap_axis(dimension, parts[0].rank()));
}

Item stack(Call& call) {
  std::vector<Value> parts = promoted_parts(call);
  const int axis = call.axis("dim", parts[0].rank() + 1);
  for (Value& part : parts) part = unsqueeze(part, axis);
  return concat(parts, axis);
}

Item stack_by_name(Call& call) {
  std::vector<Value> parts = promoted_parts(call);
  const bool is_vertical = call.op() == "vstack" || call.op() == "row_stack";
  const bool is_deep = call.op() == "dstack";
  for (Value& part : parts) {
    part = at_least_1d(part);
    if (part.rank() == 1 && call.op() != "hstack") part = unsqueeze(part, is_vertical || is_deep ? 0 : 1);
    if (part.rank() == 2 && is_deep) part = unsqueeze(part, 2);
  }
  return concatenate(parts, is_deep ? 2 : (is_vertical || parts[0].rank() == 1 ? 0 : 1));
}

Item padded(Call& call) {
  const Value x = call.input();
  const Shape amounts = call.sizes(call.name_at(1));
  Shape before(x.rank()), after(x.rank());
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? before : after).at(x.rank() - 1 - i / 2) = amounts[i];
  const std::string mode = call.takes("mode") ? call.text("mode") : call.op();
  if (mode.starts_with("constant")) {
    const Scalar value = call.has("value") ? call.scalar("value") : Scalar::of_integer(0);
    if (value.literal) return pad(x, before, after, *value.literal);
    const Value is_inside = pad(fill(call.graph, int64_t{1}, DType::boolean, x.shape()), before, after, int64_t{0});
    return select(is_inside, pad(x, before, after, int64_t{0}), value.to_value(call.graph, x.dtype()));
  }
  call.ignore({"value"});
  Shape shape = x.shape();
  for (int d = 0; d < x.rank(); ++d) shape[d] = shape[d] + before[d] + after[d];
  Index index = axes_of(shape);
  for (int d = 0; d < x.rank(); ++d) {
    if (before[d] == Expr(0) && after[d] == Expr(0)) continue;
    const Expr position = index[d] - before[d];
    const Expr last = x.size(d) - 1;
    if (mode.starts_with("refl")) {
      call.graph_state.require(is_less(max(before[d], after[d]), x.size(d)),
                               "reflection padding must be smaller than the dimension");
      const Expr mirrored = max(position, -position);
      index[d] = min(mirrored, 2 * last - mirrored);
    } else if (mode.starts_with("repl")) {
      index[d] = min(max(position, 0), last);
    } else if (mode.ends_with("circular")) {
      // Negative amounts crop before the rest wraps around.
      const Expr first = max(-before[d], 0);
      index[d] = first + (position - first) % (x.size(d) - first - max(-after[d], 0));
    } else {
      refuse("the mode '{}'", mode);
    }
  }
  return view(x, shape, {index});
}

Item repeated(Call& call) {
  Shape counts = call.sizes(call.name_at(1));
  const size_t rank = std::max(counts.size(), call.input().shape().size());
  counts = joined(Shape(rank - counts.size(), 1), counts);
  const Shape sizes = joined(Shape(rank - call.input().rank(), 1), call.input().shape());
  Shape shape(rank);
  for (size_t d = 0; d < rank; ++d) shape[d] = sizes[d] * counts[d];
  Index index = axes_of(shape);
  for (size_t d = 0; d < rank; ++d) index[d] = sizes[d] == Expr(0) ? 0 : index[d] % sizes[d];
  return view(reshape(call.input(), sizes), shape, {index});
}

Value flipped(Value x, const std::vector<int>& axes) {
  Index index = axes_of(x.shape());
  for (const int axis : axes) index.at(axis) = x.size(axis) - 1 - index.at(axis);
  return view(x, x.shape(), {.index = index, .inverse = index});
}

Item flip(Call& call) {
  return call.sizes("dims").empty() ? call.input() : flipped(call.input(), call.axes("dims", call.input().rank()));
}

Item rotated(Call& call) {
  const Value x = call.input();
  const std::vector<int64_t> plane = call.integers("dims", 2);
  const int a = wrap_axis(plane[0], x.rank());
  const int b = wrap_axis(plane[1], x.rank());
  const int64_t turns = (call.integer("k") % 4 + 4) % 4;
  if (turns % 2 == 0) return turns == 0 ? x : flipped(x, {a, b});
  return transpose(flipped(x, {turns == 1 ? b : a}), a, b);
}

Item rolled(Call& call) {
  const Shape shifts = call.sizes("shifts");
  std::vector<int64_t> dimensions = call.integers("dims");
  Value x = dimensions.empty() ? flat(call.input()) : call.input();
  if (dimensions.empty()) dimensions = {0};
  if (element_count(x.shape()) == Expr(0) || x.rank() == 0) return call.input();
  op::View map{.index = axes_of(x.shape()), .inverse = axes_of(x.shape())};
  for (size_t i = 0; i < dimensions.size(); ++i) {
    const int axis = wrap_axis(dimensions[i], x.rank());
    map.index[axis] = (map.index[axis] - shifts.at(i)) % x.size(axis);
    (*map.inverse)[axis] = ((*map.inverse)[axis] + shifts.at(i)) % x.size(axis);
  }
  return reshape(view(x, x.shape(), map), call.input().shape());
}

/// Splits the last three dimensions into `parts`, reorders those and joins them into `result`.
Value shuffled(const Value& x, const Shape& parts, const std::vector<int>& order, const Shape& result) {
  const Shape leading = part_of(x.shape(), 0, x.rank() - 3);
  std::vector<int> whole_order = axis_range(0, x.rank() - 3);
  for (const int axis : order) whole_order.push_back(x.rank() - 3 + axis);
  return reshape(permute(reshape(x, joined(leading, parts)), whole_order), joined(leading, result));
}

Item pixel_shuffle(Call& call) {
  const Value x = call.input();
  const Expr factor = call.size("upscale_factor");
  const Expr channels = x.size(-3) / (factor * factor);
  return shuffled(x, {channels, factor, factor, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2},
                  {channels, x.size(-2) * factor, x.size(-1) * factor});
}

Item pixel_unshuffle(Call& call) {
  const Value x = call.input();
  const Expr factor = call.size("downscale_factor");
  const Expr height = x.size(-2) / factor;
  const Expr width = x.size(-1) / factor;
  return shuffled(x, {x.size(-3), height, factor, width, factor}, {0, 2, 4, 1, 3},
                  {x.size(-3) * factor * factor, height, width});
}

Item channel_shuffle(Call& call) {
  const Value x = call.input();
  const Expr groups = call.size("groups");
  const Shape parts = joined({x.size(0), groups, x.size(1) / groups}, part_of(x.shape(), 2, x.rank()));
  return reshape(transpose(reshape(x, parts), 1, 2), x.shape());
}

Item triangle(Call& call) {
  const Value x = call.input();
  const Index place = axes_of(x.shape());
  const Expr above = place.at(x.rank() - 1) - place.at(x.rank() - 2) - call.size("diagonal");
  return view(x, x.shape(), {place, {call.op() == "triu" ? above : -above}});
}

Value embed_diagonal(const Value& x, const Expr& offset, int row_axis, int column_axis) {
  const std::vector<int> others = other_axes({row_axis, column_axis}, x.rank() + 1);
  Shape shape(x.rank() + 1, x.size(-1) + max(offset, -offset));
  for (size_t d = 0; d < others.size(); ++d) shape[others[d]] = x.size(static_cast<int>(d));
  const Index place = axes_of(shape);
  const Expr distance = place[column_axis] - place[row_axis] - offset;
  return view(x, shape,
              {joined(pick(place, others), {min(min(place[row_axis], place[column_axis]), x.size(-1) - 1)}),
               {distance, -distance}});
}

Item diagonal_matrices(Call& call) {
  const int rank = call.input().rank() + 1;
  return embed_diagonal(call.input(), call.size("offset"), call.axis("dim1", rank), call.axis("dim2", rank));
}

Item diag(Call& call) {
  const Value x = call.op() == "diagflat" ? flat(call.input()) : call.input();
  const int64_t offset = call.integer(call.name_at(1));
  return x.rank() == 1 ? embed_diagonal(x, offset, 0, 1) : diagonal_of(x, offset, 0, 1);
}

Item differences(Call& call) {
  const DType dtype = call.promoted({"prepend", "self", "append"});
  const int axis = call.axis("dim", call.input().rank());
  if (call.integer("n") == 0) return call.input();
  std::vector<Value> parts;
  for (const Call::Name name : {"prepend", "self", "append"}) {
    if (call.has(name)) parts.push_back(call.operand(name, dtype));
  }
  Value x = concat(parts, axis);
  for (int64_t i = 0; i < call.integer("n") && x.size(axis) != Expr(0); ++i) {
    x = binary(dtype == DType::boolean ? Function::bit_xor : Function::sub, python_slice(x, axis, 1, std::nullopt),
               python_slice(x, axis, 0, -1));
  }
  return x;
}

Item block_diagonal(Call& call) {
  std::vector<Value> blocks = promoted_parts(call);
  Expr width = 0;
  for (Value& block : blocks) {
    if (block.rank() < 2) block = unsqueeze(flat(block), 0);
    width = width + block.size(1);
  }
  Expr start = 0;
  for (Value& block : blocks) {
    const Expr end = start + block.size(1);
    block = pad(block, {0, start}, {0, width - end}, int64_t{0});
    start = end;
  }
  return concat(blocks, 0);
}

Item cartesian_product(Call& call) {
  std::vector<Value> columns = call.tensors("tensors");
  if (columns.size() == 1) return call.item("tensors").list()[0];
  Shape shape;
  for (const Value& column : columns) shape.push_back(column.size(0));
  const int rank = static_cast<int>(shape.size());
  for (int d = 0; d < rank; ++d) columns[d] = unsqueeze(flat(expand(along(columns[d], d, rank), shape)), 1);
  return concat(columns, 1);
}

}  // namespace

Lowerings joining_lowerings() {
  return {
      {"cat concat concatenate",
       [](Call& call) -> Item { return concatenate(promoted_parts(call), call.integer("dim")); }},
      {"stack", stack},
      {"hstack vstack row_stack dstack column_stack", stack_by_name},
      {"pad constant_pad_nd _pad_circular reflection_pad1d reflection_pad2d reflection_pad3d", padded},
      {"replication_pad1d replication_pad2d replication_pad3d", padded},
      {"repeat tile", repeated},
      {"flip", flip},
      {"flipud", [](Call& call) -> Item { return flipped(call.input(), {0}); }},
      {"fliplr", [](Call& call) -> Item { return flipped(call.input(), {1}); }},
      {"rot90", rotated},
      {"roll", rolled},
      {"pixel_shuffle", pixel_shuffle},
      {"pixel_unshuffle", pixel_unshuffle},
      {"channel_shuffle native_channel_shuffle", channel_shuffle},
      {"tril triu", triangle},
      {"diag_embed", diagonal_matrices},
      {"diag diagflat", diag},
      {"diff", differences},
      {"block_diag", block_diagonal},
      {"cartesian_prod", cartesian_product},
  };
}

}  // namespace pumice::aten

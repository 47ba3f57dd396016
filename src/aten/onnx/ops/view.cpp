// Ops that only move elements. Their axes are inputs in newer opsets, so they may depend on data.
#include <algorithm>

#include "aten/formulas/positions.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

/// `count / element_count(known)`. Common factors are cancelled first, since a quotient of products does not simplify.
Expr inferred_size(Shape sizes, const Shape& known) {
  Expr divisor = 1;
  for (const Expr& size : known) {
    const auto same = std::ranges::find(sizes, size);
    if (same != sizes.end() && size != 0)
      sizes.erase(same);
    else
      divisor = compute("mul", {Number::of_integer(divisor), Number::of_integer(size)}).integer();
  }
  const Expr count = element_count(sizes);
  if (divisor.is_constant()) return count / max(divisor, 1);
  const Expr ratio = count.divisor() / std::max<int64_t>(divisor.divisor(), 1);
  return ratio * divisor == count ? ratio : count / max(divisor, 1);
}

Results reshape_node(NodeCall& call) {
  const Value x = call.tensor(0);
  Shape shape = call.sizes(1);
  Shape is_inferred, known;
  if (shape.size() > formats::onnx::highest_rank) refuse("a result of {} dimensions", shape.size());
  const bool copies_zeros = !call.flag("allowzero");
  for (int d = 0; d < std::ssize(shape); ++d) {
    Expr& size = shape[d];
    // A size that was taken from some tensor is meant as it is, even if it is 0.
    const bool may_be_code = size.is_constant() || (size.range().low < -1 && call.graph_state.depends_on_data(size));
    if (copies_zeros && may_be_code && d < x.rank()) size = choose(is_equal(size, 0), x.size(d), size);
    size = plain(call, size);
    is_inferred.push_back(may_be_code ? is_equal(size, -1) : 0);
    known.push_back(valid_size(call, choose(is_inferred.back(), 1, size)));
  }
  const Expr inferred = plain(call, inferred_size(x.shape(), known));
  for (size_t d = 0; d < shape.size(); ++d) shape[d] = plain(call, choose(is_inferred[d], inferred, known[d]));
  return reshaped(call, x, shape);
}

Results flatten_node(NodeCall& call) {
  const Value x = call.tensor(0);
  const int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : wrap_axis(given, x.rank());
  return reshape(x, {element_count(part_of(x.shape(), 0, axis)), element_count(part_of(x.shape(), axis, x.rank()))});
}

Results squeeze(NodeCall& call) {
  const Value x = call.tensor(0);
  Shape axes = call.sizes(1, "axes");
  const bool takes_all = axes.empty();
  for (int d = 0; takes_all && d < x.rank(); ++d) {
    // The rank is settled at load, so a dynamic size must stay.
    if (x.size(d) == 1)
      axes.emplace_back(d);
    else
      call.require(1 - is_equal(x.size(d), 1), "a dynamic size must not be 1, since the node does not name its axes");
  }
  return reshaped(
      call, x, unflagged(call, x.shape(), axis_flags(call, axes, x.rank()), x.rank() - static_cast<int>(axes.size())));
}

Results unsqueeze_node(NodeCall& call) {
  const Value x = call.tensor(0);
  const Shape axes = call.sizes(1, "axes");
  if (axes.size() > formats::onnx::highest_rank) refuse("{} new dimensions", axes.size());
  Shape shape;
  Expr position = 0;
  for (const Expr& is_new : axis_flags(call, axes, x.rank() + static_cast<int>(axes.size()))) {
    Expr size = is_new;
    for (int d = 0; d < x.rank(); ++d) size = size + x.size(d) * min(1 - is_new, is_equal(position, d));
    shape.push_back(plain(call, size));
    position = position + 1 - is_new;
  }
  return reshaped(call, x, shape);
}

Results transpose_node(NodeCall& call) {
  const Operand& x = call.operand(0);
  std::vector<int> order = all_axes(x.tensor());
  std::ranges::reverse(order);
  return Operand(permute(x.tensor(), call.has("perm") ? wrapped_axes(call.integers("perm"), x.tensor().rank()) : order),
                 x.packed_bits);
}

Results expand_node(NodeCall& call) {
  const Value x = call.tensor(0);
  Shape shape = call.sizes(1);
  shape = joined(Shape(std::max<int64_t>(x.rank() - std::ssize(shape), 0), 1), shape);
  for (int d = 0; d < std::ssize(shape); ++d) {
    const int own = d + x.rank() - static_cast<int>(shape.size());
    const Expr size = own >= 0 ? x.size(own) : 1, wanted = valid_size(call, shape[d]);
    shape[d] = size == wanted ? size : choose(is_equal(wanted, 1), size, wanted);
    if (size.is_constant()) shape[d] = size == 1 ? wanted : size;
    if (size.is_constant() && size != 1)
      call.require(max(is_equal(wanted, 1), is_equal(wanted, size)), "the shapes must broadcast");
  }
  return broadcast_to(call, x, shape, true);
}

Results tile(NodeCall& call) {
  const Value x = call.tensor(0);
  const Shape repeats = call.sizes(1);
  if (std::ssize(repeats) != x.rank()) refuse("{} repeats for {} dimensions", repeats.size(), x.rank());
  Shape apart, wide, shape;
  for (int d = 0; d < x.rank(); ++d) {
    apart.insert(apart.end(), {1, x.size(d)});
    wide.insert(wide.end(), {valid_size(call, repeats[d]), x.size(d)});
    shape.push_back(
        compute("mul", {Number::of_integer(wide[wide.size() - 2]), Number::of_integer(x.size(d))}).integer());
  }
  return reshape(expand(reshape(x, apart), wide), shape);
}

Results split(NodeCall& call) {
  const Value x = call.tensor(0);
  const int axis = call.axis(x.rank(), 0);
  const auto count = static_cast<int64_t>(call.output_count());
  call.ignore({"num_outputs"});
  Shape lengths = call.sizes(1, "split");
  const Expr size = x.size(axis), even = ceil_div(size, std::max<int64_t>(count, 1));
  const bool is_even = lengths.empty();
  for (int64_t i = 0; is_even && i < count; ++i) lengths.push_back(i + 1 < count ? even : size - even * i);
  Expr total = 0;
  for (Expr& length : lengths) total = total + (length = valid_size(call, length));
  const Value whole = with_shape(call, x, with_size(x.shape(), axis, total));
  std::vector<Value> parts;
  Expr start = 0;
  for (const Expr& length : lengths) {
    parts.push_back(slice(whole, axis, start, length));
    start = start + length;
  }
  return parts;
}

struct Cut {
  Expr start, length, step;
};

Cut cut_of(NodeCall& call, const Expr& size, const Expr& start, const Expr& end, const Expr& step) {
  const Expr is_backwards = is_less(step, 0);
  const auto bound = [&](const Expr& given, const Expr& low) {
    // Converters also spell "to the end" as the greatest int32.
    if (given.range().low >= INT32_MAX) return size - is_backwards;
    if (given.range().high <= -INT32_MAX) return low;
    return plain(call, min(max(from_start(given, size), low), size - is_backwards));
  };
  const Expr first = bound(start, 0), last = bound(end, -is_backwards);
  const Expr length = ceil_div(max(choose(is_backwards, first - last, last - first), 0), max(max(step, -step), 1));
  return {first, length, length == 1 ? 1 : step};
}

Results slice_node(NodeCall& call) {
  Value x = call.tensor(0);
  const auto bounds = [&](size_t position, const char* name) {
    if (!call.has(name)) return call.sizes(position);
    Shape all;
    for (const int64_t bound : call.attribute(name).integers)
      all.emplace_back(std::clamp<int64_t>(bound, -INT32_MAX, INT32_MAX));
    return all;
  };
  const Shape starts = bounds(1, "starts"), ends = bounds(2, "ends"), axes = call.sizes(3, "axes"),
              steps = call.sizes(4);
  if (std::ssize(starts) > x.rank()) refuse("{} starts for {} dimensions", starts.size(), x.rank());
  for (size_t k = 0; k < starts.size(); ++k) {
    const Shape flags = axis_flags(call, axes.empty() ? static_cast<int64_t>(k) : axes.at(k), x.rank());
    const Expr step = steps.empty() ? 1 : max(min(steps.at(k), INT32_MAX), -INT32_MAX);
    call.require(1 - is_equal(step, 0), "a step must not be 0");
    for (int d = 0; d < x.rank(); ++d) {
      if (flags[d] == 0) continue;
      const Cut cut = cut_of(call, x.size(d), starts[k], ends.at(k), step);
      const auto chosen = [&](const Expr& own, const Expr& otherwise) {
        return plain(call, choose(flags[d], plain(call, own), otherwise));
      };
      x = slice(x, d, chosen(cut.start, 0), max(chosen(cut.length, x.size(d)), 0), chosen(cut.step, 1));
    }
  }
  return x;
}

enum class Padding : uint8_t { constant, reflect, edge, wrap };

/// `amount` is the greater of the two sides'.
Expr source_of(Padding mode, const Expr& position, const Expr& size, const Expr& amount) {
  if (mode == Padding::edge) return max(min(position, size - 1), 0);
  if (mode == Padding::wrap) return position % max(size, 1);
  const Expr period = max(2 * size - 2, 1);
  const Expr folded = proves_less_equal(amount + 1, size) ? max(position, -position) : position % period;
  return min(folded, period - folded);
}

Results pad_node(NodeCall& call) {
  const Value x = call.tensor(0);
  const Shape amounts = call.sizes(1, "pads"), axes = call.sizes(3);
  const size_t count = amounts.size() / 2;
  if (amounts.size() != 2 * (axes.empty() ? x.shape().size() : axes.size()) || count > x.shape().size())
    refuse("{} amounts of padding for {} dimensions", amounts.size(), x.rank());
  Shape before(x.rank()), after(x.rank()), shape = x.shape();
  for (size_t k = 0; k < count; ++k) {
    const Shape flags = axis_flags(call, axes.empty() ? static_cast<int64_t>(k) : axes[k], x.rank());
    for (int d = 0; d < x.rank(); ++d) {
      before[d] = choose(flags[d], amounts[k], before[d]);
      after[d] = choose(flags[d], amounts[count + k], after[d]);
    }
  }
  for (int d = 0; d < x.rank(); ++d) {
    shape[d] = valid_size(call, x.size(d) + before[d] + after[d]);
    after[d] = shape[d] - x.size(d) - before[d];
  }
  const auto mode = static_cast<Padding>(call.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  const Value filling = call.has(2) ? reshaped(call, call.tensor(2), {}) : number_like(x, call.real("value", 0));
  if (mode == Padding::constant) {
    if (const auto* same = filling.node().as<op::Fill>()) return pad(x, before, after, same->value);
    const Value is_inside = pad(fill(call.graph, int64_t{1}, DType::boolean, x.shape()), before, after, int64_t{0});
    return select(is_inside, pad(x, before, after, int64_t{0}), filling);
  }
  op::View map{axes_of(shape)};
  for (int d = 0; d < x.rank(); ++d) {
    if (before[d] == 0 && after[d] == 0) continue;
    // Negative padding crops first.
    const Expr first = max(-before[d], 0), kept = x.size(d) - first - max(-after[d], 0);
    call.require(is_less(0, kept), "there must be elements to pad with");
    map.index[d] = first + source_of(mode, map.index[d] - max(before[d], 0), kept, max(before[d], after[d]));
    if (call.graph_state.is_conditional() || call.graph_state.depends_on_data(kept)) map.conditions.push_back(kept - 1);
  }
  return view(x, shape, map);
}

Results center_crop_or_pad(NodeCall& call) {
  const Value x = call.tensor(0);
  const std::vector<int> axes = call.has("axes") ? wrapped_axes(call.integers("axes"), x.rank()) : all_axes(x);
  const Shape sizes = call.sizes(1);
  Shape before(x.rank()), after(x.rank());
  for (size_t k = 0; k < axes.size(); ++k) {
    const Expr more = valid_size(call, sizes.at(k)) - x.size(axes[k]);
    before[axes[k]] = max(more, 0) / 2 - max(-more, 0) / 2;
    after[axes[k]] = more - before[axes[k]];
  }
  return pad(x, before, after, int64_t{0});
}

Results move_blocks(NodeCall& call) {
  const Value x = call.tensor(0);
  const int64_t block = call.integer("blocksize");
  if (block < 1 || block > 1 << 16 || x.rank() != 4)
    refuse("blocks of {} in a tensor of {} dimensions", block, x.rank());
  const bool has_channels_first = call.choice("mode", {"DCR", "CRD"}) == 1;
  const Expr images = x.size(0), channels = x.size(1), height = x.size(2), width = x.size(3);
  if (call.op() == "SpaceToDepth") {
    const Value apart = reshaped(call, x, {images, channels, height / block, block, width / block, block});
    return reshape(permute(apart, has_channels_first ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 3, 5, 1, 2, 4}),
                   {images, channels * block * block, height / block, width / block});
  }
  const Expr left = channels / (block * block);
  const Value moved = has_channels_first
                          ? permute(reshaped(call, x, {images, left, block, block, height, width}), {0, 1, 4, 2, 5, 3})
                          : permute(reshaped(call, x, {images, block, block, left, height, width}), {0, 3, 4, 1, 5, 2});
  return reshape(moved, {images, left, height * block, width * block});
}

Results triangle(NodeCall& call) {
  const Value x = call.tensor(0);
  const Shape matrix = part_of(x.shape(), x.rank() - 2, x.rank());
  const Expr above = axes_of(matrix)[1] - axes_of(matrix)[0] - (call.has(1) ? call.size(1) : 0);
  const Expr is_dropped = call.flag("upper", true) ? is_less(above, 0) : is_less(0, above);
  return replace(x, index_value(call.graph, is_dropped, DType::boolean, matrix), 0);
}

}  // namespace

NodeLowerings view_nodes() {
  return {
      {"Reshape", reshape_node},
      {"Flatten", flatten_node},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze_node},
      {"Transpose", transpose_node},
      {"Expand", expand_node},
      {"Tile", tile},
      {"Split", split},
      {"Slice", slice_node},
      {"Pad", pad_node},
      {"CenterCropPad", center_crop_or_pad},
      {"DepthToSpace SpaceToDepth", move_blocks},
      {"Trilu", triangle},
  };
}

}  // namespace pumice::aten::onnx

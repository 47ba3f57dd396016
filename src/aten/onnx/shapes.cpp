#include "aten/onnx/shapes.h"

#include <algorithm>

#include "aten/size_names.h"

namespace pumice::aten::onnx {
namespace {

/// A guard refuses the inputs before anything runs. A check does not, so the run must stay within its tensors.
bool is_checked_late(NodeCall& call, const Expr& holds) {
  return holds.range().low <= 0 && (call.graph_state.is_conditional() || call.graph_state.depends_on_data(holds));
}

void require_fit(NodeCall& call, const Expr& holds, const Value& x, const Shape& shape) {
  if (holds.range().low > 0) return;
  call.require(holds, with_size_names(call.graph,
                                      fmt::format("the shape {} must fit {}", to_string(x.shape()), to_string(shape))));
}

}  // namespace

Expr choose(const Expr& flag, const Expr& if_one, const Expr& if_zero) {
  if (flag.is_constant()) return flag.value() != 0 ? if_one : if_zero;
  const auto number = Number::of_integer;
  return compute("where", {number(flag), number(if_one), number(if_zero)}).integer();
}

Expr plain(NodeCall& call, const Expr& size) {
  constexpr int64_t most_atoms = 24;
  if (size.atom_count() <= most_atoms || !call.graph_state.depends_on_data(size)) return size;
  const auto counted = [&](const Expr& count) {
    const int64_t most = count.range().high;
    return call.graph_state.count_of(index_value(call.graph, count, DType::i64),
                                     most < Range::unbounded ? std::optional<Expr>(most) : std::nullopt, "size");
  };
  return counted(max(size, 0)) - counted(max(-size, 0));
}

Expr valid_size(NodeCall& call, const Expr& size) {
  constexpr int64_t largest = int64_t{1} << 40;
  if (size.range().low > largest) refuse("the size {}", size.str());
  call.require(is_less(-1, size), "a size must not be negative");
  return is_checked_late(call, is_less(-1, size)) || size.range().low >= 0 ? plain(call, max(size, 0)) : size;
}

Value with_shape(NodeCall& call, const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.rank() != std::ssize(shape)) require_fit(call, 0, x, shape);
  op::View map{.index = axes_of(shape), .inverse = axes_of(x.shape())};
  for (int d = 0; d < x.rank(); ++d) {
    const Expr holds = is_equal(x.size(d), shape.at(d));
    require_fit(call, holds, x, shape);
    if (!is_checked_late(call, holds)) continue;
    map.conditions.push_back(x.size(d) - 1 - map.index[d]);
    map.inverse.reset();
  }
  return view(x, shape, std::move(map));
}

Value reshaped(NodeCall& call, const Value& x, const Shape& shape) {
  const Expr holds = is_equal(element_count(x.shape()), element_count(shape));
  require_fit(call, holds, x, shape);
  return reshape(is_checked_late(call, holds) ? with_shape(call, flat(x), {element_count(shape)}) : x, shape);
}

Value broadcast_to(NodeCall& call, const Value& x, const Shape& shape, bool may_be_one) {
  const int added = static_cast<int>(shape.size()) - x.rank();
  if (added < 0) return broadcast_to(call, reshaped(call, x, part_of(x.shape(), -added, x.rank())), shape, may_be_one);
  Value fitted = x;
  Shape own = x.shape();
  for (int d = 0; d < x.rank(); ++d) {
    const Expr &size = x.size(d), &wanted = shape[d + added];
    if (size == 1 || size == wanted) continue;
    own[d] = wanted;
    if (size.is_constant() || !(may_be_one || (wanted.is_constant() && call.graph_state.depends_on_data(size))))
      continue;
    require_fit(call, max(is_equal(size, 1), is_equal(size, wanted)), x, shape);
    const Shape wider = with_size(fitted.shape(), d, wanted);
    const Index place = axes_of(wider);
    fitted = view(fitted, wider, {with_size(place, d, max(min(place[d], size - 1), 0)), {size - 1}});
  }
  return expand(with_shape(call, fitted, own), shape);
}

Shape common_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return common_shape(b, a);
  Shape shape = a;
  for (size_t d = 0; d < b.size(); ++d) {
    Expr& size = shape[d + a.size() - b.size()];
    // Of two sizes that must be equal, the plainer is kept.
    if (b[d] != 1 && (size == 1 || b[d].atom_count() < size.atom_count())) size = b[d];
  }
  return shape;
}

std::vector<Value> broadcast(NodeCall& call, std::vector<Value> operands) {
  Shape shape;
  for (const Value& operand : operands) shape = common_shape(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast_to(call, operand, shape);
  return operands;
}

Value multiply_matrices(NodeCall& call, const Value& a, const Value& b) {
  if (a.rank() == 0 || b.rank() == 0) refuse("a 0-d factor");
  if (a.rank() == 1) {
    const Value product = multiply_matrices(call, unsqueeze(a, 0), b);
    return element_at(product, product.rank() - std::min(b.rank(), 2), 0);
  }
  if (b.rank() == 1) return element_at(multiply_matrices(call, a, unsqueeze(b, 1)), a.rank() - 1, 0);
  const Expr depth = b.size(-2).atom_count() < a.size(-1).atom_count() ? b.size(-2) : a.size(-1);
  const Value left = with_shape(call, a, with_size(a.shape(), a.rank() - 1, depth));
  const Value right = with_shape(call, b, with_size(b.shape(), b.rank() - 2, depth));
  if (b.rank() == 2) return linear(left, transpose(right, 0, 1), std::nullopt);
  const Shape batch = common_shape(part_of(a.shape(), 0, a.rank() - 2), part_of(b.shape(), 0, b.rank() - 2));
  return matmul(broadcast_to(call, left, joined(batch, {a.size(-2), depth})),
                broadcast_to(call, right, joined(batch, {depth, b.size(-1)})));
}

Shape axis_flags(NodeCall& call, const Expr& axis, int rank) { return axis_flags(call, Shape{axis}, rank); }

Shape axis_flags(NodeCall& call, const Shape& axes, int rank) {
  if (std::ssize(axes) > rank) refuse("{} axes of a tensor of {} dimensions", axes.size(), rank);
  Shape flags(rank);
  Expr total = 0;
  for (int d = 0; d < rank; ++d) {
    for (const Expr& axis : axes) flags[d] = max(flags[d], is_equal(axis % rank, d));
    flags[d] = plain(call, flags[d]);
    total = total + flags[d];
  }
  for (const Expr& axis : axes)
    call.require(is_less(-rank - 1, axis) * is_less(axis, rank), "an axis must lie within the tensor's dimensions");
  call.require(is_equal(total, std::ssize(axes)), "its axes must differ");
  return flags;
}

Shape unflagged(NodeCall& call, const Shape& sizes, const Shape& flags, int count) {
  Shape kept(count);
  Expr position = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    for (int k = 0; k < count; ++k) kept[k] = kept[k] + sizes[d] * min(1 - flags[d], is_equal(position, k));
    position = position + 1 - flags[d];
  }
  for (Expr& size : kept) size = plain(call, size);
  return kept;
}

Shape around_flag(const Shape& sizes, const Shape& flags) {
  Shape parts(3);
  for (int d = 0; d < std::ssize(sizes); ++d) {
    parts[0] = parts[0] + flags[d] * element_count(part_of(sizes, 0, d));
    parts[1] = parts[1] + flags[d] * sizes[d];
    parts[2] = parts[2] + flags[d] * element_count(part_of(sizes, d + 1, static_cast<int>(sizes.size())));
  }
  return parts;
}

std::optional<std::vector<int>> flagged(const Shape& flags) {
  if (!is_static(flags)) return std::nullopt;
  std::vector<int> axes;
  for (int d = 0; d < std::ssize(flags); ++d) {
    if (flags[d] != 0) axes.push_back(d);
  }
  return axes;
}

std::vector<int> wrapped_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<int> wrapped;
  for (const int64_t axis : axes) {
    if (rank == 0 || std::ranges::count(wrapped, wrap_axis(axis, rank)) != 0) refuse("the axis {}", axis);
    wrapped.push_back(wrap_axis(axis, rank));
  }
  return wrapped;
}

Value log_softmax(const Value& x, int axis) {
  const Value shifted = widen(x) - reduce_over(widen(x), Combine::max, {axis}, true);
  const Value is_greatest = equal(shifted, 0);
  const Value others = sum_over(replace(exp(shifted), is_greatest, 0), {axis}, true);
  const Value ties = sum_over(cast(is_greatest, DType::f32), {axis}, true) - 1;
  return cast(shifted - unary(Function::log1p, others + ties), x.dtype());
}

Value reversed(const Value& x, int axis) { return slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Value stacked(std::vector<Value> parts, int axis) {
  for (Value& part : parts) {
    if (axis > part.rank()) refuse("tensors of different ranks");
    part = unsqueeze(part, axis);
  }
  return concat(parts, axis);
}

Value split_heads(NodeCall& call, const Value& x, const Expr& heads) {
  if (x.rank() != 3 || heads.range().low < 1) refuse("{} heads in a tensor of {} dimensions", heads.str(), x.rank());
  return transpose(reshaped(call, x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

Value join_heads(const Value& x) { return reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)}); }

Value repeated_to(const Value& x, int axis, const Expr& count) {
  if (x.size(axis) == count) return x;
  if (x.size(axis).range().low < 1 || count % x.size(axis) != 0 || count == 0)
    refuse("{} heads that share {}", count.str(), x.size(axis).str());
  const Shape shape = with_size(x.shape(), axis, count);
  const Index place = axes_of(shape);
  return view(x, shape, {with_size(place, axis, place[axis] / (count / x.size(axis)))});
}

}  // namespace pumice::aten::onnx

#include <algorithm>

#include "base/error.h"
#include "graph/build.h"

namespace pumice {
namespace {

/// Drops the conditions that always hold. False if one never does.
bool prune_conditions(std::vector<Expr>& conditions) {
  std::vector<Expr> kept;
  for (const Expr& condition : conditions) {
    const Expr simple = simplify_condition(condition);
    if (simple.is_constant() && simple.value() < 0) return false;
    if (!simple.is_constant() && std::find(kept.begin(), kept.end(), simple) == kept.end()) kept.push_back(simple);
  }
  conditions = std::move(kept);
  return true;
}

/// A reshape uses a position twice, in a quotient and a remainder, so each view of a chain can double the map. These
/// bound the atoms of one view's map, before and after it is simplified.
constexpr int64_t most_composed_atoms = 4096;
constexpr int64_t most_view_atoms = 128;

/// `outer` applied to the result of `inner`, as one map; nothing if they pad with different values or it is too large.
std::optional<op::View> chain(const op::View& inner, const op::View& outer) {
  if (!inner.conditions.empty() && !outer.conditions.empty() && op::Fill{inner.fill} != op::Fill{outer.fill}) {
    return std::nullopt;
  }
  if (composition_exceeds(expressions_of(inner), outer.index, most_composed_atoms)) return std::nullopt;
  op::View joined{compose(inner.index, outer.index), compose(inner.conditions, outer.index),
                  outer.conditions.empty() ? inner.fill : outer.fill};
  joined.conditions.insert(joined.conditions.end(), outer.conditions.begin(), outer.conditions.end());
  if (atom_count(joined.index) > most_view_atoms || atom_count(joined.conditions) > 2 * most_view_atoms)
    return std::nullopt;
  if (inner.inverse && outer.inverse && !composition_exceeds(*outer.inverse, *inner.inverse, most_composed_atoms))
    joined.inverse = compose(*outer.inverse, *inner.inverse);
  return joined;
}

/// Maps between two shapes of equally many elements. Runs of dimensions that multiply to the same size are mapped on
/// their own, which keeps symbolic sizes out of divisions that they have no part in.
Index reshape_map(const Shape& from, const Shape& to) {
  const Index axes = axes_of(to);
  Index index;
  size_t i = 0;
  size_t j = 0;
  const auto map_run = [&](size_t i_end, size_t j_end) {
    const auto part = [](const Shape& items, size_t begin, size_t end) {
      return Shape(items.begin() + static_cast<ptrdiff_t>(begin), items.begin() + static_cast<ptrdiff_t>(end));
    };
    const Index run = unflatten(flatten(part(axes, j, j_end), part(to, j, j_end)), part(from, i, i_end));
    index.insert(index.end(), run.begin(), run.end());
    i = i_end;
    j = j_end;
  };
  Expr from_size = 1;
  for (size_t i_end = 1; i_end < from.size(); ++i_end) {
    from_size = from_size * from[i_end - 1];
    Expr to_size = 1;
    for (size_t j_end = j + 1; j_end < to.size(); ++j_end) {
      to_size = to_size * to[j_end - 1];
      if (to_size != from_size) continue;
      map_run(i_end, j_end);
      from_size = 1;
      break;
    }
  }
  map_run(from.size(), to.size());
  return index;
}

void require_inside(op::View& map, const Expr& position, const Expr& size) {
  map.conditions.push_back(position);
  map.conditions.push_back(size - 1 - position);
}

}  // namespace

Value view(const Value& x, Shape shape, op::View map) {
  const bool empty = element_count(shape) == 0 || element_count(x.shape()) == 0;
  if (empty || !prune_conditions(map.conditions)) return fill(*x.graph, map.fill, x.dtype(), std::move(shape));
  if (map.conditions.empty()) {
    if (const auto* same = x.node().as<op::Fill>()) return fill(*x.graph, same->value, x.dtype(), std::move(shape));
    if (shape == x.shape() && map.index == axes_of(shape)) return x;
  }
  if (const auto* inner = x.node().as<op::View>()) {
    if (auto joined = chain(*inner, map)) return view(x.operand(0), std::move(shape), std::move(*joined));
  }
  return add_node(*x.graph, std::move(map), {x}, x.dtype(), std::move(shape));
}

Value reshape(const Value& x, Shape shape) {
  if (shape == x.shape()) return x;
  if (is_equal(element_count(shape), element_count(x.shape())) == 0) {
    fail(ErrorKind::invalid_argument, "cannot reshape {} to {}", to_string(x.shape()), to_string(shape));
  }
  op::View map{.index = reshape_map(x.shape(), shape), .inverse = reshape_map(shape, x.shape())};
  return view(x, std::move(shape), std::move(map));
}

Value permute(const Value& x, const std::vector<int>& order) {
  if (order.size() != x.shape().size() || !other_axes(order, x.rank()).empty()) {
    fail(ErrorKind::invalid_argument, "{} is not an order of {} dimensions",
         to_string(Shape(order.begin(), order.end())), x.rank());
  }
  Shape shape = pick(x.shape(), order);
  const Index axes = axes_of(shape);
  op::View map{.index = Index(order.size()), .inverse = pick(axes_of(x.shape()), order)};
  for (size_t d = 0; d < order.size(); ++d) map.index[order[d]] = axes[d];
  return view(x, std::move(shape), std::move(map));
}

Value transpose(const Value& x, int a, int b) {
  std::vector<int> order = other_axes({}, x.rank());
  std::swap(order.at(a), order.at(b));
  return permute(x, order);
}

Value unsqueeze(const Value& x, int axis) {
  ensure(axis >= 0 && axis <= x.rank(), "a new axis is within the rank");
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Value expand(const Value& x, Shape shape) {
  if (shape == x.shape()) return x;
  const int added = static_cast<int>(shape.size()) - x.rank();
  const Index axes = axes_of(shape);
  op::View map;
  for (int d = 0; d < x.rank(); ++d) {
    if (added < 0 || (x.size(d) != 1 && is_equal(x.size(d), shape[d + added]) == 0)) {
      fail(ErrorKind::invalid_argument, "cannot broadcast {} to {}", to_string(x.shape()), to_string(shape));
    }
    map.index.push_back(x.size(d) == 1 ? 0 : axes[d + added]);
  }
  if (element_count(shape) == element_count(x.shape())) return reshape(x, std::move(shape));
  return view(x, std::move(shape), std::move(map));
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t d = 0; d < b.size(); ++d) {
    Expr& size = shape[d + a.size() - b.size()];
    if (b[d] == 1 || size == b[d]) continue;
    if (size != 1 && is_equal(size, b[d]) == 0) {
      fail(ErrorKind::invalid_argument, "the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    // The export has vouched that sizes which are not 1 are equal; take the plainer spelling.
    const auto intricacy = [](const Expr& e) { return e.is_constant() ? 0 : e.str().size(); };
    if (size == 1 || intricacy(b[d]) < intricacy(size)) size = b[d];
  }
  return shape;
}

Value without_broadcast(Value x, int dimensions) {
  for (int d = 0; d < dimensions && x.node().is<op::View, op::Fill>(); ++d) {
    const std::vector<Expr> used = expressions_of(x.node().op);
    if (std::none_of(used.begin(), used.end(), [&](const Expr& e) { return e.has(AtomKind::axis, d); }))
      x = slice(x, d, 0, 1);
  }
  return x;
}

Value slice(const Value& x, int axis, const Expr& start, const Expr& length, const Expr& step) {
  Shape shape = x.shape();
  shape.at(axis) = length;
  op::View map{axes_of(shape)};
  map.index[axis] = start + map.index[axis] * step;
  return view(x, std::move(shape), std::move(map));
}

Value pad(const Value& x, const Shape& before, const Shape& after, Literal value) {
  Shape shape = x.shape();
  for (int d = 0; d < x.rank(); ++d) shape[d] = shape[d] + before.at(d) + after.at(d);
  op::View map{axes_of(shape), {}, value};
  for (int d = 0; d < x.rank(); ++d) {
    map.index[d] = map.index[d] - before[d];
    if (before[d] != 0 || after[d] != 0) require_inside(map, map.index[d], x.size(d));
  }
  return view(x, std::move(shape), std::move(map));
}

Value windows(const Value& x, const Window& window, Literal outside) {
  const size_t spatial = window.output.size();
  ensure(spatial <= x.shape().size(), "a window has no more dimensions than its tensor");
  const size_t leading = x.shape().size() - spatial;
  Shape shape = x.shape();
  shape.resize(leading);
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  shape.insert(shape.end(), window.kernel.begin(), window.kernel.end());
  const Index axes = axes_of(shape);
  op::View map{axes, {}, outside};
  map.index.resize(x.shape().size());
  for (size_t d = 0; d < spatial; ++d) {
    Expr& position = map.index[leading + d];
    position =
        position * window.stride.at(d) + axes.at(leading + spatial + d) * window.dilation.at(d) - window.padding.at(d);
    require_inside(map, position, x.shape()[leading + d]);
  }
  return view(x, std::move(shape), std::move(map));
}

}  // namespace pumice

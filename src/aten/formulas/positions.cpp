#include "aten/formulas/positions.h"

#include <algorithm>
#include <bit>

#include "aten/formulas/tensor_math.h"
#include "aten/size_names.h"

namespace pumice::aten {
namespace {

/// Files spell "to the end" as the greatest int64, which arithmetic on sizes must not meet.
constexpr int64_t beyond_any_size = int64_t{1} << 48;

Expr clamped_bound(const Expr& bound, const Expr& size) {
  if (bound.range().low >= beyond_any_size) return size;
  if (bound.range().high <= -beyond_any_size) return 0;
  return min(max(from_start(bound, size), 0), size);
}

void check_range(Call& call, const Value& positions, const Expr& low, const Expr& size) {
  if (positions.dtype() != DType::i32 && positions.dtype() != DType::i64)
    refuse("indices of {}", name_of(positions.dtype()));
  const std::string where = call.graph.current_origin == call.op() ? "" : " in '" + call.graph.current_origin + "'";
  const std::string extent = size.is_constant() ? fmt::format(" for a dimension of size {}", size.value()) : "";
  // Broadcasting repeats elements, so it is enough to look at those that were broadcast.
  Value distinct = positions;
  if (const auto* map = positions.node().as<op::View>(); map != nullptr && map->conditions.empty()) {
    for (int d = 0; d < positions.rank(); ++d) {
      const bool is_used = std::ranges::any_of(map->index, [&](const Expr& e) { return e.has(AtomKind::axis, d); });
      if (!is_used && positions.size(d).range().low > 0) distinct = slice(distinct, d, 0, 1);
    }
  }
  call.graph_state.check((size_like(distinct, low) <= distinct) & (distinct < size_like(distinct, size)),
                         fmt::format("{}{}: an index is out of range{}", call.op(), where, extent));
}

}  // namespace

Expr from_start(const Expr& position, const Expr& size) { return position + size * is_less(position, 0); }

Value python_slice(const Value& x, int axis, const Expr& start, const std::optional<Expr>& end, const Expr& step) {
  if (step.range().high <= 0) refuse("a step that is not positive");
  const Expr first = clamped_bound(start, x.size(axis));
  const Expr last = end ? clamped_bound(*end, x.size(axis)) : x.size(axis);
  const Expr stride = min(step, beyond_any_size);
  const Expr length = ceil_div(max(last - first, 0), stride);
  return slice(x, axis, first, length, length == Expr(1) ? 1 : stride);
}

Alias::Step slice_step(Call& call) {
  const int axis = call.axis("dim", call.input().rank());
  const Expr start = call.has("start") ? call.size("start") : 0;
  const std::optional<Expr> end = call.has("end") ? std::optional(call.size("end")) : std::nullopt;
  return [=, step = call.size("step")](const Value& x) { return python_slice(x, axis, start, end, step); };
}

Alias::Step select_step(Call& call) {
  const int axis = call.axis("dim", call.input().rank());
  const Expr size = call.input().size(axis);
  const Expr position = from_start(call.size("index"), size);
  call.graph_state.require(is_less(-1, position) * is_less(position, size),
                           with_size_names(call.graph, fmt::format("select: the index {} must lie within the size {}",
                                                                   call.size("index").str(), size.str())));
  const Expr inside = call.graph_state.depends_on_data(position) || call.graph_state.is_conditional()
                          ? max(min(position, size - 1), 0)
                          : position;
  return [=](const Value& x) { return element_at(x, axis, inside); };
}

Value diagonal_of(const Value& x, int64_t offset, int row_axis, int column_axis) {
  if (row_axis == column_axis) refuse("a diagonal along one dimension");
  offset = std::clamp(offset, -beyond_any_size, beyond_any_size);
  const int64_t first_row = std::max<int64_t>(-offset, 0);
  const int64_t first_column = std::max<int64_t>(offset, 0);
  const std::vector<int> others = other_axes({row_axis, column_axis}, x.rank());
  const Expr length = max(min(x.size(row_axis) - first_row, x.size(column_axis) - first_column), 0);
  const Shape shape = joined(pick(x.shape(), others), {length});
  const Index place = axes_of(shape);
  Index index(x.rank());
  for (size_t d = 0; d < others.size(); ++d) index[others[d]] = place[d];
  index[row_axis] = place.back() + first_row;
  index[column_axis] = place.back() + first_column;
  return view(x, shape, {index});
}

Alias::Step diagonal_step(Call& call) {
  const int rank = call.input().rank();
  return [offset = call.integer("offset"), rows = call.axis("dim1", rank),
          columns = call.axis("dim2", rank)](const Value& x) { return diagonal_of(x, offset, rows, columns); };
}

Value checked(Call& call, const Value& positions, const Expr& size) {
  check_range(call, positions, 0, size);
  return positions;
}

Value checked_and_wrapped(Call& call, const Value& positions, const Expr& size) {
  check_range(call, positions, -size, size);
  const Value narrow = cast(positions, DType::i32);
  return select(narrow < 0, narrow + size_like(narrow, size), narrow);
}

Value count_below(const Value& sorted, const Value& values, bool or_equal) {
  const Expr size = sorted.size(-1);
  const int64_t most = std::min<int64_t>(size.range().high, std::numeric_limits<int32_t>::max() / 2);
  // A binary search that settles one bit of the count at a time. NaN is the greatest value.
  Value count = fill(*values.graph, int64_t{0}, DType::i32, values.shape());
  for (auto bit = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most))); bit > 0; bit /= 2) {
    const Value longer = count + static_cast<double>(bit);
    const Value last =
        sorted.rank() == 1 ? take(sorted, 0, longer - 1) : take_along(sorted, sorted.rank() - 1, longer - 1);
    const Value is_below = or_equal ? ~(values < last) : ~(values <= last);
    count = select((longer <= size_like(longer, size)) & is_below, longer, count);
  }
  return count;
}

Value first_true_positions(const Value& mask, const Expr& count) {
  const Value is_true = cast(flat(mask), DType::boolean);
  const Value slots = replace(scan(cast(is_true, DType::i32), Combine::sum, 0) - 1, ~is_true, -1);
  const Value nowhere = fill(*mask.graph, int64_t{-1}, DType::i32, {count});
  return put(nowhere, 0, slots, iota(*mask.graph, is_true.size(0), DType::i32), std::nullopt);
}

Value true_positions(Call& call, const Value& mask) {
  const Value ones = cast(cast(flat(mask), DType::boolean), DType::i32);
  return first_true_positions(mask, call.graph_state.count_of(sum_over(ones, {0}), ones.size(0), "selected"));
}

std::vector<Value> true_coordinates(Call& call, const Value& mask) {
  std::vector<Value> coordinates(mask.rank());
  Value rest = true_positions(call, mask);
  for (int d = mask.rank() - 1; d >= 0; --d) {
    const Value size = size_like(rest, mask.size(d));
    coordinates[d] = cast(d == 0 ? rest : binary(Function::fmod, rest, size), DType::i64);
    rest = rest / size;
  }
  return coordinates;
}

AdvancedIndex read_indices(Call& call, const Value& x) {
  AdvancedIndex index;
  int axis = 0;
  for (const Item& item : call.item("indices").list()) {
    if (item.is_none()) {
      ++axis;
    } else if (const Value given = item.tensor(); given.dtype() == DType::boolean || given.dtype() == DType::u8) {
      if (given.rank() == 0) refuse("a 0-d mask");
      for (const Value& coordinate : true_coordinates(call, given)) {
        index.axes.push_back(axis++);
        index.positions.push_back(coordinate);
      }
    } else {
      index.positions.push_back(checked_and_wrapped(call, given, x.size(axis)));
      index.axes.push_back(axis++);
    }
  }
  if (axis > x.rank()) refuse("{} indices for {} dimensions", axis, x.rank());
  for (const Value& positions : index.positions) index.shape = broadcast_shapes(index.shape, positions.shape());
  const bool is_adjacent = !index.axes.empty() && index.axes.back() - index.axes.front() + 1 == std::ssize(index.axes);
  index.place = is_adjacent ? index.axes.front() : 0;
  return index;
}

}  // namespace pumice::aten

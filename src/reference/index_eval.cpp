#include "reference/index_eval.h"

#include <algorithm>

#include "base/error.h"
#include "base/integer.h"

namespace pumice::reference {
namespace {

/// Values that vary along some of a box's axes, and are broadcast along the others.
struct Field {
  uint64_t axes = 0;  ///< Axis d is bit `rank - 1 - d`, so that smaller sets vary faster.
  std::vector<int64_t> values;
};

uint64_t axis_bit(const Box& box, size_t axis) { return uint64_t{1} << (box.extent.size() - 1 - axis); }

/// One loop over two broadcast fields. The innermost steps by 0 or 1.
struct Loop {
  int64_t count, a_step, b_step;
};

/// Innermost first.
std::vector<Loop> loops_over(const Field& a, const Field& b, const Box& box) {
  std::vector<Loop> loops;
  int64_t a_size = 1;
  int64_t b_size = 1;
  for (size_t d = box.extent.size(); d-- > 0;) {
    const bool in_a = (a.axes & axis_bit(box, d)) != 0;
    const bool in_b = (b.axes & axis_bit(box, d)) != 0;
    if ((!in_a && !in_b) || box.extent[d] == 1) continue;
    if (!loops.empty() && in_a == (loops.back().a_step != 0) && in_b == (loops.back().b_step != 0)) {
      loops.back().count *= box.extent[d];
    } else {
      loops.push_back({box.extent[d], in_a ? a_size : 0, in_b ? b_size : 0});
    }
    if (in_a) a_size *= box.extent[d];
    if (in_b) b_size *= box.extent[d];
  }
  if (loops.empty()) loops.push_back({1, 1, 1});
  return loops;
}

template <class Join>
int64_t* join_loops(std::span<const Loop> loops, const int64_t* a, const int64_t* b, int64_t* out, Join join) {
  const auto [count, a_step, b_step] = loops.back();
  if (loops.size() > 1) {
    for (int64_t i = 0; i < count; ++i) {
      out = join_loops(loops.first(loops.size() - 1), a + i * a_step, b + i * b_step, out, join);
    }
    return out;
  }
  for (int64_t i = 0; i < count; ++i) out[i] = join(a[i * a_step], b[i * b_step]);
  return out + count;
}

template <class Join>
Field joined(const Field& a, const Field& b, const Box& box, Join join) {
  const std::vector<Loop> loops = loops_over(a, b, box);
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.count;
  Field result{a.axes | b.axes, std::vector<int64_t>(count)};
  join_loops(loops, a.values.data(), b.values.data(), result.values.data(), join);
  return result;
}

Field axis_field(size_t axis, const Box& box) {
  Field field{axis_bit(box, axis), std::vector<int64_t>(box.extent.at(axis))};
  for (size_t i = 0; i < field.values.size(); ++i) field.values[i] = box.start[axis] + static_cast<int64_t>(i);
  return field;
}

Field apply_atom(AtomKind kind, const Field& a, const Field& b, const Box& box) {
  switch (kind) {
    case AtomKind::product:
      return joined(a, b, box, std::multiplies<>());
    case AtomKind::floor_div:
      return joined(a, b, box, [](int64_t x, int64_t y) { return floor_divide(x, y); });
    case AtomKind::mod:
      return joined(a, b, box, [](int64_t x, int64_t y) { return floor_modulo(x, y); });
    case AtomKind::min:
      return joined(a, b, box, [](int64_t x, int64_t y) { return std::min(x, y); });
    default:
      return joined(a, b, box, [](int64_t x, int64_t y) { return std::max(x, y); });
  }
}

Field field_of(const Expr& expression, const Box& box);

Field field_of(const Atom& atom, const Box& box) {
  if (atom.kind == AtomKind::axis) return axis_field(atom.id, box);
  ensure(atom.kind != AtomKind::symbol && atom.kind != AtomKind::local, "an index mentions axes alone");
  Field field = field_of(atom.operands[0], box);
  for (size_t i = 1; i < atom.operands.size(); ++i) {
    field = apply_atom(atom.kind, field, field_of(atom.operands[i], box), box);
  }
  return field;
}

Field field_of(const Expr& expression, const Box& box) {
  std::vector<Field> terms;
  for (const Term& term : expression.terms()) {
    terms.push_back(field_of(*term.atom, box));
    if (term.coefficient == 1) continue;
    for (int64_t& value : terms.back().values) value *= term.coefficient;
  }
  // Adding the fastest axes first keeps the inner loops long and the partial sums small.
  std::sort(terms.begin(), terms.end(), [](const Field& a, const Field& b) { return a.axes < b.axes; });
  Field sum{0, {expression.offset()}};
  for (const Field& term : terms) sum = joined(sum, term, box, std::plus<>());
  return sum;
}

}  // namespace

std::vector<int64_t> values_in(const Expr& expression, const Box& box) {
  ensure(box.extent.size() <= 64, "a tensor has at most 64 dimensions");
  Field field = field_of(expression, box);
  for (size_t d = box.extent.size(); d-- > 0;) {
    if ((field.axes & axis_bit(box, d)) != 0 || box.extent[d] == 1) continue;
    field = joined(field, {axis_bit(box, d), std::vector<int64_t>(box.extent[d])}, box, std::plus<>());
  }
  return std::move(field.values);
}

bool holds_throughout(const Expr& condition, const Box& box) {
  const Field field = field_of(condition, box);
  return *std::min_element(field.values.begin(), field.values.end()) >= 0;
}

}  // namespace pumice::reference

// Inverses, linear systems and determinants of the small matrices that geometry in models uses.
#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

/// The elimination is unrolled.
constexpr int64_t largest_order = 32;

struct Elimination {
  Value solution;
  Value pivots;  ///< [..., n], each negated if it took a swap of rows: their product is the determinant.
};

/// Solves `a x = b` by Gauss-Jordan elimination with partial pivoting.
Elimination eliminate(const Value& a, const Value& b) {
  const Expr order = a.size(-1);
  if (!order.is_constant() || order.value() > largest_order)
    refuse("a matrix whose order is not a fixed number up to {}", largest_order);
  const Shape batch = broadcast_shapes(part_of(a.shape(), 0, a.rank() - 2), part_of(b.shape(), 0, b.rank() - 2));
  const int rows = static_cast<int>(batch.size());
  const int columns = rows + 1;
  Value system =
      concat({expand(a, joined(batch, {order, order})), expand(b, joined(batch, {order, b.size(-1)}))}, columns);
  const Value row = iota(*a.graph, order, DType::i64, rows, columns + 1);
  std::vector<Value> pivots{fill(*a.graph, 1.0, a.dtype(), joined(batch, {0}))};
  for (int64_t k = 0; k < order.value(); ++k) {
    const Value is_current = equal(row, static_cast<double>(k));
    const Value candidates = replace(abs(slice(system, columns, k, 1)), row < static_cast<double>(k), -1);
    const Value best = arg_reduce(candidates, Combine::max, {rows}, true);
    const Value pivot_row = take_along(system, rows, expand(best, with_size(system.shape(), rows, 1)));
    const Value pivot = slice(pivot_row, columns, k, 1);
    const Value swapped = select(equal(row, best), slice(system, rows, k, 1), system);
    const Value unit_row = pivot_row / replace(pivot, equal(pivot, 0), 1);
    system = select(is_current, unit_row, swapped - slice(swapped, columns, k, 1) * unit_row);
    pivots.push_back(element_at(select(equal(best, static_cast<double>(k)), pivot, -pivot), rows, 0));
  }
  return {slice(system, columns, order, b.size(-1)), concat(pivots, rows)};
}

Value identity_like(const Value& a) {
  const Shape shape{a.size(-1), a.size(-1)};
  return index_value(*a.graph, is_equal(axes_of(shape)[0], axes_of(shape)[1]), a.dtype(), shape);
}

Value solved(Call& call, const Value& a, const Value& b) {
  const Elimination result = eliminate(a, b);
  call.graph_state.check(~equal(result.pivots, 0), call.op() + ": the matrix is singular");
  return result.solution;
}

Item solve(Call& call) {
  const Value a = call.tensor("A");
  const Value b = call.tensor("B");
  if (!call.flag("left")) {
    const auto flipped = [](const Value& x) { return transpose(x, x.rank() - 2, x.rank() - 1); };
    return flipped(solved(call, flipped(a), flipped(b)));
  }
  const bool is_vector = b.rank() == 1 || b.shape() == part_of(a.shape(), 0, a.rank() - 1);
  const Value x = solved(call, a, is_vector ? unsqueeze(b, b.rank()) : b);
  return is_vector ? element_at(x, x.rank() - 1, 0) : x;
}

Item determinant(Call& call) {
  const Value a = call.input();
  const Value pivots = eliminate(a, slice(a, a.rank() - 1, 0, 0)).pivots;
  const std::vector<int> last{pivots.rank() - 1};
  if (call.op() == "det" || call.op() == "linalg_det") return reduce_over(pivots, Combine::product, last);
  const Value sign = reduce_over(cast(pivots > 0, a.dtype()) - cast(pivots < 0, a.dtype()), Combine::product, last);
  const Value logarithm = sum_over(log(abs(pivots)), last);
  return call.op() == "logdet" ? Item(replace(logarithm, sign < 0, not_a_number)) : Item::List{sign, logarithm};
}

Item matrix_power(Call& call) {
  Value square = call.input();
  int64_t exponent = call.integer("n");
  if (exponent < 0) square = solved(call, square, identity_like(square));
  std::optional<Value> result;
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) result = result ? matmul(*result, square) : square;
    square = matmul(square, square);
  }
  return result ? *result : expand(identity_like(square), square.shape());
}

}  // namespace

Lowerings linear_algebra_lowerings() {
  return {
      {"inverse linalg_inv",
       [](Call& call) -> Item { return solved(call, call.input(), identity_like(call.input())); }},
      {"linalg_solve", solve},
      {"det linalg_det logdet slogdet linalg_slogdet", determinant},
      {"matrix_power linalg_matrix_power", matrix_power},
  };
}

}  // namespace pumice::aten

// Python's and NumPy's rules of indexing, shared by the ops that read through an index and those that write.
#pragma once

#include <vector>

#include "aten/calls/call.h"

namespace pumice::aten {

/// A position that may count from the end, as one that counts from the start.
Expr from_start(const Expr& position, const Expr& size);
/// `x[..., start:end:step]`, with the bounds clamped as in Python.
Value python_slice(const Value& x, int axis, const Expr& start, const std::optional<Expr>& end, const Expr& step = 1);
/// The views that `slice`, `select` and `diagonal` take, and their `_scatter` forms write through.
Alias::Step slice_step(Call& call);
Alias::Step select_step(Call& call);
Alias::Step diagonal_step(Call& call);
Value diagonal_of(const Value& x, int64_t offset, int row_axis, int column_axis);

/// `positions`, after a check that fails the run if one lies outside [0, size).
Value checked(Call& call, const Value& positions, const Expr& size);
/// The same where they may also count from the end; the result counts from the start.
Value checked_and_wrapped(Call& call, const Value& positions, const Expr& size);

/// The row-major positions of the first `count` true elements of `mask`, as int32; -1 where there are too few.
Value first_true_positions(const Value& mask, const Expr& count);
/// The positions of all of them, in a vector whose size depends on data.
Value true_positions(Call& call, const Value& mask);
/// The same as int64 coordinates, a vector for each dimension.
std::vector<Value> true_coordinates(Call& call, const Value& mask);
/// For each of `values` [..., M], how many of the ascending `sorted` [..., N] or [N] are less, or `or_equal`; int32.
Value count_below(const Value& sorted, const Value& values, bool or_equal);

/// `x[indices]` with tensors among the indices.
struct AdvancedIndex {
  std::vector<int> axes;         ///< The dimensions of x that tensors index, ascending.
  std::vector<Value> positions;  ///< For each of them; checked, and not yet broadcast.
  Shape shape;                   ///< What the positions broadcast to.
  int place = 0;                 ///< Where `shape` stands among x's other dimensions in the result.
};
AdvancedIndex read_indices(Call& call, const Value& x);

}  // namespace pumice::aten

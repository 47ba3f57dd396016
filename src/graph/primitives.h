// The primitives: all that the reference and the kernels have to implement.
//
// A node has one result. Nothing broadcasts or promotes implicitly. float16 and bfloat16 results are computed in
// float32 and rounded once; integers wrap around. No node has the type float64.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/shape.h"
#include "pumice/tensor.h"

namespace pumice {

/// A number, converted to a node's dtype as by a cast.
using Literal = std::variant<int64_t, double>;
double to_double(const Literal& literal);

// clang-format off
enum class Function : uint8_t {
  // One operand. `cast` changes the dtype (to bool: whether non-zero; float to integer: truncated through int64).
  // `bitcast` keeps the bits, between types of one size. `bit_not` of a bool is its negation.
  cast, bitcast, neg, abs, bit_not,
  // One float operand. `round` takes ties to the even neighbour.
  floor, ceil, trunc, round, sqrt, rsqrt, exp, expm1, log, log1p, sin, cos, tan, asin, acos, atan,
  sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, sigmoid,
  // Two operands of one dtype. On bools `add` and `max` are "or", `mul` and `min` are "and". `min` and `max` keep NaN.
  // Integer `div` truncates and pairs with `fmod`; `floor_div` and `remainder` are Python's, on floats too.
  // An integer divided by zero gives 0.
  add, sub, mul, div, fmod, floor_div, remainder, pow, min, max,
  atan2, copysign,                                   // Floats alone.
  bit_and, bit_or, bit_xor, shift_left, shift_right, // Integers; the first three on bools too. Shifts as in PyTorch.
  equal, not_equal, less, less_equal,                // These give bool.
  // (bool condition, value where true, value where false).
  select,
};
// clang-format on

struct FunctionTraits {
  enum class Domain : uint8_t { any, floats, integers };
  std::string_view name;
  int operands = 1;
  Domain domain = Domain::any;
  bool compares = false;  ///< Its result is bool.
  bool rounds = false;    ///< To a whole number.
  bool is_slow = false;   ///< It takes a GPU many instructions.
};
const FunctionTraits& traits_of(Function function);
inline std::string_view name_of(Function function) { return traits_of(function).name; }
inline int operand_count(Function function) { return traits_of(function).operands; }

/// How two values join. On bools `sum` and `max` are "or", `product` and `min` are "and". `min` and `max` keep NaN.
enum class Combine : uint8_t { sum, product, min, max };

namespace op {

/// The graph's input at `position`.
struct Input {
  int position;
  bool operator==(const Input&) const = default;
};

/// What the graph's state at `position` held before this run.
struct State {
  int position;
  bool operator==(const State&) const = default;
};

/// Known elements, often in a mapped file. They are never changed.
struct Constant {
  Tensor tensor;
  bool operator==(const Constant& other) const { return tensor.data() == other.tensor.data(); }
};

/// One value everywhere.
struct Fill {
  Literal value;
  bool operator==(const Fill& other) const;
};

/// Each element is `expression` of its own position and the symbols, cast from int64 to the dtype.
struct IndexValue {
  Expr expression;
  bool operator==(const IndexValue&) const = default;
};

/// Operands all have the result's shape.
struct Elementwise {
  Function function;
  bool operator==(const Elementwise&) const = default;
};

/// (x). Reshape, permute, slice, expand, flip, pad, sliding windows: `x[index]` where every one of `conditions` is
/// non-negative, and `fill` elsewhere. Both are in terms of the result's axes.
struct View {
  Index index;
  std::vector<Expr> conditions;
  Literal fill = int64_t{0};
  /// If each element of x appears exactly once: where, in terms of x's axes.
  std::optional<Index> inverse;
  bool operator==(const View& other) const;
};

/// (x). The same elements, kept in memory of their own with `order[0]` the slowest dimension. Only passes make it.
struct Materialize {
  std::vector<int> order;  ///< Empty leaves the choice to the planner.
  bool operator==(const Materialize&) const = default;
};

/// (x), known integers. The same elements, but not known at load: what follows is computed on the device, so a
/// quantized weight stays small.
struct Packed {
  /// If set, all elements lie in the 16 values from this one.
  std::optional<int64_t> nibble_base;
  /// Set by a pass where a product takes the integers themselves, which then stay plain signed bytes.
  bool is_factor = false;
  bool operator==(const Packed&) const = default;
};

/// (parts...).
struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

/// (x, positions...). A view in which the dimensions with no `index` take theirs, in order, from the int32 or int64
/// `positions`, which have the result's shape. A position is clamped into its dimension: add a `Check` to refuse it.
struct Gather {
  std::vector<std::optional<Expr>> index;
  bool operator==(const Gather&) const = default;
};

/// (base [A, N, B], positions [A, U, B], updates [A, U, B]). `base` after, for u = 0, 1, ... in turn,
/// `base[a, positions[a, u, b], b]` was joined with, or else replaced by, `updates[a, u, b]`. Positions (int32 or
/// int64) outside [0, N) are skipped.
struct Scatter {
  std::optional<Combine> combine;
  /// Set by a pass where `base` is a state that nothing else reads: only the updates are written, into its memory.
  bool in_place = false;
  bool operator==(const Scatter&) const = default;
};

/// (x). Joins along `axes` (ascending), which the result lacks. Over no elements: the identity of `combine`.
/// Pooling is a reduction of a sliding-window view.
struct Reduce {
  Combine combine;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

/// (x). As int64, the first row-major position within `axes` of the `min` or `max`; NaN wins.
struct ArgReduce {
  Combine combine;
  std::vector<int> axes;
  bool operator==(const ArgReduce&) const = default;
};

/// (x). The inclusive running result along `axis`.
struct Scan {
  Combine combine;
  int axis;
  bool operator==(const Scan&) const = default;
};

/// (x). As int64, the positions that sort `axis` stably, with NaN the greatest. The result's size along `axis` may be
/// less than x's (top-k).
struct ArgSort {
  int axis;
  bool descending;
  bool operator==(const ArgSort&) const = default;
};

/// (a [batch..., M, K], b [batch..., K, N]) of one dtype, bool aside.
struct Matmul {
  /// Set by a pass that has made each column of b sum to 0, so that a's rows need no centering.
  bool has_centered_columns = false;
  bool operator==(const Matmul&) const = default;
};

/// (x [N, C, spatial...], weight) with PyTorch's weight layout, and no bias. `padding` is that before each spatial
/// dimension; what comes after follows from the result's shape.
struct Conv {
  std::vector<int64_t> stride, padding, dilation;
  int64_t groups = 1;
  bool transposed = false;
  bool operator==(const Conv&) const = default;
};

/// (x), float. A row of -inf alone gives NaN, as in PyTorch.
struct Softmax {
  int axis;
  bool logarithm = false;
  bool operator==(const Softmax&) const = default;
};

/// (x), float. `(x - mean) / sqrt(variance + epsilon)` over `axes` (ascending), with the biased variance. Without
/// `centered` the mean is taken as 0, which is RMS norm. Scale and shift are separate nodes.
struct Norm {
  std::vector<int> axes;
  double epsilon;
  bool centered = true;
  bool operator==(const Norm&) const = default;
};

/// (q [batch..., L, D], k [batch..., S, D], v [batch..., S, E], optionally an additive mask [batch..., L, S]), of one
/// float dtype: `softmax(scale * q k^T + mask) v`. With `causal`, query i sees the keys up to i. Grouped queries are a
/// view of k and v.
///
/// After a mask may come a hint, int32 [batch..., runs of `hint_run` queries]: how many keys, from the first, hold all
/// that the mask leaves to that run.
struct Attention {
  /// Positions of the operands.
  static constexpr int queries = 0, keys = 1, values = 2, mask = 3, hint = 4;
  static constexpr int hint_run = 16;
  double scale;
  bool causal = false;
  bool has_mask = false;
  bool has_hint = false;
  /// What a query that sees no key gives: NaN, as a plain softmax does, or else zeros.
  bool empty_gives_nan = false;
  /// An element of the mask that is at most this replaces its score, as in `masked_fill`.
  std::optional<float> replacing_limit;
  bool operator==(const Attention&) const = default;
};

/// (float32 boxes [N, 4] as x1 y1 x2 y2, best first). As bool [N], whether no earlier kept box overlaps each by an
/// intersection over union above `threshold`.
struct Nms {
  double threshold;
  bool operator==(const Nms&) const = default;
};

}  // namespace op

using Op = std::variant<op::Input, op::State, op::Constant, op::Fill, op::IndexValue, op::Elementwise, op::View,
                        op::Materialize, op::Concat, op::Gather, op::Scatter, op::Reduce, op::ArgReduce, op::Scan,
                        op::ArgSort, op::Matmul, op::Conv, op::Softmax, op::Norm, op::Attention, op::Nms, op::Packed>;
std::string_view name_of(const Op& op);
/// Every expression in the op's attributes.
std::vector<Expr> expressions_of(const Op& op);

}  // namespace pumice

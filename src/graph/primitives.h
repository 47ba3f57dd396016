// The primitives: all that the reference and the kernels have to implement.
//
// A node has one result. Nothing broadcasts or promotes implicitly. float16 and bfloat16 results are computed in
// float32 and rounded once; integers wrap around. No node has the type float64 or complex128. complex64 is only moved,
// selected, taken apart, put together and Fourier transformed: the builders spell out all other arithmetic on it.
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
  real, imag,                                        // complex64 to float32.
  complex,                                           // Two of float32 to complex64.
  // (key, counter), of int64: 64 random bits, by the Threefry-2x32 generator with 20 rounds.
  threefry,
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

/// The type that stands for `dtype` in a graph.
constexpr DType narrowed(DType dtype) {
  return dtype == DType::f64 ? DType::f32 : (dtype == DType::c128 ? DType::c64 : dtype);
}
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::boolean || dtype == DType::u8 || dtype == DType::u16 || dtype == DType::u32;
}

/// How two values join. On bools `sum` and `max` are "or", `product` and `min` are "and". `min` and `max` keep NaN.
enum class Combine : uint8_t { sum, product, min, max };
/// The value that changes nothing when it is joined with another.
Literal identity_of(Combine combine, DType dtype);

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

/// (float32 boxes [batch..., N, 4] as x1 y1 x2 y2, best first). As bool [batch..., N], whether no earlier kept box
/// overlaps each by an intersection over union above `threshold`. With a fifth column, only boxes that are equal in
/// that suppress each other. A second operand, int32 [batch...], says how many of the boxes count. The others cost next
/// to nothing, and are not kept.
struct Nms {
  double threshold;
  bool operator==(const Nms&) const = default;
};

/// (x), complex64. The discrete Fourier transform along the last dimension. Neither direction divides by the length.
struct Fft {
  bool inverse = false;
  bool operator==(const Fft&) const = default;
};

/// U recurrent layers of width H over T steps, in float32, with PyTorch's order of the G gates. The result is the state
/// after each step, [U, T, batch, parts, H]: the hidden values and, as a second part, an LSTM's cell.
///
/// The layers are independent, unless they are stacked: each but the first then takes the hidden values of the one
/// before as its input.
struct Recurrence {
  enum class Cell : uint8_t { lstm, gru, tanh, relu };
  /// Positions of the operands.
  static constexpr int input_gates = 0;     ///< [U, or 1 if stacked, T, batch, G H]: the input's share, with its bias.
  static constexpr int hidden_weights = 1;  ///< [U, G H, H].
  static constexpr int hidden_biases = 2;   ///< [U, G H].
  static constexpr int initial = 3;         ///< [U, batch, parts, H].
  static constexpr int input_weights = 4;   ///< [U - 1, G H, H], if stacked.
  static constexpr int input_biases = 5;    ///< [U - 1, G H], likewise.
  Cell cell;
  bool is_stacked = false;

  int gates() const { return cell == Cell::lstm ? 4 : (cell == Cell::gru ? 3 : 1); }
  int parts() const { return cell == Cell::lstm ? 2 : 1; }
  bool operator==(const Recurrence&) const = default;
};

// Loops. The body of a loop is the nodes that depend on one of its `Carried` values, up to its `Loop`. So work that is
// the same in every round lies outside it. Passes and kernels never meet these three: see `split_into_segments`.

/// (initial). What a variable of the loop holds at the start of a round.
struct Carried {
  int loop;  ///< A loop inside another has the greater number.
  int slot;
  bool operator==(const Carried&) const = default;
};

/// (whether to start, whether to go on after a round, each `Carried`..., the next value of each...). The first two are
/// 0-d bools. The result is a 0-d bool that means nothing.
struct Loop {
  static constexpr int starts = 0, goes_on = 1, first_carried = 2;
  int loop;
  std::optional<Expr> most_rounds;
  bool operator==(const Loop&) const = default;
};

/// (loop, carried). What the variable holds when the loop has ended.
struct Final {
  bool operator==(const Final&) const = default;
};

}  // namespace op

using Op = std::variant<op::Input, op::State, op::Constant, op::Fill, op::IndexValue, op::Elementwise, op::View,
                        op::Materialize, op::Concat, op::Gather, op::Scatter, op::Reduce, op::ArgReduce, op::Scan,
                        op::ArgSort, op::Matmul, op::Conv, op::Softmax, op::Norm, op::Attention, op::Nms, op::Packed,
                        op::Fft, op::Recurrence, op::Carried, op::Loop, op::Final>;
std::string_view name_of(const Op& op);
/// Every expression in the op's attributes.
std::vector<Expr> expressions_of(const Op& op);

}  // namespace pumice

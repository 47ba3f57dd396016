// The shorthand in which lowerings are written. Operands share a dtype, and a plain number takes the tensor's.
#pragma once

#include <limits>
#include <vector>

#include "aten/calls/promotion.h"
#include "base/error.h"
#include "graph/complex.h"

namespace pumice::aten {

/// Gives up on a call. The text names the cause, and follows the op's name: "aten.x: <text>".
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::unsupported, format, fmt::make_format_args(args...));
}

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// 0-d, of x's dtype.
Value number_like(const Value& x, double number);
Value size_like(const Value& x, const Expr& size);
/// The least and greatest values of a dtype; infinities for floats.
Literal lowest(DType dtype);
Literal highest(DType dtype);

Value operator+(const Value& a, double b);
Value operator-(const Value& a, double b);
Value operator*(const Value& a, double b);
Value operator/(const Value& a, double b);
Value operator-(double a, const Value& b);
Value operator/(double a, const Value& b);
Value operator-(const Value& x);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator<(const Value& a, double b);
Value operator<=(const Value& a, double b);
Value operator>(const Value& a, double b);
Value operator>=(const Value& a, double b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator~(const Value& x);
Value equal(const Value& a, const Value& b);
Value equal(const Value& a, double b);
Value is_nan(const Value& x);
Value is_infinite(const Value& x);
Value unary(Function function, const Value& x);
Value binary(Function function, const Value& a, const Value& b);
Value abs(const Value& x);
Value exp(const Value& x);
Value log(const Value& x);
Value sqrt(const Value& x);
Value floor(const Value& x);
Value minimum(const Value& a, const Value& b);
Value maximum(const Value& a, const Value& b);
Value at_least(const Value& x, double low);
Value at_most(const Value& x, double high);
/// `x` to a known power, by multiplication or a root where that is exact.
Value power(const Value& x, double exponent);
/// `x`, with `number` wherever `condition` holds.
Value replace(const Value& x, const Value& condition, double number);
Value log_add_exp(const Value& a, const Value& b);
/// The factor by which `renorm` brings a vector of this length down to `most`.
Value shortening(const Value& length, double most);
/// As `Tensor.to`, which drops an imaginary part that the dtype has no room for.
Value converted(const Value& x, DType dtype);
/// The real and imaginary parts, along a new last dimension.
Value as_pairs(const Value& z);
/// |x|^2, which is real.
Value squared_magnitude(const Value& x);
/// A half-precision tensor as float32; any other as it is.
Value widen(const Value& x);

/// 0, 1, ..., size - 1 along `axis` of a tensor whose other dimensions have size 1.
Value iota(Graph& graph, const Expr& size, DType dtype, int axis = 0, int rank = 1);
/// A vector, laid along `axis` of a tensor whose other dimensions have size 1.
Value along(const Value& vector, int axis, int rank);
Value flat(const Value& x);
Value at_least_1d(const Value& x);
/// `x` at `position` of `axis`, which the result lacks.
Value element_at(const Value& x, int axis, const Expr& position);
Value move_axis(const Value& x, int from, int to);
/// As `expand`, after dropping leading dimensions that `shape` lacks, which have size 1.
Value broadcast_into(const Value& x, const Shape& shape);
/// Dimensions [first, last) of `shape`.
Shape part_of(const Shape& shape, int first, int last);
Shape joined(Shape front, const Shape& back);
Shape with_size(Shape shape, int axis, const Expr& size);
/// The axes [first, last).
std::vector<int> axis_range(int first, int last);
std::vector<int> all_axes(const Value& x);

/// As `reduce`, and `x` itself over no axes.
Value reduce_over(const Value& x, Combine combine, const std::vector<int>& axes, bool keep_dims = false);
Value sum_over(const Value& x, const std::vector<int>& axes, bool keep_dims = false);
Value mean_over(const Value& x, const std::vector<int>& axes, bool keep_dims = false);
/// The `order`-norm of float32 or complex vectors.
Value norm_over(const Value& x, double order, const std::vector<int>& axes, bool keep_dims = false);

/// `x` with `axis` replaced by all the dimensions of `positions`, as in `index_select` and `embedding`.
Value take(const Value& x, int axis, const Value& positions);
/// As `torch.gather`: the result has the shape of `positions`.
Value take_along(const Value& x, int axis, const Value& positions);
/// As `torch.scatter`, where `updates` has the shape of `base` but for `axis`, and `positions` is broadcast to it.
Value put(const Value& base, int axis, const Value& positions, const Value& updates, std::optional<Combine> combine);
/// The dtype in which to multiply by `weight` if a bias follows. A product of halves rounds before the bias is added,
/// so small ones are widened. Large ones need the GPU's half-precision matrix units, and round twice, as PyTorch's own
/// convolutions do with CUDA.
DType biased_product_dtype(const Value& weight);
/// `x @ weight.T + bias`.
Value linear(const Value& x, const Value& weight, const std::optional<Value>& bias);

}  // namespace pumice::aten

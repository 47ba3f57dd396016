#include "aten/formulas/tensor_math.h"

#include <cmath>

namespace pumice::aten {

Value number_like(const Value& x, double number) { return fill(*x.graph, number, x.dtype()); }

Value size_like(const Value& x, const Expr& size) {
  return size.is_constant() ? fill(*x.graph, size.value(), x.dtype()) : index_value(*x.graph, size, x.dtype());
}

Literal lowest(DType dtype) { return identity_of(Combine::max, dtype); }
Literal highest(DType dtype) { return identity_of(Combine::min, dtype); }

Value unary(Function function, const Value& x) { return apply(function, {x}); }
Value binary(Function function, const Value& a, const Value& b) { return apply(function, {a, b}); }

Value operator+(const Value& a, double b) { return a + number_like(a, b); }
Value operator-(const Value& a, double b) { return a - number_like(a, b); }
Value operator*(const Value& a, double b) { return b == 1 ? a : a * number_like(a, b); }
Value operator/(const Value& a, double b) { return b == 1 ? a : a / number_like(a, b); }
Value operator-(double a, const Value& b) { return number_like(b, a) - b; }
Value operator/(double a, const Value& b) { return number_like(b, a) / b; }
Value operator-(const Value& x) { return unary(Function::neg, x); }
Value operator<(const Value& a, const Value& b) { return binary(Function::less, a, b); }
Value operator<=(const Value& a, const Value& b) { return binary(Function::less_equal, a, b); }
Value operator<(const Value& a, double b) { return a < number_like(a, b); }
Value operator<=(const Value& a, double b) { return a <= number_like(a, b); }
Value operator>(const Value& a, double b) { return number_like(a, b) < a; }
Value operator>=(const Value& a, double b) { return number_like(a, b) <= a; }
Value operator&(const Value& a, const Value& b) { return binary(Function::bit_and, a, b); }
Value operator|(const Value& a, const Value& b) { return binary(Function::bit_or, a, b); }
Value operator~(const Value& x) { return unary(Function::bit_not, x); }
Value equal(const Value& a, const Value& b) { return binary(Function::equal, a, b); }
Value equal(const Value& a, double b) { return equal(a, number_like(a, b)); }
Value is_nan(const Value& x) { return binary(Function::not_equal, x, x); }

Value is_infinite(const Value& x) {
  if (is_complex(x.dtype())) return is_infinite(real(x)) | is_infinite(imag(x));
  return is_float(x.dtype()) ? equal(abs(x), infinity) : fill(*x.graph, int64_t{0}, DType::boolean, x.shape());
}

Value abs(const Value& x) { return is_unsigned(x.dtype()) ? x : unary(Function::abs, x); }
Value exp(const Value& x) { return unary(Function::exp, x); }
Value log(const Value& x) { return unary(Function::log, x); }
Value sqrt(const Value& x) { return unary(Function::sqrt, x); }
Value floor(const Value& x) { return unary(Function::floor, x); }
Value minimum(const Value& a, const Value& b) { return binary(Function::min, a, b); }
Value maximum(const Value& a, const Value& b) { return binary(Function::max, a, b); }
Value at_least(const Value& x, double low) { return maximum(x, number_like(x, low)); }
Value at_most(const Value& x, double high) { return minimum(x, number_like(x, high)); }

Value power(const Value& x, double exponent) {
  if (exponent == 0) return fill_like(x, int64_t{1});
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (is_inexact(x.dtype())) {
    if (exponent == 0.5) return sqrt(x);
    if (exponent == -0.5) return unary(Function::rsqrt, x);
    if (exponent == -1 || exponent == -2) return 1 / power(x, -exponent);
  }
  return binary(Function::pow, x, number_like(x, exponent));
}

Value replace(const Value& x, const Value& condition, double number) {
  return select(condition, number_like(x, number), x);
}
Value log_add_exp(const Value& a, const Value& b) {
  return select(is_infinite(a) & equal(a, b), a, maximum(a, b) + unary(Function::log1p, exp(-abs(a - b))));
}

Value shortening(const Value& length, double most) {
  return select(length > most, most / (length + 1e-7), number_like(length, 1));
}

Value converted(const Value& x, DType dtype) {
  return cast(is_complex(dtype) || dtype == DType::boolean ? x : real(x), dtype);
}

Value squared_magnitude(const Value& x) {
  return is_complex(x.dtype()) ? real(x) * real(x) + imag(x) * imag(x) : x * x;
}

Value as_pairs(const Value& z) {
  return concat({unsqueeze(real(z), z.rank()), unsqueeze(imag(z), z.rank())}, z.rank());
}

Value widen(const Value& x) { return cast(x, widened(x.dtype())); }

Value iota(Graph& graph, const Expr& size, DType dtype, int axis, int rank) {
  const Shape shape = with_size(Shape(rank, 1), axis, size);
  return index_value(graph, axes_of(shape)[axis], dtype, shape);
}

Value along(const Value& vector, int axis, int rank) {
  return reshape(vector, with_size(Shape(rank, 1), axis, element_count(vector.shape())));
}

Value flat(const Value& x) { return reshape(x, {element_count(x.shape())}); }
Value at_least_1d(const Value& x) { return x.rank() == 0 ? flat(x) : x; }

Value element_at(const Value& x, int axis, const Expr& position) {
  const Shape shape = joined(part_of(x.shape(), 0, axis), part_of(x.shape(), axis + 1, x.rank()));
  if (x.size(axis) == Expr(1)) return reshape(x, shape);
  Index index = axes_of(shape);
  index.insert(index.begin() + axis, position);
  return view(x, shape, {index});
}

Value move_axis(const Value& x, int from, int to) {
  if (from < 0 || to < 0 || from >= x.rank() || to >= x.rank()) refuse("a tensor of {} dimensions", x.rank());
  std::vector<int> order = other_axes({from}, x.rank());
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

Value broadcast_into(const Value& x, const Shape& shape) {
  const int extra = x.rank() - static_cast<int>(shape.size());
  return expand(extra > 0 ? reshape(x, part_of(x.shape(), extra, x.rank())) : x, shape);
}

Shape part_of(const Shape& shape, int first, int last) {
  if (first < 0 || first > last || last > std::ssize(shape)) refuse("a tensor of {} dimensions", shape.size());
  return {shape.begin() + first, shape.begin() + last};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape with_size(Shape shape, int axis, const Expr& size) {
  shape.at(axis) = size;
  return shape;
}

std::vector<int> axis_range(int first, int last) {
  std::vector<int> axes;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

std::vector<int> all_axes(const Value& x) { return axis_range(0, x.rank()); }

Value reduce_over(const Value& x, Combine combine, const std::vector<int>& axes, bool keep_dims) {
  return axes.empty() ? x : reduce(x, combine, axes, keep_dims);
}

Value sum_over(const Value& x, const std::vector<int>& axes, bool keep_dims) {
  return reduce_over(x, Combine::sum, axes, keep_dims);
}

Value mean_over(const Value& x, const std::vector<int>& axes, bool keep_dims) {
  const Value total = sum_over(widen(x), axes, keep_dims);
  return cast(total / size_like(total, element_count(pick(x.shape(), axes))), x.dtype());
}

Value norm_over(const Value& x, double order, const std::vector<int>& axes, bool keep_dims) {
  if (is_complex(x.dtype())) return norm_over(abs(x), order, axes, keep_dims);
  if (order == 0) return sum_over(cast(cast(x, DType::boolean), x.dtype()), axes, keep_dims);
  if (order == infinity) return at_least(reduce_over(abs(x), Combine::max, axes, keep_dims), 0);
  if (order == -infinity) return reduce_over(abs(x), Combine::min, axes, keep_dims);
  return power(sum_over(power(order == 2 ? x : abs(x), order), axes, keep_dims), 1 / order);
}

Value take(const Value& x, int axis, const Value& positions) {
  const Shape after = part_of(x.shape(), axis + 1, x.rank());
  const Shape shape = joined(joined(part_of(x.shape(), 0, axis), positions.shape()), after);
  const Index place = axes_of(shape);
  std::vector<std::optional<Expr>> index(place.begin(), place.begin() + axis);
  index.emplace_back();
  index.insert(index.end(), place.end() - std::ssize(after), place.end());
  return gather(x, shape, index, {reshape(positions, joined(positions.shape(), Shape(after.size(), 1)))});
}

Value take_along(const Value& x, int axis, const Value& positions) {
  const Index place = axes_of(positions.shape());
  std::vector<std::optional<Expr>> index(place.begin(), place.end());
  index.at(axis).reset();
  return gather(x, positions.shape(), index, {positions});
}

Value put(const Value& base, int axis, const Value& positions, const Value& updates, std::optional<Combine> combine) {
  const Expr before = element_count(part_of(base.shape(), 0, axis));
  const Expr after = element_count(part_of(base.shape(), axis + 1, base.rank()));
  const auto as_three = [&](const Value& x) { return reshape(x, {before, x.size(axis), after}); };
  const Value result =
      scatter(as_three(base), as_three(expand(positions, updates.shape())), as_three(updates), combine);
  return reshape(result, base.shape());
}

DType biased_product_dtype(const Value& weight) {
  constexpr int64_t least_for_matrix_units = 1024;
  const bool is_small = proves_less_equal(element_count(weight.shape()), least_for_matrix_units - 1);
  return is_small ? widened(weight.dtype()) : weight.dtype();
}

Value linear(const Value& x, const Value& weight, const std::optional<Value>& bias) {
  if (x.dtype() != weight.dtype()) refuse("operands of two dtypes");
  const DType dtype = bias ? biased_product_dtype(weight) : x.dtype();
  const Shape leading = part_of(x.shape(), 0, x.rank() - 1);
  const Value matrix = weight.rank() == 1 ? unsqueeze(weight, 1) : transpose(weight, 0, 1);
  const Value product = matmul(cast(reshape(x, {element_count(leading), x.size(-1)}), dtype), cast(matrix, dtype));
  const Value result = reshape(product, weight.rank() == 1 ? leading : joined(leading, {weight.size(0)}));
  return bias ? cast(result + cast(*bias, dtype), x.dtype()) : result;
}

}  // namespace pumice::aten

// Building graphs: a handle to a node, and a function for each primitive that infers the result's type.
// Axes are non-negative here, and operands of one op share a dtype. Arithmetic on complex64 becomes arithmetic on its
// parts.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace pumice {

/// A node of a graph under construction. The graph must not move while the handle is in use.
struct Value {
  Graph* graph = nullptr;
  NodeId id = -1;

  const Node& node() const { return (*graph)[id]; }
  DType dtype() const { return node().dtype; }
  const Shape& shape() const { return node().shape; }
  int rank() const { return node().rank(); }
  /// A negative `axis` counts from the end.
  const Expr& size(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Value operand(int position) const { return {graph, node().inputs.at(position)}; }
};

Value add_node(Graph& graph, Op op, const std::vector<Value>& inputs, DType dtype, Shape shape);

// Sources. `add_input` and `add_output` also append the port.
Value add_input(Graph& graph, std::string name, DType dtype, Shape shape);
void add_output(const Value& x, std::string name = "");
Value constant(Graph& graph, Tensor tensor);
Value fill(Graph& graph, Literal value, DType dtype, Shape shape = {});
Value fill_like(const Value& x, Literal value);
/// The number that fills `x`, if it is a fill.
std::optional<double> number_in(const Value& x);
/// `expression` is in terms of `axes_of(shape)` and the symbols.
Value index_value(Graph& graph, Expr expression, DType dtype, Shape shape = {});

// Elementwise. Operands are broadcast against each other as in NumPy.
Value apply(Function function, std::vector<Value> operands);
/// Throws if that would drop an imaginary part.
Value cast(const Value& x, DType dtype);
Value bitcast(const Value& x, DType dtype);
Value select(const Value& condition, const Value& where_true, const Value& where_false);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);

// Views. A view of a view becomes one view, unless its map would be too large.
/// `map` is in terms of `axes_of(shape)`.
Value view(const Value& x, Shape shape, op::View map);
Value reshape(const Value& x, Shape shape);
Value permute(const Value& x, const std::vector<int>& order);
Value transpose(const Value& x, int a, int b);
Value unsqueeze(const Value& x, int axis);
/// Broadcasts to `shape`, adding leading dimensions as needed.
Value expand(const Value& x, Shape shape);
/// `x` with size 1 in each of its first `dimensions` along which it is only broadcast.
Value without_broadcast(Value x, int dimensions);
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// `length` elements from `start`, `step` apart; the step may be negative.
Value slice(const Value& x, int axis, const Expr& start, const Expr& length, const Expr& step = 1);
/// Amounts for every dimension; a negative one crops.
Value pad(const Value& x, const Shape& before, const Shape& after, Literal value);
struct Window {
  Shape output, kernel;
  std::vector<int64_t> stride, padding, dilation;
};
/// [leading..., spatial...] as [leading..., output..., kernel...], with `outside` beyond the edges.
Value windows(const Value& x, const Window& window, Literal outside);

Value materialize(const Value& x, std::vector<int> order = {});
Value concat(std::vector<Value> parts, int axis);
/// `positions` are broadcast to `shape`.
Value gather(const Value& x, Shape shape, std::vector<std::optional<Expr>> index, const std::vector<Value>& positions);
Value scatter(const Value& base, const Value& positions, const Value& updates, std::optional<Combine> combine);
Value reduce(const Value& x, Combine combine, std::vector<int> axes, bool keep_dims = false);
Value arg_reduce(const Value& x, Combine combine, std::vector<int> axes, bool keep_dims = false);
Value scan(const Value& x, Combine combine, int axis);
Value arg_sort(const Value& x, int axis, bool descending, const Expr& count);
/// Both have rank 2 or more; their batch dimensions are broadcast.
Value matmul(const Value& a, const Value& b, op::Matmul how = {});
/// `output` holds the result's spatial sizes.
Value conv(const Value& x, const Value& weight, op::Conv attributes, const Shape& output);
Value softmax(const Value& x, int axis, bool logarithm = false);
Value norm(const Value& x, std::vector<int> axes, double epsilon, bool centered = true);
Value fft(const Value& x, bool inverse);
/// Batch dimensions and the mask are broadcast.
Value attention(const Value& q, const Value& k, const Value& v, const std::optional<Value>& mask, op::Attention how);

}  // namespace pumice

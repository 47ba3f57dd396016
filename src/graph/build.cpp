#include "graph/build.h"

#include <algorithm>

#include "base/error.h"
#include "graph/complex.h"

namespace pumice {
namespace {

Value same_type(const Value& x, Op op) { return add_node(*x.graph, std::move(op), {x}, x.dtype(), x.shape()); }

Shape batch_of(const Value& x) {
  if (x.rank() < 2) fail(ErrorKind::invalid_argument, "a tensor of shape {} is not a matrix", to_string(x.shape()));
  return {x.shape().begin(), x.shape().end() - 2};
}

Shape with_matrix(Shape batch, const Expr& rows, const Expr& columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Value with_batch(const Value& x, const Shape& batch) { return expand(x, with_matrix(batch, x.size(-2), x.size(-1))); }

template <class Reduction>
Value reduced(const Value& x, Combine combine, std::vector<int> axes, DType dtype, bool keep_dims) {
  std::sort(axes.begin(), axes.end());
  const Value result =
      add_node(*x.graph, Reduction{combine, axes}, {x}, dtype, pick(x.shape(), other_axes(axes, x.rank())));
  Shape kept = x.shape();
  for (const int axis : axes) kept[axis] = 1;
  return keep_dims ? reshape(result, std::move(kept)) : result;
}

}  // namespace

Value add_node(Graph& graph, Op op, const std::vector<Value>& inputs, DType dtype, Shape shape) {
  std::vector<NodeId> ids;
  ids.reserve(inputs.size());
  for (const Value& input : inputs) ids.push_back(input.id);
  return {&graph, graph.add(std::move(op), std::move(ids), dtype, std::move(shape))};
}

Value add_input(Graph& graph, std::string name, DType dtype, Shape shape) {
  const op::Input input{static_cast<int>(graph.inputs.size())};
  const Value value = add_node(graph, input, {}, narrowed(dtype), std::move(shape));
  graph.inputs.push_back({std::move(name), value.id, dtype});
  return value;
}

void add_output(const Value& x, std::string name) { x.graph->outputs.push_back({std::move(name), x.id, x.dtype()}); }

Value constant(Graph& graph, Tensor tensor) {
  const DType dtype = tensor.dtype();
  Shape shape = to_shape(tensor.shape());
  return add_node(graph, op::Constant{std::move(tensor)}, {}, dtype, std::move(shape));
}

Value fill(Graph& graph, Literal value, DType dtype, Shape shape) {
  return add_node(graph, op::Fill{value}, {}, dtype, std::move(shape));
}

Value fill_like(const Value& x, Literal value) { return fill(*x.graph, value, x.dtype(), x.shape()); }

std::optional<double> number_in(const Value& x) {
  const auto* same = x.node().as<op::Fill>();
  return same != nullptr ? std::optional(to_double(same->value)) : std::nullopt;
}

Value index_value(Graph& graph, Expr expression, DType dtype, Shape shape) {
  if (expression.is_constant()) return fill(graph, expression.value(), dtype, std::move(shape));
  if (is_complex(dtype)) return cast(index_value(graph, std::move(expression), DType::f32, std::move(shape)), dtype);
  return add_node(graph, op::IndexValue{std::move(expression)}, {}, dtype, std::move(shape));
}

Value apply(Function function, std::vector<Value> operands) {
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) operand = expand(operand, shape);
  const bool compares = traits_of(function).compares;
  const Value& last = operands.at(operands.size() - 1);
  if (is_complex(last.dtype()) && function != Function::select) return apply_to_complex(function, operands[0], last);
  return add_node(*last.graph, op::Elementwise{function}, operands, compares ? DType::boolean : last.dtype(), shape);
}

Value cast(const Value& x, DType dtype) {
  if (dtype == x.dtype()) return x;
  if (is_complex(dtype)) return complex(cast(x, DType::f32), fill(*x.graph, int64_t{0}, DType::f32));
  if (is_complex(x.dtype())) {
    if (dtype != DType::boolean) fail(ErrorKind::unsupported, "complex numbers, where real ones are needed");
    return apply(Function::not_equal, {x, fill_like(x, int64_t{0})});
  }
  return add_node(*x.graph, op::Elementwise{Function::cast}, {x}, dtype, x.shape());
}

Value bitcast(const Value& x, DType dtype) {
  return dtype == x.dtype() ? x : add_node(*x.graph, op::Elementwise{Function::bitcast}, {x}, dtype, x.shape());
}

Value select(const Value& condition, const Value& where_true, const Value& where_false) {
  return apply(Function::select, {condition, where_true, where_false});
}

Value operator+(const Value& a, const Value& b) { return apply(Function::add, {a, b}); }
Value operator-(const Value& a, const Value& b) { return apply(Function::sub, {a, b}); }
Value operator*(const Value& a, const Value& b) { return apply(Function::mul, {a, b}); }
Value operator/(const Value& a, const Value& b) { return apply(Function::div, {a, b}); }

Value materialize(const Value& x, std::vector<int> order) { return same_type(x, op::Materialize{std::move(order)}); }

Value concat(std::vector<Value> parts, int axis) {
  const Value first = parts.at(0);
  std::erase_if(parts, [&](const Value& part) { return part.size(axis) == 0; });
  if (parts.size() < 2) return parts.empty() ? first : parts[0];
  Shape shape = parts[0].shape();
  for (size_t i = 1; i < parts.size(); ++i) shape[axis] = shape[axis] + parts[i].size(axis);
  return add_node(*first.graph, op::Concat{axis}, parts, first.dtype(), std::move(shape));
}

Value gather(const Value& x, Shape shape, std::vector<std::optional<Expr>> index, const std::vector<Value>& positions) {
  if (element_count(x.shape()) == 0) return fill(*x.graph, int64_t{0}, x.dtype(), std::move(shape));
  std::vector<Value> operands{x};
  for (const Value& position : positions) operands.push_back(expand(position, shape));
  return add_node(*x.graph, op::Gather{std::move(index)}, operands, x.dtype(), std::move(shape));
}

Value scatter(const Value& base, const Value& positions, const Value& updates, std::optional<Combine> combine) {
  if (is_complex(base.dtype()) && combine) {
    return combine_complex(*combine, {base, updates}, [&](const std::vector<Value>& parts, Combine how) {
      return scatter(parts[0], positions, parts[1], how);
    });
  }
  return add_node(*base.graph, op::Scatter{combine}, {base, expand(positions, updates.shape()), updates}, base.dtype(),
                  base.shape());
}

Value reduce(const Value& x, Combine combine, std::vector<int> axes, bool keep_dims) {
  if (is_complex(x.dtype()) && !axes.empty()) {
    return combine_complex(combine, {x}, [&](const std::vector<Value>& parts, Combine how) {
      return reduce(parts[0], how, axes, keep_dims);
    });
  }
  return axes.empty() ? x : reduced<op::Reduce>(x, combine, std::move(axes), x.dtype(), keep_dims);
}

Value arg_reduce(const Value& x, Combine combine, std::vector<int> axes, bool keep_dims) {
  return reduced<op::ArgReduce>(x, combine, std::move(axes), DType::i64, keep_dims);
}

Value scan(const Value& x, Combine combine, int axis) {
  if (!is_complex(x.dtype())) return same_type(x, op::Scan{combine, axis});
  return combine_complex(combine, {x},
                         [&](const std::vector<Value>& parts, Combine how) { return scan(parts[0], how, axis); });
}

Value arg_sort(const Value& x, int axis, bool descending, const Expr& count) {
  Shape shape = x.shape();
  shape.at(axis) = count;
  return add_node(*x.graph, op::ArgSort{axis, descending}, {x}, DType::i64, std::move(shape));
}

Value matmul(const Value& a, const Value& b, op::Matmul how) {
  if (is_complex(a.dtype())) return multiply_complex(a, b, [](const Value& x, const Value& y) { return matmul(x, y); });
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  return add_node(*a.graph, how, {with_batch(a, batch), with_batch(b, batch)}, a.dtype(),
                  with_matrix(batch, a.size(-2), b.size(-1)));
}

Value conv(const Value& x, const Value& weight, op::Conv attributes, const Shape& output) {
  if (is_complex(x.dtype()))
    return multiply_complex(x, weight, [&](const Value& a, const Value& b) { return conv(a, b, attributes, output); });
  Shape shape{x.size(0), attributes.transposed ? weight.size(1) * attributes.groups : weight.size(0)};
  shape.insert(shape.end(), output.begin(), output.end());
  return add_node(*x.graph, std::move(attributes), {x, weight}, x.dtype(), std::move(shape));
}

Value softmax(const Value& x, int axis, bool logarithm) { return same_type(x, op::Softmax{axis, logarithm}); }

Value norm(const Value& x, std::vector<int> axes, double epsilon, bool centered) {
  std::sort(axes.begin(), axes.end());
  return same_type(x, op::Norm{std::move(axes), epsilon, centered});
}

Value fft(const Value& x, bool inverse) { return x.size(-1) == 1 ? x : same_type(x, op::Fft{inverse}); }

Value attention(const Value& q, const Value& k, const Value& v, const std::optional<Value>& mask, op::Attention how) {
  const Shape batch = broadcast_shapes(batch_of(q), broadcast_shapes(batch_of(k), batch_of(v)));
  std::vector<Value> operands{with_batch(q, batch), with_batch(k, batch), with_batch(v, batch)};
  how.has_mask = mask.has_value();
  if (mask) operands.push_back(expand(*mask, with_matrix(batch, q.size(-2), k.size(-2))));
  return add_node(*q.graph, how, operands, q.dtype(), with_matrix(batch, q.size(-2), v.size(-1)));
}

}  // namespace pumice

// Tensors from constants, from sizes and from random numbers.
#include <algorithm>

#include "aten/formulas/random.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

template <class T>
Value listed(Graph& graph, DType dtype, const std::vector<T>& items, bool is_single) {
  Tensor tensor(dtype, is_single ? std::vector<int64_t>() : std::vector<int64_t>{std::ssize(items)});
  std::copy_n(items.begin(), std::min<int64_t>(std::ssize(items), tensor.element_count()),
              tensor.elements<T>().begin());
  return tensor.element_count() == 0 ? fill(graph, int64_t{0}, dtype, {0}) : constant(graph, tensor);
}

Results constant_node(NodeCall& call) {
  for (const std::string_view name : {"value_float", "value_floats"}) {
    if (call.has(name)) return listed(call.graph, DType::f32, call.attribute(name).reals, name.ends_with('t'));
  }
  for (const std::string_view name : {"value_int", "value_ints"}) {
    if (call.has(name)) return listed(call.graph, DType::i64, call.attribute(name).integers, name.ends_with('t'));
  }
  if (!call.has("value")) refuse("a string or a sparse tensor");
  return stored_operand(call.graph, call.attribute("value").tensor.value());
}

Shape valid_sizes(NodeCall& call, Shape shape) {
  for (Expr& size : shape) size = valid_size(call, size);
  return shape;
}

Results constant_of_shape(NodeCall& call) {
  const Shape shape = valid_sizes(call, call.sizes(0));
  if (!call.has("value")) return fill(call.graph, int64_t{0}, DType::f32, shape);
  const Value element = stored_operand(call.graph, call.attribute("value").tensor.value()).tensor();
  return expand(call.known_numbers.folded(reshape(element, {})), shape);
}

Results shape_of(NodeCall& call) {
  const Value x = call.tensor(0);
  if (call.op() == "Size") return index_value(call.graph, element_count(x.shape()), DType::i64);
  const auto bound = [&](const char* name, int64_t otherwise) {
    const std::vector<int64_t> given = call.has(name) ? call.attribute(name).integers : std::vector{otherwise};
    const int64_t position = given.empty() ? 0 : given[0];
    return std::clamp<int64_t>(position < 0 ? position + x.rank() : position, 0, x.rank());
  };
  std::vector<Value> sizes{fill(call.graph, int64_t{0}, DType::i64, {0})};
  for (int64_t d = bound("start", 0), end = bound("end", x.rank()); d < end; ++d)
    sizes.push_back(index_value(call.graph, x.size(static_cast<int>(d)), DType::i64, {1}));
  return concat(sizes, 0);
}

Results range(NodeCall& call) {
  call.ignore({"stash_type"});
  const auto scalar = [&](size_t position) { return widen(reshaped(call, call.tensor(position), {})); };
  const DType dtype = call.tensor(0).dtype();
  if (!is_float(dtype)) {
    const Expr start = call.size(0), step = call.size(2);
    call.require(1 - is_equal(step, 0), "the step must not be 0");
    const Expr distance = choose(is_less(step, 0), start - call.size(1), call.size(1) - start);
    const Shape shape{ceil_div(max(distance, 0), max(max(step, -step), 1))};
    return index_value(call.graph, start + axes_of(shape)[0] * step, dtype, shape);
  }
  const Value steps = cast(unary(Function::ceil, (scalar(1) - scalar(0)) / scalar(2)), DType::i64);
  const Expr count = max(call.known_numbers.numbers(steps)[0].integer(), 0);
  return cast(scalar(0) + iota(call.graph, count, DType::f32) * scalar(2), dtype);
}

Results eye(NodeCall& call) {
  const Value x = call.tensor(0);
  const Index place = axes_of(x.shape());
  return index_value(call.graph, is_equal(place.at(1) - place.at(0), call.integer("k", 0)),
                     call.dtype("dtype", x.dtype()), x.shape());
}

/// A node's own seed is passed over: the model's option decides all its numbers.
Results random(NodeCall& call) {
  call.ignore({"seed"});
  const Shape shape = call.has(0) ? call.tensor(0).shape() : valid_sizes(call, to_shape(call.integers("shape")));
  const DType dtype = call.dtype("dtype", call.has(0) ? call.tensor(0).dtype() : DType::f32);
  if (call.op().starts_with("RandomNormal"))
    return cast(random_normal(call.graph_state, shape) * call.real("scale", 1) + call.real("mean", 0), dtype);
  if (call.op() == "Bernoulli") return cast(random_uniform(call.graph_state, shape) < widen(call.tensor(0)), dtype);
  if (!is_float(dtype)) refuse("a result of {}", name_of(dtype));
  const double low = call.real("low", 0);
  return random_uniform(call.graph_state, shape, dtype) * (call.real("high", 1) - low) + low;
}

Results multinomial(NodeCall& call) {
  call.ignore({"seed"});
  const Expr count = valid_size(call, call.integer("sample_size", 1));
  return cast(random_categories(call.graph_state, softmax(widen(call.tensor(0)), 1), count, true),
              call.dtype("dtype", DType::i32));
}

}  // namespace

NodeLowerings creation_nodes() {
  return {
      {"Constant", constant_node},
      {"ConstantOfShape", constant_of_shape},
      {"Shape Size", shape_of},
      {"Range", range},
      {"EyeLike", eye},
      {"RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli", random},
      {"Multinomial", multinomial},
  };
}

}  // namespace pumice::aten::onnx

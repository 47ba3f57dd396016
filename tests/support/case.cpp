#include "support/case.h"

#include <algorithm>

#include "reference/reference.h"

namespace pumice::test {

const std::vector<DType>& all_dtypes() {
  static const std::vector<DType> dtypes{DType::boolean, DType::u8,  DType::i8,   DType::i16, DType::i32,
                                         DType::i64,     DType::f16, DType::bf16, DType::f32};
  return dtypes;
}

Tensor tensor_from(const std::vector<double>& values, DType dtype) {
  const auto owner = std::make_shared<std::vector<double>>(values);
  return reference::convert(Tensor::borrow(DType::f64, {std::ssize(values)}, owner->data(), owner), dtype);
}

Tensor tensor_from(const std::vector<int64_t>& values, DType dtype) {
  const auto owner = std::make_shared<std::vector<int64_t>>(values);
  return reference::convert(Tensor::borrow(DType::i64, {std::ssize(values)}, owner->data(), owner), dtype);
}

int64_t Case::awkward(int64_t most) {
  while (true) {
    const int64_t power = int64_t{1} << random.between(1, 20);
    const int64_t candidate = random.one_in(3) ? random.pick({1, 1, 2, 3, 5, 7, 11, 12, 13, 24, 37, 96, 101, 251, 1009})
                                               : power + random.pick({-1, 0, 0, 1});
    if (candidate <= std::max<int64_t>(most, 1)) return candidate;
  }
}

Shape Case::awkward_shape(int rank, int64_t most) {
  Shape shape(rank);
  for (const int axis : random.permutation(rank)) {
    const int64_t value = awkward(--rank > 0 && random.one_in(2) ? most / 8 : most);
    most /= value;
    shape[axis] = size(value);
  }
  return shape;
}

Expr Case::size(int64_t value) {
  if (!is_dynamic || symbols.size() >= 4 || random.one_in(2)) return value;
  const Range range{std::min<int64_t>(value, 1), random.one_in(2) ? Range::unbounded : value + random.between(1, 100)};
  symbols.push_back(value);
  const int64_t hint = random.one_in(2) ? value : random.between(range.low, value + 1);
  return graph.add_symbol({"s" + std::to_string(graph.symbols.size()), range, hint});
}

Tensor Case::elements(DType dtype, const Shape& shape) {
  std::vector<double> values(value_of(element_count(shape)));
  const int64_t steps = dtype == DType::f32 ? steps_in_one : is_float(dtype) ? 64 : 1;
  const int64_t most = is_float(dtype) ? 2 * steps : dtype == DType::boolean ? 1 : 9;
  const int64_t least = dtype == DType::boolean ? 0 : -most;
  for (double& value : values) value = static_cast<double>(random.between(least, most)) / static_cast<double>(steps);
  return tensor_from(values, dtype).reshaped(evaluate(shape, symbols));
}

Value Case::input(const Tensor& tensor, Shape shape) {
  inputs.push_back(tensor.reshaped(evaluate(shape, symbols)));
  return add_input(graph, "x" + std::to_string(inputs.size() - 1), tensor.dtype(), std::move(shape));
}

Value Case::state(DType dtype, const Shape& shape) {
  const Value value = add_node(graph, op::State{static_cast<int>(graph.states.size())}, {}, dtype, shape);
  graph.states.push_back({"state" + std::to_string(graph.states.size()), value.id, value.id, elements(dtype, shape)});
  return value;
}

Value Case::integers(DType dtype, const Shape& shape, int64_t low, int64_t high) {
  std::vector<int64_t> values(value_of(element_count(shape)));
  for (int64_t& value : values) value = random.between(low, high);
  return input(tensor_from(values, dtype), shape);
}

Value Case::operand(DType dtype, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  const int kind = rank == 0 ? -1 : random.below(6);
  if (kind == 0) {
    const std::vector<int> order = random.permutation(rank);
    Shape stored(rank);
    for (int d = 0; d < rank; ++d) stored[order[d]] = shape[d];
    return permute(input(dtype, stored), order);
  }
  if (kind == 1) {
    const int axis = random.below(rank);
    const int64_t start = random.pick({0, 1, 4, 8});
    Shape stored = shape;
    stored[axis] = stored[axis] + start + random.pick({0, 3, 8});
    return slice(input(dtype, stored), axis, start, shape[axis]);
  }
  // The planner chooses the layout of what a kernel wrote, which an input's is not.
  if (kind == 2 || kind == 3) return materialize(input(dtype, shape));
  return input(dtype, shape);
}

Value Case::weight(DType dtype, const Shape& shape) {
  return is_static(shape) && !random.one_in(5) ? constant(graph, elements(dtype, shape)) : operand(dtype, shape);
}

}  // namespace pumice::test

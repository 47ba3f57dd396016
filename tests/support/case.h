// A graph with its inputs, made from a seed.
#pragma once

#include <optional>
#include <vector>

#include "graph/build.h"
#include "support/random.h"

namespace pumice::test {

const std::vector<DType>& all_dtypes();

/// A float result passes if it is within `relative * |expected| + absolute`. Other dtypes must be equal.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

struct Case {
  explicit Case(uint64_t seed) : random(seed) {}
  Case(const Case&) = delete;
  Case& operator=(const Case&) = delete;

  /// 1, a prime, or a power of two give or take one; at most `most`.
  int64_t awkward(int64_t most);
  /// Awkward sizes whose product is at most `most`.
  Shape awkward_shape(int rank, int64_t most);
  /// `value` itself or, in a dynamic case and by chance, a new symbol that stands for it.
  Expr size(int64_t value);
  int64_t value_of(const Expr& size) const { return size.evaluate(symbols); }

  /// Floats are multiples of 1/64 in [-2, 2], which every float type holds exactly; see `draw_finely`. Integers lie in
  /// [-9, 9].
  Tensor elements(DType dtype, const Shape& shape);
  Value input(const Tensor& tensor, Shape shape);
  Value input(const Tensor& tensor) { return input(tensor, to_shape(tensor.shape())); }
  Value input(DType dtype, const Shape& shape) { return input(elements(dtype, shape), shape); }
  /// A state that stays as it is, until its slot in the graph is given an update.
  Value state(DType dtype, const Shape& shape);
  /// An input of integers in [low, high].
  Value integers(DType dtype, const Shape& shape, int64_t low, int64_t high);
  /// An input, by chance seen through a permutation or a slice, or computed by an earlier kernel.
  Value operand(DType dtype, const Shape& shape);
  /// Mostly a constant, where the shape allows.
  Value weight(DType dtype, const Shape& shape);

  /// From now on, if the case runs at fp32, float32 elements have more digits than a half holds. That exposes a kernel
  /// that rounds its operands.
  void draw_finely() { steps_in_one = is_fp32 ? 1 << 14 : 64; }

  Random random;
  bool is_dynamic = false;
  bool is_fp32 = false;
  int64_t steps_in_one = 64;
  Graph graph;
  std::vector<Tensor> inputs;
  SymbolValues symbols;
  /// If unset, a few roundings of the narrowest float type in use, relative to each output's largest element.
  std::optional<Tolerance> tolerance;
};

/// `values` as a tensor of `dtype`.
Tensor tensor_from(const std::vector<double>& values, DType dtype);
Tensor tensor_from(const std::vector<int64_t>& values, DType dtype);

}  // namespace pumice::test

// Chooses the order of each stored tensor's dimensions.
#pragma once

#include "plan/structure/fusion.h"

namespace pumice::plan {

struct Arrangement {
  /// For each node that has memory, its dimensions from the slowest to the fastest.
  std::vector<std::vector<int>> orders;
  std::vector<kernels::Steps> steps;
};

/// A result is laid out as its kernel produces it, and pointwise work follows its largest operand. So convolutions,
/// which are matmuls over pixels, make everything after them channels-last.
Arrangement arrange(const Graph& graph, const Fusion& fusion);

/// The steps along the dimensions of `shape` of a tensor with `source` steps that is read at `index`.
kernels::Steps steps_through(const kernels::Steps& source, const Index& index, const Shape& shape,
                             const SymbolValues& hints);
/// The strides of a dense tensor.
Index dense_strides(const Shape& shape, const std::vector<int>& order);
kernels::Steps steps_of(const Index& strides, const Shape& shape, const SymbolValues& hints);

}  // namespace pumice::plan

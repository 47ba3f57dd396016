// Chooses the order of each stored tensor's dimensions.
#pragma once

#include "plan/structure/fusion.h"

namespace pumice::plan {

struct Arrangement {
  /// For each node that has memory, its dimensions from the slowest to the fastest.
  std::vector<std::vector<int>> orders;
  std::vector<kernels::StrideEstimates> strides;
};

/// A result is laid out as its kernel produces it, and pointwise work follows its largest operand. So convolutions,
/// which are matmuls over pixels, make everything after them channels-last.
Arrangement arrange(const Graph& graph, const Fusion& fusion);

/// The strides along the dimensions of `shape` of a tensor with `source` strides that is read at `index`.
kernels::StrideEstimates strides_through(const kernels::StrideEstimates& source, const Index& index, const Shape& shape,
                                         const SymbolValues& hints);
/// The strides of a dense tensor.
Index dense_strides(const Shape& shape, const std::vector<int>& order);
kernels::StrideEstimates estimate_strides(const Index& strides, const Shape& shape, const SymbolValues& hints);

}  // namespace pumice::plan

// A file's weights, which are strided views of their storage, as values and as dense tensors.
#pragma once

#include "formats/program.h"
#include "graph/build.h"

namespace pumice::aten {

/// Borrows the file's bytes, unless they are float64.
Value weight_value(Graph& graph, const formats::Weight& weight, const formats::Declaration& declared);
/// Copies them unless they are dense and row-major.
Tensor weight_tensor(const formats::Weight& weight, const formats::Declaration& declared);

/// For two weights of one storage.
bool is_same_tensor(const formats::Declaration& a, const formats::Declaration& b);
bool may_overlap(const formats::Declaration& a, const formats::Declaration& b);

/// If the strides leave no gap and use no element twice: the dimensions, slowest first.
std::optional<std::vector<int>> dense_order(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides);

}  // namespace pumice::aten

// Outputs, as ExecuTorch's `executor_runner` prints them.
#pragma once

#include <string>

#include "pumice/tensor.h"

namespace pumice::cli {

/// "tensor(sizes=[...], [...])" with the first and last 100 elements, or the bare number if `is_scalar`.
std::string summary_of(const Tensor& elements, const std::vector<int64_t>& shape, bool is_scalar);
/// A line for each element, as "Output[0][3]: (float) 1.500000".
std::string listing_of(const Tensor& elements, size_t position);

}  // namespace pumice::cli

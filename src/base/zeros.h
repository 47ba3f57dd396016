#pragma once

#include "pumice/tensor.h"

namespace pumice {

/// In pages that take no memory until they are written.
Tensor zeros(DType dtype, std::vector<int64_t> shape);
/// Whether no bit is set.
bool is_all_zeros(const Tensor& tensor);

}  // namespace pumice

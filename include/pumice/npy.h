// NumPy's .npy files.
#pragma once

#include <string>

#include "pumice/tensor.h"

namespace pumice {

/// Reads any header version, element order and byte order. Two-byte raw elements, which is how ml_dtypes saves
/// bfloat16, are read as bfloat16. Throws `ErrorKind::invalid_file`.
PUMICE_API Tensor read_npy(const std::string& path);

/// Replaces the file atomically. NumPy has no bfloat16, so that is widened to float32, which is exact.
PUMICE_API void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace pumice

#pragma once

#include <string>

#include "support/case.h"

namespace pumice::test {

/// How many elements differ and which is the first, or nothing. NaN equals NaN, and infinities must match.
std::string difference(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);
/// The largest finite magnitude among the elements of a float tensor; 0 for other dtypes.
double largest_magnitude(const Tensor& tensor);

}  // namespace pumice::test

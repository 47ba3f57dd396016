// Whether two tensors hold the same result, up to rounding.
#pragma once

#include <optional>
#include <string>

#include "pumice/model.h"

namespace pumice::engine {

/// The relative error, in the L2 norm, that rounding can explain in an output of this dtype.
double tolerance_for(DType dtype, Precision precision);

/// How `actual` differs from `expected`, if it does. Integers, NaNs and infinities must be equal. Floats must be within
/// `tolerance` as a whole, and each within ten times that, since a few wrong elements hide in a norm.
std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected, double tolerance);

/// How `actual` differs from `expected`, if even one bit does.
std::optional<std::string> find_changed_bits(const Tensor& actual, const Tensor& expected);

}  // namespace pumice::engine

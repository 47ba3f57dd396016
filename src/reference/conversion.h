// Runs of elements of any dtype, to and from the three types that the reference computes in.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pumice/tensor.h"

namespace pumice::reference {

/// Both convert as `Function::cast` does. `Lane` is `float`, `double` or `int64_t`. complex64 passes as the
/// bits of an `int64_t`.
template <class Lane>
void load_lanes(DType dtype, const std::byte* source, int64_t count, Lane* lanes);
template <class Lane>
void store_lanes(const Lane* lanes, int64_t count, DType dtype, std::byte* target);

void cast_elements(DType from, const std::byte* source, int64_t count, DType to, std::byte* target);

}  // namespace pumice::reference

// Python multiplies sizes by floats in double precision, and `int(100 * 0.29)` is 28. Expressions are exact, and would
// give 29. Where the two can differ, the sizes at which they do are refused.
#pragma once

#include "aten/context.h"

namespace pumice::aten {

/// Requires that `size * factor`, where it is whole on paper, is the same whole number in double precision.
void require_exact_product(Context& context, const Expr& size, double factor);
/// `int(size * factor)`.
Expr scaled_size(Context& context, const Expr& size, double factor);

}  // namespace pumice::aten

// Index expressions evaluated over a whole box at once.
#pragma once

#include <vector>

#include "expr/expr.h"
#include "reference/array.h"

namespace pumice::reference {

/// The value of `expression`, which mentions axes alone, at each position of `box` in row-major order. Every part of
/// it is computed only across the axes that it mentions, so divisions of single axes cost next to nothing.
std::vector<int64_t> values_in(const Expr& expression, const Box& box);

/// Whether `condition` is non-negative throughout `box`.
bool holds_throughout(const Expr& condition, const Box& box);

}  // namespace pumice::reference

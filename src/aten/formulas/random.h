// Random numbers from a counter-based generator. An element's bits follow from the run's key, the draw and the
// element's position alone, so they are the same on every device and in any order of computing them.
#pragma once

#include "aten/calls/graph_state.h"

namespace pumice::aten {

/// Each call of these is a new draw.
Value random_bits(GraphState& state, const Shape& shape);
/// In [0, 1), with all the digits of the float `dtype`.
Value random_uniform(GraphState& state, const Shape& shape, DType dtype = DType::f32);
/// In [0, limit), as int64.
Value random_below(GraphState& state, const Shape& shape, const Value& limit);
// These are float32, with a scale of 1.
Value random_normal(GraphState& state, const Shape& shape);
/// Never 0.
Value random_exponential(GraphState& state, const Shape& shape);
Value random_gamma(GraphState& state, const Value& concentration);
/// Positions along the last dimension of the non-negative `weights`, as int64 [..., count].
Value random_categories(GraphState& state, const Value& weights, const Expr& count, bool with_replacement);

}  // namespace pumice::aten

// Weighted sums of neighbouring samples, for resizing and for sampling at computed positions.
#pragma once

#include <functional>
#include <vector>

#include "graph/build.h"

namespace pumice::aten {

/// One neighbour along one dimension.
struct Tap {
  Value position;  ///< float32, whole, and not yet kept within bounds.
  Value weight;
};
using Taps = std::vector<Tap>;

Taps linear_taps(const Value& coordinate);
/// Keys' cubic convolution with a = -0.75.
Taps cubic_taps(const Value& coordinate);
/// The weight of a sample at `distance` in Keys' kernel, for distances up to 1 and from 1 to 2.
Value cubic_near(const Value& distance, double a);
Value cubic_far(const Value& distance, double a);

/// Gathers from `x` with a vector of whole float positions laid along each of the ascending `axes`. They are clamped to
/// the edges.
Value read_along(const Value& x, const std::vector<int>& axes, const std::vector<Value>& positions);

/// Reads the element at one position for each dimension of `taps`.
using Reader = std::function<Value(const std::vector<Value>& positions)>;
/// The sum, over every choice of one tap for each dimension, of its element times its weights.
Value interpolate(const std::vector<Taps>& taps, const Reader& read);

}  // namespace pumice::aten

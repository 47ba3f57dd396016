// Fourier transforms of real and complex signals. None of them scales its result.
#pragma once

#include "graph/build.h"

namespace pumice::aten {

/// `x` cut, or padded with zeros, to `length` along `axis`.
Value with_length(const Value& x, int axis, const Expr& length);
Value fourier_transform(const Value& x, int axis, bool inverse);
/// The first `length / 2 + 1` bins, which determine the rest for a real signal.
Value one_sided(const Value& spectrum, int axis);
/// The real transform of the signal of this length that is conjugate-symmetric and starts with `half`.
Value hermitian_transform(const Value& half, int axis, const Expr& length, bool inverse);

/// [..., samples] as [..., frames, size], each frame `hop` samples after the last.
Value frames_of(const Value& signal, const Expr& size, const Expr& hop);
/// The sum of the frames, each put back in its place.
Value overlap_add(const Value& frames, const Expr& hop);

}  // namespace pumice::aten

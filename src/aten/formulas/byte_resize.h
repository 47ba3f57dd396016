// PyTorch resizes uint8 images in fixed point, as Pillow does. The same arithmetic gives the same bytes.
#pragma once

#include "graph/build.h"

namespace pumice::aten {

struct ByteFilter {
  bool is_cubic, is_antialiased, aligns_corners;
};

/// Resizes one dimension. `factor` is the scale that the caller asked for, or 0.
Value resize_bytes(const Value& x, int axis, int64_t size, double factor, ByteFilter filter);

}  // namespace pumice::aten

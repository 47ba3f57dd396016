// Convolution and pooling with any padding on each side, over the last dimensions of a tensor.
#pragma once

#include "aten/calls/graph_state.h"

namespace pumice::aten {

/// Each has an entry for every spatial dimension.
struct Sliding {
  Shape kernel;
  std::vector<int64_t> stride, dilation;
  Shape before, after;     ///< The padding.
  bool rounds_up = false;  ///< A last window may reach beyond the padding, unless it would start beyond the input.

  int rank() const { return static_cast<int>(kernel.size()); }
  /// The span of a window, from its first element to its last.
  Expr span(int d) const { return (kernel.at(d) - 1) * dilation.at(d) + 1; }
};

/// [leading..., spatial...] as [leading..., output..., kernel...], with `outside` in the padding.
Value sliding_windows(GraphState& graph_state, const Value& x, const Sliding& sliding, Literal outside);
Value max_pool(GraphState& graph_state, const Value& x, const Sliding& sliding);
/// Without a `divisor`, each sum is divided by the number of its elements that lie within the input, or the padding.
Value average_pool(GraphState& graph_state, const Value& x, const Sliding& sliding, bool counts_padding,
                   const std::optional<Expr>& divisor = {});

/// [leading..., kernel..., output...] as [leading..., image...], with the sum of the patches that cover each pixel.
Value add_patches(const Value& patches, const Shape& image, const Sliding& sliding);

/// With PyTorch's layouts. A transposed convolution's padding is cut from its result, and negative padding is added.
Value convolve(GraphState& graph_state, const Value& x, const Value& weight, const std::optional<Value>& bias,
               const Sliding& sliding, int64_t groups, bool is_transposed = false);

}  // namespace pumice::aten

#include "passes/passes.h"

namespace pumice::passes {

Graph optimize(const Graph& graph, const Capabilities& capabilities, bool half_precision) {
  Graph result = simplify(graph);
  result = fuse_attention(result);
  result = read_masks(result);
  result = recognize_norms(result);
  result = factor_quantized(std::move(result));
  result = fold_channel_scales(result);
  result = lower_convolutions(result, half_precision);
  result = split_large_weights(result, capabilities, half_precision);
  result = prepare_matmuls(result, half_precision);
  result = split_long_rows(result, capabilities);
  return isolate_states(result, capabilities);
}

}  // namespace pumice::passes

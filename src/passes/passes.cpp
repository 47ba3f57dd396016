#include "passes/passes.h"

namespace pumice::passes {

Graph optimize(const Graph& graph, const Capabilities& capabilities, const PrecisionOptions& precision,
               const std::function<void()>& checkpoint) {
  const std::vector<std::function<Graph(const Graph&)>> passes{
      simplify,
      fuse_attention,
      read_masks,
      recognize_norms,
      factor_quantized,
      fold_channel_scales,
      lower_convolutions,
      [&](const Graph& given) { return split_large_weights(given, capabilities, precision); },
      prepare_matmuls,
      [&](const Graph& given) { return split_long_rows(given, capabilities); },
      [&](const Graph& given) { return isolate_states(given, capabilities); },
      [&](const Graph& given) { return halve_weights(given, precision); },
  };
  Graph result = graph;
  for (const auto& pass : passes) {
    checkpoint();
    result = pass(result);
  }
  return result;
}

}  // namespace pumice::passes

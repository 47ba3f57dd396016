#include "passes/passes.h"

namespace pumice::passes {

Graph optimize(const Graph& graph, const Capabilities& capabilities, const PrecisionOptions& precision,
               size_t shared_states, const Observer& observe) {
  const std::vector<std::pair<std::string_view, std::function<Graph(const Graph&)>>> passes{
      {"simplify", simplify},
      {"merge_states", [&](const Graph& given) { return merge_states(given, shared_states); }},
      {"fuse_attention", fuse_attention},
      {"read_masks", read_masks},
      {"recognize_norms", recognize_norms},
      {"fold_layer_norms", [&](const Graph& given) { return fold_layer_norms(given, precision); }},
      {"merge_products", [&](const Graph& given) { return merge_products(given, capabilities, precision); }},
      {"factor_quantized", factor_quantized},
      {"fold_channel_scales", fold_channel_scales},
      {"lower_convolutions", lower_convolutions},
      {"split_large_weights", [&](const Graph& given) { return split_large_weights(given, capabilities, precision); }},
      {"prepare_matmuls", [&](const Graph& given) { return prepare_matmuls(given, capabilities); }},
      {"split_long_rows", [&](const Graph& given) { return split_long_rows(given, capabilities); }},
      {"isolate_states", [&](const Graph& given) { return isolate_states(given, capabilities); }},
      {"halve_weights", [&](const Graph& given) { return halve_weights(given, precision); }},
  };
  Graph result = graph;
  observe("lowered", result);
  for (const auto& [name, pass] : passes) {
    result = pass(result);
    observe(name, result);
  }
  return result;
}

}  // namespace pumice::passes

#include "passes/passes.h"

#include "graph/scopes.h"

namespace pumice::passes {
namespace {

using Passes = std::vector<std::pair<std::string_view, std::function<Graph(const Graph&)>>>;

Graph run(const Passes& passes, Graph graph, const Observer& observe) {
  for (const auto& [name, pass] : passes) {
    graph = pass(graph);
    if (observe) observe(name, graph);
  }
  return graph;
}

}  // namespace

Graph fold(const Graph& graph, const PrecisionOptions& precision, size_t shared_states, const Observer& observe) {
  if (graph.is_folded) return graph;
  Passes passes{
      {"simplify", simplify},
      {"merge_states", [&](const Graph& given) { return merge_states(given, shared_states); }},
      {"fuse_attention", fuse_attention},
      {"read_masks", read_masks},
      {"recognize_norms", recognize_norms},
      {"fold_layer_norms", [&](const Graph& given) { return fold_layer_norms(given, precision); }},
      {"fold_channel_scales", fold_channel_scales},
  };
  // Its segments go through all of them later. The last two must come first where the weights are then to be halved.
  if (needs_segments(graph)) passes.erase(passes.begin(), passes.end() - (precision.half ? 2 : 0));
  Graph result = run(passes, graph, observe);
  result.is_folded = true;
  return result;
}

Graph optimize(const Graph& graph, const Capabilities& capabilities, const PrecisionOptions& precision,
               size_t shared_states, const Observer& observe) {
  const Passes passes{
      {"merge_products", [&](const Graph& given) { return merge_products(given, capabilities, precision); }},
      {"factor_quantized", factor_quantized},
      {"lower_convolutions", lower_convolutions},
      {"split_large_weights", [&](const Graph& given) { return split_large_weights(given, capabilities, precision); }},
      {"prepare_matmuls", [&](const Graph& given) { return prepare_matmuls(given, capabilities); }},
      {"split_long_rows", [&](const Graph& given) { return split_long_rows(given, capabilities); }},
      {"isolate_states", [&](const Graph& given) { return isolate_states(given, capabilities); }},
      {"halve_weights", [&](const Graph& given) { return halve_weights(given, precision); }},
  };
  if (observe) observe("lowered", graph);
  return run(passes, fold(graph, precision, shared_states, observe), observe);
}

}  // namespace pumice::passes

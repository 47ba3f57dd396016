#include "passes/passes.h"

namespace pumice::passes {

Graph optimize(const Graph& graph, const Capabilities& capabilities, bool half_precision) {
  Graph result = simplify(graph);
  result = fold_channel_scales(result);
  result = lower_convolutions(result, half_precision);
  result = prepare_matmuls(result, half_precision);
  result = split_long_rows(result, capabilities);
  return isolate_states(result);
}

Graph isolate_states(const Graph& graph) {
  Graph result = without_dead_nodes(graph);
  for (StateSlot& state : result.states) {
    if (state.updated != state.node) state.updated = materialize({&result, state.updated}).id;
  }
  return result;
}

Value packed_weight(const Value& x, bool half_precision) {
  const DType stored = half_precision && x.dtype() == DType::f32 ? DType::f16 : x.dtype();
  return cast(materialize(cast(x, stored)), x.dtype());
}

}  // namespace pumice::passes

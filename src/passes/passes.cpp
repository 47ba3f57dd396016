#include "passes/passes.h"

namespace pumice::passes {

Graph optimize(const Graph& graph, const Capabilities& capabilities, bool half_precision) {
  Graph result = simplify(graph);
  result = fuse_attention(result);
  result = fold_channel_scales(result);
  result = lower_convolutions(result, half_precision);
  result = split_large_weights(result, capabilities, half_precision);
  result = prepare_matmuls(result, half_precision);
  result = split_long_rows(result, capabilities);
  return isolate_states(result, capabilities);
}

Graph isolate_states(const Graph& graph, const Capabilities& capabilities) {
  Graph result = without_dead_nodes(graph);
  for (StateSlot& state : result.states) {
    if (state.updated != state.node) state.updated = materialize({&result, state.updated}).id;
  }
  if (result.states.empty() || capabilities.max_storage_buffers > 4) return result;
  // Inputs, weights, state and scratch may take a binding each, which leaves none to write an output in that kernel.
  for (Port& output : result.outputs) output.node = materialize(materialize({&result, output.node})).id;
  return result;
}

Value packed_weight(const Value& x, bool half_precision) {
  const DType stored = half_precision && x.dtype() == DType::f32 ? DType::f16 : x.dtype();
  return cast(materialize(cast(x, stored)), x.dtype());
}

}  // namespace pumice::passes

// Graph to graph. `fold` and `optimize` list the passes in their order.
#pragma once

#include "graph/rewrite.h"
#include "passes/precision.h"
#include "target/capabilities.h"

namespace pumice::passes {

/// Sees the given graph as "lowered", and then the result of each pass.
using Observer = std::function<void(std::string_view pass, const Graph& graph)>;

/// The passes that are the same for every device, and all that do arithmetic on float weights. A packed file holds
/// their result.
Graph fold(const Graph& graph, const PrecisionOptions& precision, size_t shared_states, const Observer& observe = {});
/// `fold` and the rest. Leaves a graph with no convolution in it, which is ready to be fused into kernels.
Graph optimize(const Graph& graph, const Capabilities& capabilities, const PrecisionOptions& precision,
               size_t shared_states, const Observer& observe = {});

/// Turns single known numbers into fills, drops work that changes nothing, and moves work ahead of broadcasts.
Graph simplify(const Graph& graph);
/// Keeps one of several small states that always hold the same, and stops updating those that nothing reads. The first
/// `shared` are left alone, since other programs use them.
Graph merge_states(const Graph& graph, size_t shared);
/// Finds attention that is spelled as two matmuls around a softmax, by hand or by a decomposition.
Graph fuse_attention(Graph graph);
/// Drops an attention mask that is the causal one. Where another hides keys, tells the kernel how far it must read.
Graph read_masks(const Graph& graph);
/// Finds layer norms and RMS norms that arrive as their arithmetic.
Graph recognize_norms(const Graph& graph);
/// At fp16, moves a layer norm's gain, shift and centering into the weights of the products that read it.
Graph fold_layer_norms(Graph graph, const PrecisionOptions& precision);
/// Makes one product of several that have the same left factor.
Graph merge_products(Graph graph, const Capabilities& capabilities, const PrecisionOptions& precision);
/// Multiplies quantized activations and weights as integers.
Graph factor_quantized(Graph graph);
/// Moves per-channel scales and shifts, as batch norm leaves them, into a convolution's weight and one bias.
Graph fold_channel_scales(const Graph& graph);
/// Rewrites a convolution as a product of a sliding-window view: a matmul, or a reduction if it is depthwise. The view
/// is never stored.
Graph lower_convolutions(const Graph& graph);
/// Cuts a table or a matmul's weight that exceeds a binding into pieces, each with a kernel of its own.
Graph split_large_weights(const Graph& graph, const Capabilities& capabilities, const PrecisionOptions& precision);
/// Gives known operands the order in which kernels read them.
Graph prepare_matmuls(const Graph& graph, const Capabilities& capabilities);
/// Reduces in two levels where a few long rows would leave the device idle.
Graph split_long_rows(const Graph& graph, const Capabilities& capabilities);
/// Sends each new state through memory of its own, so that no state is overwritten while it is still read. A cache
/// that is only scattered into is updated in place.
Graph isolate_states(const Graph& graph, const Capabilities& capabilities);

/// Rounds the large weights of products and lookups to 8 `bits` with a scale for each output, or to 4 with one for
/// every 32 elements. This changes results, so it is not part of `optimize`. Modules kept in fp32 are exempt.
Graph quantize_weights(const Graph& graph, int bits, const PrecisionOptions& precision);

/// The known `x`, stored in row-major order. Of a quantized weight, it is the integers that are stored so.
Value packed_weight(const Value& x);

}  // namespace pumice::passes

// The oracle: a plain, threaded CPU interpreter of the primitives.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace pumice::reference {

struct Environment {
  std::span<const Tensor> inputs;  ///< By position, in the dtypes of their nodes.
  std::span<const Tensor> states;
  SymbolValues symbols;              ///< Those that depend on data are ignored, and computed when met.
  std::function<void()> checkpoint;  ///< Called in each round of a loop. It throws to cancel.
};

/// The values of `wanted`. Only the nodes that they need are visited, and each is freed after its last use, so this
/// also serves to prepare one weight of a large graph. Results may share memory with inputs and constants.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const NodeId> wanted, const Environment& environment = {});

/// A complex tensor as floats, with a last dimension of 2. Any other as it is.
Tensor parts_of(const Tensor& tensor);
/// As `Function::cast`, for float64 too, and between the two complex types.
Tensor convert(const Tensor& tensor, DType dtype);

}  // namespace pumice::reference

// Which float32 values may be rounded to halves at fp16. The rest of the compiler obeys what is decided here, by the
// rules that docs/models.md states.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace pumice::passes {

struct PrecisionOptions {
  /// Store float32 activations and weights as halves. Sums stay in float32, and inputs and outputs keep their dtypes.
  bool half = false;
  /// Modules that are exempt. Their results stay in float32 up to the next reduction or product.
  std::vector<std::string> keep_fp32;

  bool keeps(const Node& node) const;
};

/// Whether `module` is a run of whole names in the dotted path `origin`, as "block.2" is in "encoder.block.2.mlp".
bool is_within(std::string_view origin, std::string_view module);

/// What the readers of a float32 value need of it.
struct Needs {
  bool digits = false;     ///< It ends in an angle, a coordinate or an index: compute and store it in float32.
  bool unrounded = false;  ///< It is an operand of work in float32: store it so.
  bool range = false;      ///< It may be smaller or larger than a half can be: store it in float32.
  bool is_score = false;   ///< It ends in a softmax, so it may hold a mask.

  bool forbid_half_weight() const { return digits || unrounded; }
};
/// The backward half of the analysis, for each node. It works on a graph at any stage.
std::vector<Needs> find_needs(const Graph& graph, const PrecisionOptions& options);

/// Converts the packed weights that may be halves.
Graph halve_weights(const Graph& graph, const PrecisionOptions& options);

/// For each node of an optimised graph.
struct PrecisionMap {
  /// The dtype in which it is stored, if it is an activation or a state that gets memory.
  std::vector<DType> storage;
  /// Whether its kernel may round its float32 operands to halves, as matrix instructions do.
  std::vector<bool> rounds_operands;
};
/// The first `shared_states` states keep their dtypes, which other programs rely on.
PrecisionMap assign_precision(const Graph& graph, const PrecisionOptions& options, size_t shared_states = 0);

}  // namespace pumice::passes

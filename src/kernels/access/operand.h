// What lies between a kernel's operand and its memory, for the rules that choose and rank variants.
#pragma once

#include <optional>

#include "kernels/problem.h"

namespace pumice::kernels {

/// An operand [batch..., x, y] that is plain halves in memory, with lines that start on 16 bytes.
struct PlainHalves {
  NodeId node;  ///< The one with the memory.
  Expr first;   ///< The address of [batch..., 0, 0], in terms of the batch axes.
  Expr pitch;
  bool last_is_dense;  ///< Whether lines run along y, or else along x.
};

struct OperandSource {
  bool is_padded = false;
  bool is_weight = false;       ///< Its memory is written at load alone.
  bool is_packed = false;       ///< A quantized weight.
  bool holds_bytes = false;     ///< Signed bytes in memory, that are only viewed and widened to float32.
  bool holds_integers = false;  ///< Integers of any kind in memory.
  std::optional<PlainHalves> plain_halves;
};

/// Follows the anchor's operand through its first inputs.
OperandSource describe_operand(const Problem& problem, int operand);

/// Whether the memory of a product's operand runs along its depth rather than its rows.
bool runs_along_depth(const Problem& problem, int operand, bool depth_is_last);

/// The least number that views divide the depth of a product's left factor by, such as the channels under each tap of
/// a convolution; 0 if there is none.
int64_t period_along_depth(const Problem& problem);

/// About how many loads it takes to read one vector of a product's operand, with all that is fused into it.
int loads_in_vector(const Problem& problem, int operand, bool depth_is_last, int vector_width);

/// About how many instructions a node takes for each element, by itself.
int work_of(const Node& node);
/// The same with all that is computed between it and memory.
int work_behind(const Problem& problem, NodeId id);
/// The same for the epilogue, for each element of the anchor.
int work_of_epilogue(const Problem& problem);

}  // namespace pumice::kernels

// When a matmul may multiply and add in halves.
#pragma once

#include "kernels/access/operand.h"

namespace pumice::kernels {

/// No sum in halves has more terms than this before it is added to one in float32.
constexpr int longest_half_run = 32;

inline bool may_sum_halves(const Problem& problem) {
  return problem.half_precision && problem.capabilities.half_arithmetic && problem.family().half_rate >= 2 &&
         problem.node().dtype != DType::bf16 &&
         // Products of quantized activations would leave a half's range.
         !describe_operand(problem, 0).holds_integers;
}

}  // namespace pumice::kernels

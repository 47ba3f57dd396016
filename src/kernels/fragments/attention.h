// Flash attention on cooperative matrices whose layout is known. Scores never leave their registers: threads mask and
// weigh their own, and those weights are already the left factor of the second product.
#pragma once

#include "kernels/kernel.h"
#include "kernels/matmul/product.h"

namespace pumice::kernels {

struct FragmentAttentionTiling {
  int matrix_size, subgroup_size;
  int head_matrices, value_matrices;
  /// The scores of one subgroup in one step.
  int query_matrices, key_matrices;
  /// Subgroups with queries of their own, which load the keys and values between them.
  int query_workers;
  /// Sets of those that each take a part of the keys, for queries too few to fill the chip.
  int key_slices;
  int buffers = 1;
  int shared_vectors = 1;

  int queries() const { return query_matrices * query_workers * matrix_size; }
  int keys() const { return key_matrices * key_slices * matrix_size; }
  int threads() const { return query_workers * key_slices * subgroup_size; }
  /// In one buffer.
  int factor_vectors() const {
    return query_workers == 1 ? 0 : keys() * (head_matrices + value_matrices) * matrix_size / 8;
  }
  Shape grid(const Problem& problem) const {
    return block_grid(problem.node().shape, {queries(), value_matrices * matrix_size});
  }
};

/// The most promising first. There are none for wide or dynamic heads.
std::vector<FragmentAttentionTiling> fragment_attention_tilings(const Problem& problem);
std::vector<Recipe> fragment_attention_recipes(const Problem& problem, double flops);

}  // namespace pumice::kernels

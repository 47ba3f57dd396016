// Matrix products on cooperative matrices whose layout is known.
#pragma once

#include "kernels/kernel.h"
#include "kernels/matmul/matmul_costs.h"

namespace pumice::kernels {

struct FragmentTiling {
  int matrix_size, subgroup_size;
  /// What one subgroup multiplies in a step, in matrices.
  int row_matrices, column_matrices, depth_matrices;
  /// How the subgroups lie side by side.
  int row_workers, column_workers, k_slices;
  /// Whether the subgroups that need the same part of a factor load it between them, or each for itself.
  bool shares_left, shares_right;
  bool fuses_norm;
  int split_k = 1;
  /// Whether loads are issued two steps before their use, which no driver can undo by moving them down a loop's body.
  bool runs_ahead = false;
  /// With two, the next step's shared matrices are written while the present ones are read, which saves a barrier.
  int buffers = 1;
  int shared_vectors = 1;

  int rows() const { return row_matrices * row_workers * matrix_size; }
  int columns() const { return column_matrices * column_workers * matrix_size; }
  int depth() const { return depth_matrices * k_slices * matrix_size; }
  int threads() const { return row_workers * column_workers * k_slices * subgroup_size; }
  /// In one buffer.
  int left_vectors() const { return shares_left ? rows() * depth() / 8 : 0; }
  int right_vectors() const { return shares_right ? columns() * depth() / 8 : 0; }
  /// The partial statistics of each row of a fused norm, which take a vector each.
  int norm_parts() const { return k_slices * (shares_left ? depth_matrices / 2 : 1); }
  std::string name() const;
};

/// Whether the product is of halves, and the device's layout on record.
bool can_use_fragments(const Problem& problem);
/// In cycles, without the launch.
double estimate(const MatmulTraits& traits, const FragmentTiling& tiling);
/// There are none unless both factors run along the depth.
std::vector<FragmentTiling> possible_fragment_tilings(const Problem& problem);
/// The most promising of those, best first.
std::vector<FragmentTiling> fragment_tilings(const Problem& problem);
std::vector<Recipe> fragment_recipes(const Problem& problem);

}  // namespace pumice::kernels

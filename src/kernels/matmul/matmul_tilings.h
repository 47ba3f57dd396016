// Which tilings of a matmul are offered, and in what order.
#pragma once

#include <string>
#include <vector>

#include "kernels/matmul/product.h"

namespace pumice::kernels {

struct MatmulTiling {
  ProductShape product;
  TileShape left, right;
  /// Split-K: workgroups that share one block of the result, each summing a part of the depth.
  int split_k = 1;
  int staging_passes = 1;

  /// The tiles and the staged sums take turns in the same memory.
  int shared_vectors() const {
    return std::max(product.direct ? 0 : left.vectors() + right.vectors(), product.staging_vectors(staging_passes)) +
           (split_k > 1 ? 1 : 0);
  }
  std::string name() const;
};

/// The matrices to use for a product of this dtype, if any: they take halves alone.
std::optional<MatrixShape> usable_matrices(const Problem& problem);

/// The most promising first. The last is always of the portable tier.
std::vector<MatmulTiling> matmul_tilings(const Problem& problem);

}  // namespace pumice::kernels

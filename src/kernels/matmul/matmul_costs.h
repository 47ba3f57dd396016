// A model of a matmul's time, which ranks its tilings.
#pragma once

#include "kernels/matmul/matmul_tilings.h"

namespace pumice::kernels {

/// The shared memory that all workgroups on one unit have between them. NVIDIA's driver gives this much on a compute
/// queue, though the chip may have more.
constexpr int unit_shared_bytes = 100 << 10;
/// What the driver adds for each workgroup.
constexpr int reserved_shared_bytes = 1 << 10;

/// What a matmul's time depends on, apart from its tiling.
struct MatmulTraits {
  int64_t batch, rows, columns, depth;
  int64_t units;
  bool left_is_padded;
  /// Of `loads_in_vector` for the left factor, with vectors of 4 and of 8 components.
  int left_loads_of_4, left_loads_of_8;

  explicit MatmulTraits(const Problem& problem);
  int64_t blocks(const ProductShape& shape) const;
};

/// In cycles, without the launch.
double estimate(const MatmulTraits& traits, const MatmulTiling& tiling);

}  // namespace pumice::kernels

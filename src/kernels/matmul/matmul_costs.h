// A model of a matmul's time, which ranks its tilings.
#pragma once

#include "kernels/matmul/matmul_tilings.h"

namespace pumice::kernels {

/// What a matmul's time depends on, apart from its tiling.
struct MatmulTraits {
  int64_t batch, rows, columns, depth;
  int64_t units;
  const GpuFamily& family;
  bool left_is_padded;
  /// Of `loads_in_vector` for the left factor, with vectors of 4 and of 8 components.
  int left_loads_of_4, left_loads_of_8;

  MatmulTraits(const Problem& problem, const GpuFamily& record);
  int64_t blocks(const ProductShape& shape) const;
};

/// That each thread holds.
double estimate_registers(const MatmulTraits& traits, const MatmulTiling& tiling);
/// In cycles, without the launch.
double estimate(const MatmulTraits& traits, const MatmulTiling& tiling);

}  // namespace pumice::kernels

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
  /// About how many instructions the fused work takes for one element.
  int left_work, right_work, epilogue_work;
  bool offers_norm;

  MatmulTraits(const Problem& problem, const GpuFamily& record);
  int64_t blocks(const ProductShape& shape) const;
};

/// How the workgroups of a dispatch fall on one unit.
struct UnitLoad {
  double waiting, busy;  ///< Cycles of one workgroup: its chain of waits, and its use of the unit.
  double resident;       ///< Workgroups at a time.
  double share;          ///< Workgroups in all.
};
/// `overlap` and `even` are as in `MatmulCosts`.
double cycles_in_rounds(const UnitLoad& load, double overlap, double even);

/// That each thread of such a workgroup can have.
inline int most_registers(const GpuFamily& family, int threads) {
  return std::min(family.registers, family.unit.registers / threads);
}
/// That each thread holds.
double estimate_registers(const MatmulTraits& traits, const MatmulTiling& tiling);
/// In cycles, without the launch.
double estimate(const MatmulTraits& traits, const MatmulTiling& tiling);

}  // namespace pumice::kernels

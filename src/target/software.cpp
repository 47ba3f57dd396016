// Drivers that run on the CPU, such as lavapipe. They are for tests, so they take the kernels of a large GPU.
#include "target/vendors.h"

namespace pumice {

namespace {

bool makes(const GpuIdentity& gpu) { return gpu.is_software; }

GpuFamily family(const GpuIdentity& gpu) {
  GpuFamily like_a_gpu = vendors::nvidia.family(gpu);
  like_a_gpu.name = "software";
  like_a_gpu.compiles_slowly = true;
  // Its threads need the core that polling would take.
  like_a_gpu.polls_fences = false;
  like_a_gpu.submission_flops = 5e8;
  return like_a_gpu;
}

/// Lavapipe's.
void apply_quirks(Capabilities& capabilities, const GpuIdentity& /*gpu*/) {
  constexpr FragmentLayout::Steps by_columns{8, 16, 32, 1, 2, 4};
  constexpr FragmentLayout::Steps by_rows{1, 2, 4, 8, 16, 32};
  if (capabilities.matrix == MatrixShape{8, 8, 8} && capabilities.subgroup_size == 8)
    capabilities.fragments = {by_columns, by_rows, by_columns};
}

std::vector<NamedGpu> named() { return {}; }

}  // namespace

const vendors::Vendor vendors::software{makes, family, apply_quirks, named};

}  // namespace pumice

// AMD's Radeon GPUs, from the statistics of Mesa's compiler; nothing was timed.
#include "target/vendors.h"

namespace pumice {

namespace {

using vendors::recent_gpu;

bool makes(const GpuIdentity& gpu) { return gpu.vendor_id == 0x1002; }

GpuFamily family(const GpuIdentity& /*gpu*/) {
  return {.name = "amd",
          // A wave can have 256. At this many, five fit a SIMD of RDNA 2.
          .registers = 192,
          .subgroup_size = 32,
          .compute_units = 8,
          .unit = {.threads = 1024, .registers = 65536, .shared_bytes = 64 << 10},
          .stages_tiles = true,
          .half_rate = 2,
          .prefers_matrices = true,
          // It truncates (clspv#959).
          .rounds_halves = false,
          .polls_fences = true,
          // amdgpu resets on long submissions (llama.cpp#21724).
          .submission_flops = 1e9};
}

void apply_quirks(Capabilities& capabilities, const GpuIdentity& gpu) {
  // Subgroup arithmetic gives wrong results on Macs (llama.cpp#15886).
  if (gpu.driver == DriverId::moltenvk) capabilities.subgroup_arithmetic = false;
  // AMD's own drivers advertise matrices on GPUs that have none. Those that do, from RDNA 3 on, also have dot products
  // of mixed signs (llama.cpp's ggml-vulkan.cpp).
  const bool is_amds_own = gpu.driver == DriverId::amd_proprietary || gpu.driver == DriverId::amd_open_source;
  if (is_amds_own && !capabilities.mixed_integer_dot) capabilities.matrix.reset();
}

std::vector<NamedGpu> named() {
  const auto gpu = [](uint32_t subgroup_size, uint32_t units, int generation) {
    Capabilities capabilities = recent_gpu(family({}), subgroup_size);
    capabilities.max_shared_bytes = 64 << 10;
    capabilities.max_groups[0] = INT32_MAX;
    capabilities.compute_units = units;
    capabilities.integer_dot = generation >= 2;
    capabilities.mixed_integer_dot = generation >= 3;
    if (generation >= 3) capabilities.matrix = capabilities.byte_matrix = {16, 16, 16};
    return capabilities;
  };
  return {{"amd-vega10", gpu(64, 64, 0)}, {"amd-renoir", gpu(64, 8, 0)},  {"amd-navi21", gpu(32, 80, 2)},
          {"amd-navi31", gpu(32, 96, 3)}, {"amd-strix1", gpu(32, 16, 3)}, {"amd-gfx1201", gpu(32, 64, 4)}};
}

}  // namespace

const vendors::Vendor vendors::amd{makes, family, apply_quirks, named};

}  // namespace pumice

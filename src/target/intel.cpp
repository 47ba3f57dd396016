// Intel's integrated GPUs and Arc, from the statistics of Mesa's compiler; nothing was timed.
#include "target/vendors.h"

namespace pumice {

namespace {

using vendors::recent_gpu;

bool makes(const GpuIdentity& gpu) { return gpu.vendor_id == 0x8086; }

/// Xe2 and later have no subgroups of 8.
bool is_xe2(const GpuIdentity& gpu) { return gpu.least_subgroup_size >= 16; }

GpuFamily family(const GpuIdentity& gpu) {
  return {.name = "intel",
          // A hardware thread has 128 registers of 8 lanes, so this many leave room for subgroups of 16.
          .registers = 64,
          // A wider one would divide the registers further.
          .subgroup_size = 8,
          // Subslices, or Xe cores.
          .compute_units = 6,
          .unit = {.threads = 1024, .registers = 114688, .shared_bytes = 64 << 10},
          .stages_tiles = false,
          .half_rate = 2,
          // Before Xe2 they are slower than plain arithmetic (vkpeak#13, and llama.cpp's ggml-vulkan.cpp).
          .prefers_matrices = is_xe2(gpu),
          .rounds_halves = true,
          .polls_fences = true,
          .submission_flops = 6e8};
}

void apply_quirks(Capabilities& /*capabilities*/, const GpuIdentity& /*gpu*/) {}

std::vector<NamedGpu> named() {
  Capabilities tiger_lake = recent_gpu(family({}), 8);
  tiger_lake.max_shared_bytes = 48 << 10;
  tiger_lake.max_threads = 512;
  tiger_lake.integer_dot = tiger_lake.mixed_integer_dot = true;
  Capabilities arc = tiger_lake;
  arc.matrix = {8, 8, 16};
  arc.byte_matrix = {8, 8, 32};
  arc.family.compute_units = 32;
  return {{"intel-tgl", tiger_lake}, {"intel-dg2", arc}};
}

}  // namespace

const vendors::Vendor vendors::intel{makes, family, apply_quirks, named};

}  // namespace pumice

// Apple's GPUs, under MoltenVK or Asahi Linux, from the statistics of Mesa's compiler; nothing was timed.
#include "target/vendors.h"

namespace pumice {

namespace {

using vendors::recent_gpu;

bool makes(const GpuIdentity& gpu) { return gpu.vendor_id == 0x106b || gpu.driver == DriverId::honeykrisp; }

GpuFamily family(const GpuIdentity& /*gpu*/) {
  return {.name = "apple",
          // A thread can have 128. At this many, half of the 1024 threads are resident.
          .registers = 96,
          .subgroup_size = 32,
          .compute_units = 8,
          .unit = {.threads = 1024, .registers = 53248},
          // TFLite and ncnn read straight from buffers here.
          .stages_tiles = false,
          .has_half_registers = true,
          .submission_flops = 5e8};
}

void apply_quirks(Capabilities& capabilities, const GpuIdentity& gpu) {
  // MoltenVK reports sizes from 4 to 32 and no way to choose, but a pipeline that allows no other gets `subgroupSize`.
  if (capabilities.subgroup_size == 0) capabilities.subgroup_size = gpu.subgroup_size;
}

std::vector<NamedGpu> named() {
  Capabilities m1 = recent_gpu(family({}), 32);
  m1.max_storage_buffers = 31;
  return {{"apple-m1", m1}, {"apple-m1-moltenvk", with_quirks(m1, {0x106b, DriverId::moltenvk})}};
}

}  // namespace

const vendors::Vendor vendors::apple{makes, family, apply_quirks, named};

}  // namespace pumice

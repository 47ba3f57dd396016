// Arm's Mali and Immortalis, from Arm's guides and the statistics of Mesa's compiler; nothing was timed.
#include "target/vendors.h"

namespace pumice {

namespace {

using vendors::recent_gpu;

bool makes(const GpuIdentity& gpu) { return gpu.vendor_id == 0x13b5; }

GpuFamily family(const GpuIdentity& /*gpu*/) {
  return {.name = "mali",
          // There are no more. Above 32, half as many threads are resident.
          .registers = 64,
          .subgroup_size = 16,
          .compute_units = 4,
          .unit = {.threads = 1024, .registers = 65536},
          // Shared memory is ordinary cached memory (Arm's OpenCL guide, 7.3.2).
          .stages_tiles = false,
          .half_rate = 2};
}

void apply_quirks(Capabilities& /*capabilities*/, const GpuIdentity& /*gpu*/) {}

std::vector<NamedGpu> named() {
  const auto gpu = [](uint32_t subgroup_size, uint32_t units) {
    Capabilities capabilities = recent_gpu(family({}), subgroup_size);
    capabilities.max_binding_bytes = uint64_t{256} << 20U;
    capabilities.max_storage_buffers = 8;
    capabilities.max_threads = 256;
    capabilities.integer_dot = true;
    capabilities.compute_units = units;
    return capabilities;
  };
  Capabilities g52 = gpu(8, 2);
  g52.integer_dot = false;
  return {{"mali-g52", g52}, {"mali-g610", gpu(16, 4)}, {"mali-g720", gpu(16, 12)}, {"mali-g725", gpu(16, 12)}};
}

}  // namespace

const vendors::Vendor vendors::mali{makes, family, apply_quirks, named};

}  // namespace pumice

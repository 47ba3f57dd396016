// Qualcomm's Adreno. The registers and waves are as Mesa's Turnip reports them; nothing was timed.
#include "target/vendors.h"

namespace pumice {

namespace {

using vendors::recent_gpu;

bool makes(const GpuIdentity& gpu) { return gpu.vendor_id == 0x5143; }

GpuFamily family(const GpuIdentity& /*gpu*/) {
  return {.name = "adreno",
          // 24 vectors of 4 leave 8 of the 16 waves resident.
          .registers = 96,
          .hoists_loads = true,
          .subgroup_size = 64,
          .compute_units = 4,
          .unit = {.threads = 1024, .registers = 98304},
          // TFLite, ncnn and llama.cpp's OpenCL kernels all do without shared memory here.
          .stages_tiles = false,
          .half_rate = 2,
          .has_half_registers = true,
          // Only texture reads use the first cache (ncnn#1694).
          .prefers_texels = true};
}

void apply_quirks(Capabilities& capabilities, const GpuIdentity& gpu) {
  // Cooperative matrices need several workarounds on the 840 (ncnn#6972).
  capabilities.matrix.reset();
  // Turnip's compiler crashes on large shaders that ask for full subgroups (ncnn's src/gpu.cpp).
  if (gpu.driver == DriverId::turnip) capabilities.subgroup_size = 0;
}

std::vector<NamedGpu> named() {
  const auto gpu = [](uint32_t units, bool has_mixed_dots, bool has_signed_dots) {
    Capabilities capabilities = recent_gpu(family({}), 0);
    capabilities.max_binding_bytes = uint64_t{128} << 20U;
    capabilities.family.compute_units = units;
    capabilities.mixed_integer_dot = has_mixed_dots;
    capabilities.integer_dot = has_signed_dots;
    return capabilities;
  };
  Capabilities a618 = gpu(1, false, false);
  a618.storage_8bit = false;
  return {{"adreno618", a618},
          {"adreno660", gpu(3, true, false)},
          {"adreno730", gpu(4, true, false)},
          {"adreno740", gpu(6, true, false)},
          {"adreno750", gpu(6, true, false)},
          {"adreno830", gpu(6, true, true)}};
}

}  // namespace

const vendors::Vendor vendors::adreno{makes, family, apply_quirks, named};

}  // namespace pumice

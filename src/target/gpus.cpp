#include "target/gpus.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "target/vendors.h"

namespace pumice {
namespace {

using namespace vendors;

/// Apple is before the rest, since Mesa's driver for it reports Mesa's vendor id.
constexpr std::array all_vendors{&software, &apple, &adreno, &mali, &intel, &amd, &nvidia};

const Vendor* vendor_of(const GpuIdentity& gpu) {
  const auto found = std::ranges::find_if(all_vendors, [&](const Vendor* vendor) { return vendor->makes(gpu); });
  return found == all_vendors.end() ? nullptr : *found;
}

}  // namespace

Capabilities vendors::recent_gpu(const GpuFamily& family, uint32_t subgroup_size) {
  constexpr uint64_t largest = (uint64_t{1} << 31U) - 256;
  return {.max_binding_bytes = largest,
          .max_buffer_bytes = largest,
          .max_storage_buffers = 64,
          .max_shared_bytes = 32 << 10,
          .max_threads = 1024,
          .subgroup_size = subgroup_size,
          .subgroup_arithmetic = true,
          .storage_16bit = true,
          .storage_8bit = true,
          .preserves_nan = true,
          .half_arithmetic = true,
          .rounds_half_conversions = true,
          .max_texels = 1U << 27U,
          .family = family};
}

GpuFamily family_of(const GpuIdentity& gpu) {
  const Vendor* vendor = vendor_of(gpu);
  return vendor != nullptr ? vendor->family(gpu) : GpuFamily{};
}

Capabilities with_quirks(Capabilities advertised, const GpuIdentity& gpu) {
  // SPIRV-Cross turns each operation that is marked exact into an unoptimised call (SPIRV-Cross#1999). Preserving NaN
  // selects Metal's safe mode, which reorders nothing.
  advertised.keeps_float_order = gpu.driver == DriverId::moltenvk && advertised.preserves_nan;
  if (const Vendor* vendor = vendor_of(gpu)) vendor->apply_quirks(advertised, gpu);
  if (!advertised.subgroup_arithmetic) advertised.fragments.reset();
  if (!advertised.matrix) advertised.byte_matrix.reset();
  return advertised;
}

const std::vector<NamedGpu>& named_gpus() {
  static const std::vector<NamedGpu> gpus = [] {
    // Android's baseline promises no more than Vulkan 1.1 does. Nor are the others known to offer much more.
    std::vector<NamedGpu> all{{android_baseline}, {"rpi4"}, {"rpi5"}, {"powervr"}};
    for (const Vendor* vendor : all_vendors) {
      for (const NamedGpu& gpu : vendor->named()) all.push_back(gpu);
    }
    return all;
  }();
  return gpus;
}

const Capabilities& capabilities_of(std::string_view name) {
  std::string names;
  for (const NamedGpu& gpu : named_gpus()) {
    if (gpu.name == name) return gpu.capabilities;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", gpu.name);
  }
  fail(ErrorKind::invalid_argument, "there is no GPU '{}' to plan for or emulate; use one of {}", name, names);
}

Capabilities emulate(std::string_view name, const Capabilities& actual) {
  Capabilities result = capabilities_of(name);
  for (const auto limit : {&Capabilities::max_binding_bytes, &Capabilities::max_buffer_bytes})
    result.*limit = std::min(result.*limit, actual.*limit);
  for (const auto limit : {&Capabilities::max_storage_buffers, &Capabilities::max_shared_bytes,
                           &Capabilities::max_threads, &Capabilities::max_texels})
    result.*limit = std::min(result.*limit, actual.*limit);
  for (size_t axis = 0; axis < 3; ++axis)
    result.max_groups.at(axis) = std::min(result.max_groups.at(axis), actual.max_groups.at(axis));
  for (const auto feature :
       {&Capabilities::subgroup_arithmetic, &Capabilities::storage_16bit, &Capabilities::storage_8bit,
        &Capabilities::preserves_nan, &Capabilities::integer_dot, &Capabilities::mixed_integer_dot,
        &Capabilities::half_arithmetic, &Capabilities::rounds_half_conversions, &Capabilities::keeps_float_order,
        &Capabilities::matrix2})
    result.*feature = result.*feature && actual.*feature;
  if (result.subgroup_size != 0) result.subgroup_size = actual.subgroup_size;
  if (result.matrix) result.matrix = actual.matrix;
  if (result.fragments) result.fragments = actual.fragments;
  result.byte_matrix = result.matrix && result.byte_matrix ? actual.byte_matrix : std::nullopt;
  result.needs_memory_model = actual.needs_memory_model;
  // These are about the driver that is really there.
  result.family.rounds_halves = result.family.rounds_halves && actual.family.rounds_halves;
  result.family.compiles_slowly = actual.family.compiles_slowly;
  result.family.avoids_spills = actual.family.avoids_spills;
  result.family.polls_fences = actual.family.polls_fences;
  return result;
}

Capabilities without_register_budget(Capabilities capabilities) {
  capabilities.family = (capabilities.family.compiles_slowly ? software : nvidia).family({});
  return capabilities;
}

std::vector<std::string> tiers_of(const Capabilities& capabilities) {
  std::vector<std::string> tiers{"portable"};
  if (capabilities.subgroup_arithmetic && capabilities.subgroup_size != 0) tiers.emplace_back("subgroup");
  if (capabilities.matrix) tiers.emplace_back("matrix");
  if (capabilities.matrix2) tiers.emplace_back("matrix2");
  return tiers;
}

}  // namespace pumice

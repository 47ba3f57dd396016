// The GPUs that Pumice knows: which family a driver's device belongs to, where drivers are wrong, and the devices that
// can be planned for by name. Each vendor has a file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "target/capabilities.h"

namespace pumice {

/// The `VkDriverId`s that matter here.
enum class DriverId : uint32_t {
  unknown = 0,
  amd_proprietary = 1,
  amd_open_source = 2,
  radv = 3,
  moltenvk = 14,
  turnip = 18,
  honeykrisp = 26,
};

/// How a driver describes its device.
struct GpuIdentity {
  uint32_t vendor_id = 0;
  DriverId driver = DriverId::unknown;
  std::string name;
  bool is_software = false;
  /// `subgroupSize`, and the least size that a pipeline may get.
  uint32_t subgroup_size = 0, least_subgroup_size = 0;
};

GpuFamily family_of(const GpuIdentity& gpu);
/// `advertised`, corrected for what is known about the driver.
Capabilities with_quirks(Capabilities advertised, const GpuIdentity& gpu);

/// A device that can be planned for without being there.
struct NamedGpu {
  std::string_view name;
  Capabilities capabilities;
};
const std::vector<NamedGpu>& named_gpus();
/// Throws `ErrorKind::invalid_argument` with the names, if there is no such GPU.
const Capabilities& capabilities_of(std::string_view name);

/// The named GPU, as far as a device with `actual` capabilities can run its kernels.
Capabilities emulate(std::string_view name, const Capabilities& actual);
/// With the record of a large GPU, which is offered every staged tile.
Capabilities without_register_budget(Capabilities capabilities);

/// As in `DeviceInfo::tiers`.
std::vector<std::string> tiers_of(const Capabilities& capabilities);

/// The name whose device is opened as bare Vulkan 1.1.
constexpr std::string_view android_baseline = "android-baseline";

}  // namespace pumice

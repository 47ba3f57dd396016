// A physical device: what it offers, and the features to turn on for that.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "target/capabilities.h"
#include "vulkan/instance.h"

namespace pumice::vulkan {

struct Adapter {
  VkPhysicalDevice handle;
  DeviceInfo info;
  Capabilities capabilities;
  /// Names the device and its driver's version, in characters fit for a file name.
  std::string key;
  VkPhysicalDeviceMemoryProperties memory;
  uint32_t queue_family;
  uint32_t timestamp_bits;  ///< 0 if the queue has no timestamps.
  double timestamp_nanoseconds;
  /// Timestamps may be taken only at the end of their command buffer, as by MoltenVK before macOS 15.
  bool defers_timestamps;
  bool can_choose_subgroup_size;
  bool can_drop_bounds_checks;
  bool has_statistics;  ///< `VK_KHR_pipeline_executable_properties`.

  /// For `vkCreateDevice`: the extensions, and the chain of features, that `capabilities` relies on.
  std::vector<const char*> extensions;
  std::shared_ptr<const VkPhysicalDeviceFeatures2> features;
};

/// Those with Vulkan 1.1 and a compute queue; throws if there is none.
std::vector<Adapter> find_adapters(const Instance& instance);
/// These throw unless the device has Vulkan 1.1 and a compute queue. An adopted one offers only what its owner enabled.
Adapter examine_adapter(const Instance& instance, VkPhysicalDevice device);
Adapter adopt_adapter(const Instance& instance, const VulkanHandles& handles);
/// The position of the device that `DeviceOptions::device` asks for.
size_t choose_device(const std::vector<DeviceInfo>& devices, const std::string& wanted);

}  // namespace pumice::vulkan

// Sharing a program's own Vulkan device and buffers. No other header of ours needs Vulkan's.
#pragma once

#include <vulkan/vulkan_core.h>

#include <functional>
#include <memory>
#include <vector>

#include "pumice/binding.h"
#include "pumice/device.h"

namespace pumice {

/// For `Device::adopt`. The handles must outlive the `Device` and all that is made on it; Pumice destroys none of them.
struct VulkanHandles {
  /// Null takes that of the system's loader.
  PFN_vkGetInstanceProcAddr get_instance_proc_addr = nullptr;
  VkInstance instance = VK_NULL_HANDLE;
  /// The `apiVersion` that the instance was created with.
  uint32_t api_version = VK_API_VERSION_1_1;
  VkPhysicalDevice physical_device = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  /// What `device` was created from, which is read only during `adopt`. Kernels use no extension or feature that it
  /// does not enable; null stands for none.
  const VkDeviceCreateInfo* create_info = nullptr;
  /// It must support compute.
  VkQueue queue = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  /// Called around each submission, from any thread. Set them if the program may use the queue at the same time.
  std::function<void()> lock_queue, unlock_queue;
};

/// What a `VkDeviceCreateInfo` should enable for the fastest kernels. None of it is required.
struct VulkanWishes {
  std::vector<const char*> extensions;
  /// The head of a chain, fit for `VkDeviceCreateInfo::pNext`.
  std::shared_ptr<const VkPhysicalDeviceFeatures2> features;
  uint32_t queue_family = 0;
};

/// Needs only the members of `handles` up to `physical_device`.
PUMICE_API VulkanWishes vulkan_wishes(const VulkanHandles& handles);

/// A part of a buffer that was created for storage and for transfers both ways, and that the queue's family may use.
///
/// Kernels work on it directly if `offset` is a multiple of 256 and `size` covers the tensor's bytes rounded up to 256,
/// and may then overwrite that padding. Otherwise the device copies it in each run.
struct VulkanRange {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;
  VkDeviceSize size = 0;
};

}  // namespace pumice

// The extensions and features that kernels may use: those that a device offers, or that its owner enabled.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "vulkan/api.h"

namespace pumice::vulkan {

constexpr uint32_t never_core = UINT32_MAX;

/// What a device has, whether by its version or by an extension.
class Offer {
 public:
  /// For a device that is already open, only the extensions of `created` can be taken.
  Offer(const InstanceApi& api, VkPhysicalDevice device, uint32_t version, const VkDeviceCreateInfo* created)
      : version_(version),
        created_(created),
        extensions_(enumerate<VkExtensionProperties>([&](auto* count, auto* items) {
          api.vkEnumerateDeviceExtensionProperties(device, nullptr, count, items);
        })) {}

  bool has(std::string_view extension, uint32_t core_version = never_core) const {
    return version_ >= core_version || std::any_of(extensions_.begin(), extensions_.end(),
                                                   [&](const auto& item) { return item.extensionName == extension; });
  }
  /// As `has`, and notes the extension as one to enable.
  bool take(const char* extension, uint32_t core_version = never_core) {
    if (!has(extension, core_version)) return false;
    if (version_ >= core_version) return true;
    if (created_ != nullptr) {
      const std::span enabled(created_->ppEnabledExtensionNames, created_->enabledExtensionCount);
      return std::find(enabled.begin(), enabled.end(), std::string_view(extension)) != enabled.end();
    }
    taken_.push_back(extension);
    return true;
  }
  uint32_t version() const { return version_; }
  const std::vector<const char*>& taken() const { return taken_; }

 private:
  uint32_t version_;
  const VkDeviceCreateInfo* created_;
  std::vector<VkExtensionProperties> extensions_;
  std::vector<const char*> taken_;
};

template <class Head, class Link>
void chain(Head& head, Link& link, bool present = true) {
  if (present) link.pNext = std::exchange(head.pNext, &link);
}

struct Features {
  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDevice16BitStorageFeatures storage16{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES};
  VkPhysicalDevice8BitStorageFeatures storage8{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES};
  VkPhysicalDeviceShaderFloat16Int8Features small_types{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES};
  VkPhysicalDeviceShaderSubgroupExtendedTypesFeatures subgroup_types{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures size_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceBufferDeviceAddressFeatures addresses{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dots{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDevicePipelineRobustnessFeaturesEXT robustness{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_ROBUSTNESS_FEATURES_EXT};
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceCooperativeMatrix2FeaturesNV matrix2{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV};

  bool needs_memory_model() const {
    return memory_model.vulkanMemoryModel != 0 && memory_model.vulkanMemoryModelDeviceScope == 0;
  }
};

/// Leaves in `features` those to enable: all that kernels may use, and none that slow them down.
void query_features(const InstanceApi& api, VkPhysicalDevice device, Offer& offer, Features& features);
/// Sets in blank `features` those that an open device was given, each in its own link or in that of a Vulkan version.
void read_features(const VkDeviceCreateInfo& created, const Offer& offer, Features& features);

}  // namespace pumice::vulkan

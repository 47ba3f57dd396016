#include "vulkan/features.h"

#include "base/error.h"

namespace pumice::vulkan {
namespace {

/// Overwrites `link` with the one of its type in `created`, if there is one.
template <class Link>
bool take_link(const VkDeviceCreateInfo& created, Link& link) {
  for (const auto* at = static_cast<const VkBaseInStructure*>(created.pNext); at != nullptr; at = at->pNext) {
    if (at->sType != link.sType) continue;
    link = *reinterpret_cast<const Link*>(at);
    return true;
  }
  return false;
}

}  // namespace

void query_features(const InstanceApi& api, VkPhysicalDevice device, Offer& offer, Features& features) {
  auto& core = features.core;
  chain(core, features.storage16);
  chain(core, features.storage8, offer.take("VK_KHR_8bit_storage", VK_API_VERSION_1_2));
  chain(core, features.small_types, offer.take("VK_KHR_shader_float16_int8", VK_API_VERSION_1_2));
  chain(core, features.size_control, offer.take("VK_EXT_subgroup_size_control", VK_API_VERSION_1_3));
  chain(core, features.dots, offer.take("VK_KHR_shader_integer_dot_product", VK_API_VERSION_1_3));
  chain(core, features.robustness, offer.take("VK_EXT_pipeline_robustness"));
  chain(core, features.statistics, offer.take("VK_KHR_pipeline_executable_properties"));
  if (offer.version() >= VK_API_VERSION_1_2) {
    chain(core, features.memory_model);
    chain(core, features.subgroup_types);
    if (offer.take("VK_KHR_cooperative_matrix")) {
      chain(core, features.matrix);
      chain(core, features.addresses, offer.has("VK_NV_cooperative_matrix2"));
      chain(core, features.matrix2, offer.take("VK_NV_cooperative_matrix2"));
    }
  }
  offer.take("VK_KHR_portability_subset");
  api.vkGetPhysicalDeviceFeatures2(device, &core);
  core.features = {.shaderInt16 = core.features.shaderInt16};
  // Without Device scope, the Vulkan memory model would bind every kernel, and only cooperative matrices need it.
  if ((features.memory_model.vulkanMemoryModelDeviceScope | features.matrix.cooperativeMatrix) == 0)
    features.memory_model.vulkanMemoryModel = features.memory_model.vulkanMemoryModelAvailabilityVisibilityChains =
        VK_FALSE;
  features.matrix.cooperativeMatrixRobustBufferAccess = VK_FALSE;
  features.addresses.bufferDeviceAddressCaptureReplay = VK_FALSE;
  features.addresses.bufferDeviceAddressMultiDevice = VK_FALSE;
}

void read_features(const VkDeviceCreateInfo& created, const Offer& offer, Features& features) {
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  const auto take = [&](auto&... links) { (take_link(created, links), ...); };
  take(v11, v12, v13);
  if (created.pEnabledFeatures != nullptr) features.core.features = *created.pEnabledFeatures;
  features.storage16.storageBuffer16BitAccess = v11.storageBuffer16BitAccess;
  features.storage8.storageBuffer8BitAccess = v12.storageBuffer8BitAccess;
  features.small_types.shaderFloat16 = v12.shaderFloat16;
  features.small_types.shaderInt8 = v12.shaderInt8;
  features.memory_model.vulkanMemoryModel = v12.vulkanMemoryModel;
  features.memory_model.vulkanMemoryModelDeviceScope = v12.vulkanMemoryModelDeviceScope;
  features.size_control.subgroupSizeControl = v13.subgroupSizeControl;
  features.size_control.computeFullSubgroups = v13.computeFullSubgroups;
  features.dots.shaderIntegerDotProduct = v13.shaderIntegerDotProduct;
  take(features.core, features.dots, features.storage16, features.storage8, features.small_types, features.size_control,
       features.robustness, features.memory_model, features.statistics);
  if (offer.version() >= VK_API_VERSION_1_2) {
    take(features.matrix, features.matrix2);
  } else if (features.needs_memory_model()) {
    fail(ErrorKind::device,
         "the device enables vulkanMemoryModel without vulkanMemoryModelDeviceScope; enable both or neither, or use "
         "Vulkan 1.2");
  }
}

}  // namespace pumice::vulkan

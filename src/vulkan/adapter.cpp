#include "vulkan/adapter.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/hash.h"
#include "target/gpus.h"
#include "vulkan/features.h"

namespace pumice::vulkan {
namespace {

struct Properties {
  VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceSubgroupProperties subgroup{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceMaintenance3Properties allocation{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffer{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES};
  VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
  VkPhysicalDeviceFloatControlsProperties floats{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlProperties size_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderIntegerDotProductProperties dots{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_BUILTINS_PROPERTIES_ARM};
};

void query_properties(const InstanceApi& api, VkPhysicalDevice device, Offer& offer, Properties& properties) {
  auto& core = properties.core;
  chain(core, properties.subgroup);
  chain(core, properties.allocation);
  chain(core, properties.buffer, offer.has("VK_KHR_maintenance4", VK_API_VERSION_1_3));
  chain(core, properties.driver, offer.has("VK_KHR_driver_properties", VK_API_VERSION_1_2));
  chain(core, properties.floats, offer.take("VK_KHR_shader_float_controls", VK_API_VERSION_1_2));
  chain(core, properties.size_control, offer.has("VK_EXT_subgroup_size_control", VK_API_VERSION_1_3));
  chain(core, properties.dots, offer.has("VK_KHR_shader_integer_dot_product", VK_API_VERSION_1_3));
  chain(core, properties.nvidia, offer.has("VK_NV_shader_sm_builtins"));
  chain(core, properties.amd, offer.has("VK_AMD_shader_core_properties2"));
  chain(core, properties.arm, offer.has("VK_ARM_shader_core_builtins"));
  api.vkGetPhysicalDeviceProperties2(device, &core);
}

bool can_choose_subgroup_size(const Features& features, const Properties& properties) {
  return features.size_control.subgroupSizeControl != 0 &&
         (properties.size_control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
}

GpuIdentity identity_of(const Properties& properties) {
  const VkPhysicalDeviceProperties& core = properties.core.properties;
  return {.vendor_id = core.vendorID,
          .driver = static_cast<DriverId>(properties.driver.driverID),
          .name = core.deviceName,
          .is_software = core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU,
          .subgroup_size = properties.subgroup.subgroupSize,
          .least_subgroup_size = properties.size_control.minSubgroupSize};
}

uint32_t reliable_subgroup_size(const Features& features, const Properties& properties, uint32_t wanted) {
  const auto& sizes = properties.size_control;
  if (features.size_control.computeFullSubgroups == 0) return 0;
  if (sizes.minSubgroupSize == sizes.maxSubgroupSize) return sizes.minSubgroupSize;
  return can_choose_subgroup_size(features, properties)
             ? std::clamp(wanted, sizes.minSubgroupSize, sizes.maxSubgroupSize)
             : 0;
}

std::optional<MatrixShape> largest_matrix(const InstanceApi& api, VkPhysicalDevice device, bool of_bytes) {
  const auto factor = of_bytes ? VK_COMPONENT_TYPE_SINT8_KHR : VK_COMPONENT_TYPE_FLOAT16_KHR;
  const auto sum = of_bytes ? VK_COMPONENT_TYPE_SINT32_KHR : VK_COMPONENT_TYPE_FLOAT32_KHR;
  const auto offered = enumerate<VkCooperativeMatrixPropertiesKHR>(
      [&](auto* count, auto* items) { api.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(device, count, items); },
      {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  std::optional<MatrixShape> best;
  for (const auto& item : offered) {
    const bool fits = item.AType == factor && item.BType == factor && item.CType == sum && item.ResultType == sum &&
                      item.scope == VK_SCOPE_SUBGROUP_KHR && item.saturatingAccumulation == 0 &&
                      std::max(item.MSize, item.NSize) <= 16 && item.KSize <= (of_bytes ? 32U : 16U);
    const MatrixShape shape{static_cast<int>(item.MSize), static_cast<int>(item.NSize), static_cast<int>(item.KSize)};
    // A fragment must start on one of a tile's vectors, which hold 8 halves.
    const bool is_whole_vectors = (item.MSize | item.NSize | item.KSize) % 8 == 0;
    if (fits && is_whole_vectors && (!best || shape.m * shape.n * shape.k > best->m * best->n * best->k)) best = shape;
  }
  return best;
}

bool has_all(const VkPhysicalDeviceCooperativeMatrix2FeaturesNV& matrix2) {
  return (matrix2.cooperativeMatrixWorkgroupScope & matrix2.cooperativeMatrixFlexibleDimensions &
          matrix2.cooperativeMatrixReductions & matrix2.cooperativeMatrixConversions &
          matrix2.cooperativeMatrixPerElementOperations & matrix2.cooperativeMatrixTensorAddressing &
          matrix2.cooperativeMatrixBlockLoads) != 0;
}

Capabilities read_capabilities(const InstanceApi& api, VkPhysicalDevice device, const Features& features,
                               const Properties& properties) {
  // Offsets must fit a signed 32-bit integer, and some drivers cannot allocate what they advertise.
  constexpr uint64_t largest_buffer = (uint64_t{1} << 31U) - 256;
  constexpr VkFlags subgroup_operations =
      VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  const VkPhysicalDeviceLimits& limits = properties.core.properties.limits;
  const GpuIdentity gpu = identity_of(properties);
  Capabilities result{.max_texels = limits.maxTexelBufferElements, .family = family_of(gpu)};
  result.max_buffer_bytes = std::min(properties.allocation.maxMemoryAllocationSize, largest_buffer);
  if (const uint64_t most = properties.buffer.maxBufferSize; most != 0)
    result.max_buffer_bytes = std::min(result.max_buffer_bytes, most / 256 * 256);
  result.max_binding_bytes = std::min<uint64_t>(limits.maxStorageBufferRange, result.max_buffer_bytes);
  result.max_storage_buffers =
      std::min({limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers, 64U});
  result.max_shared_bytes = limits.maxComputeSharedMemorySize;
  result.max_threads = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  for (size_t axis = 0; axis < 3; ++axis) {
    result.max_groups.at(axis) = std::min<uint32_t>(limits.maxComputeWorkGroupCount[axis], INT32_MAX);
  }
  result.subgroup_size = reliable_subgroup_size(features, properties, result.family.subgroup_size);
  if (result.subgroup_size != 0 && can_choose_subgroup_size(features, properties)) {
    const uint64_t most = uint64_t{result.subgroup_size} * properties.size_control.maxComputeWorkgroupSubgroups;
    result.max_threads = static_cast<uint32_t>(std::min<uint64_t>(result.max_threads, most));
  }
  result.subgroup_arithmetic = (properties.subgroup.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                               (properties.subgroup.supportedOperations & subgroup_operations) == subgroup_operations;
  result.storage_16bit = (features.storage16.storageBuffer16BitAccess & features.core.features.shaderInt16) != 0;
  result.storage_8bit = (features.storage8.storageBuffer8BitAccess & features.small_types.shaderInt8) != 0;
  result.half_arithmetic = result.storage_16bit && features.small_types.shaderFloat16 != 0;
  result.rounds_half_conversions =
      result.half_arithmetic && properties.floats.shaderRoundingModeRTEFloat16 != 0 &&
      properties.floats.roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  result.preserves_nan = properties.floats.shaderSignedZeroInfNanPreserveFloat32 != 0;
  result.needs_memory_model = features.needs_memory_model();
  const VkBool32 matrices =
      features.matrix.cooperativeMatrix & features.small_types.shaderFloat16 & features.memory_model.vulkanMemoryModel;
  if (matrices != 0 && result.subgroup_size != 0 && result.storage_16bit)
    result.matrix = largest_matrix(api, device, false);
  if (result.matrix && result.storage_8bit) result.byte_matrix = largest_matrix(api, device, true);
  result.matrix2 = result.matrix && has_all(features.matrix2);
  result.compute_units = std::max(
      {properties.nvidia.shaderSMCount, properties.amd.activeComputeUnitCount, properties.arm.shaderCoreCount});
  const auto has_dots = [&](VkBool32 is_accelerated) {
    return features.dots.shaderIntegerDotProduct != 0 && (gpu.is_software || is_accelerated != 0);
  };
  result.integer_dot = has_dots(properties.dots.integerDotProduct4x8BitPackedSignedAccelerated);
  result.mixed_integer_dot = has_dots(properties.dots.integerDotProduct4x8BitPackedMixedSignednessAccelerated);
  return with_quirks(result, gpu);
}

DeviceKind kind_of(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return DeviceKind::discrete;
  if (type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) return DeviceKind::integrated;
  return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? DeviceKind::software : DeviceKind::other;
}

DeviceInfo describe(const Adapter& adapter, const Properties& properties) {
  const VkPhysicalDeviceProperties& core = properties.core.properties;
  DeviceInfo info{.name = core.deviceName, .kind = kind_of(core.deviceType), .tiers = tiers_of(adapter.capabilities)};
  info.family = adapter.capabilities.family.name;
  info.driver = properties.driver.driverID != 0
                    ? fmt::format("{} {}", properties.driver.driverName, properties.driver.driverInfo)
                    : fmt::format("version {:#x}", core.driverVersion);
  info.vulkan_version = fmt::format("{}.{}.{}", VK_API_VERSION_MAJOR(core.apiVersion),
                                    VK_API_VERSION_MINOR(core.apiVersion), VK_API_VERSION_PATCH(core.apiVersion));
  for (uint32_t i = 0; i < adapter.memory.memoryHeapCount; ++i) {
    const VkMemoryHeap& heap = adapter.memory.memoryHeaps[i];
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) info.memory_bytes = std::max(info.memory_bytes, heap.size);
  }
  return info;
}

std::string key_of(const VkPhysicalDeviceProperties& properties, const DeviceInfo& info) {
  uint64_t driver = properties.driverVersion;
  for (const uint8_t byte : properties.pipelineCacheUUID) driver = hash_mix(driver, byte);
  for (const char letter : info.name + info.driver) driver = hash_mix(driver, static_cast<uint8_t>(letter));
  return fmt::format("{:04x}-{:04x}-{:016x}", properties.vendorID, properties.deviceID, driver);
}

/// Prefers a family without graphics, whose work does not hold up the display.
bool choose_queue(const InstanceApi& api, Adapter& adapter, std::optional<uint32_t> given) {
  const auto families = enumerate<VkQueueFamilyProperties>(
      [&](auto* count, auto* items) { api.vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle, count, items); });
  for (const VkFlags unwanted : {VkFlags{VK_QUEUE_GRAPHICS_BIT}, VkFlags{0}}) {
    for (uint32_t i = 0; i < families.size(); ++i) {
      if ((families[i].queueFlags & (VK_QUEUE_COMPUTE_BIT | unwanted)) != VK_QUEUE_COMPUTE_BIT) continue;
      if (given && i != *given) continue;
      adapter.queue_family = i;
      adapter.timestamp_bits = families[i].timestampValidBits;
      return true;
    }
  }
  return false;
}

std::optional<Adapter> examine(const Instance& instance, VkPhysicalDevice device,
                               const VkDeviceCreateInfo* created = nullptr, std::optional<uint32_t> queue_family = {}) {
  const InstanceApi& api = instance.api();
  VkPhysicalDeviceProperties basic;
  api.vkGetPhysicalDeviceProperties(device, &basic);
  Adapter adapter{.handle = device};
  if (basic.apiVersion < VK_API_VERSION_1_1 || !choose_queue(api, adapter, queue_family)) return std::nullopt;

  Offer offer(api, device, std::min(basic.apiVersion, instance.version()), created);
  const auto features = std::make_shared<Features>();
  Properties properties;
  if (created != nullptr) {
    read_features(*created, offer, *features);
  } else {
    query_features(api, device, offer, *features);
  }
  query_properties(api, device, offer, properties);
  api.vkGetPhysicalDeviceMemoryProperties(device, &adapter.memory);
  adapter.capabilities = read_capabilities(api, device, *features, properties);
  adapter.info = describe(adapter, properties);
  adapter.key = key_of(basic, adapter.info);
  adapter.timestamp_nanoseconds = basic.limits.timestampPeriod;
  // Some Mali drivers report a period of 0, which would make every time 0.
  if (!(adapter.timestamp_nanoseconds > 0)) adapter.timestamp_bits = 0;
  adapter.defers_timestamps = properties.driver.driverID == VK_DRIVER_ID_MOLTENVK;
  adapter.can_choose_subgroup_size = can_choose_subgroup_size(*features, properties);
  adapter.can_drop_bounds_checks = features->robustness.pipelineRobustness != 0;
  adapter.has_statistics = features->statistics.pipelineExecutableInfo != 0;
  adapter.extensions = offer.taken();
  if (created == nullptr) adapter.features = {features, &features->core};
  return adapter;
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

}  // namespace

std::vector<Adapter> find_adapters(const Instance& instance) {
  const auto devices = enumerate<VkPhysicalDevice>(
      [&](auto* count, auto* items) { instance.api().vkEnumeratePhysicalDevices(instance.handle(), count, items); });
  std::vector<Adapter> adapters;
  for (size_t i = 0; i < devices.size(); ++i) {
    if (std::optional<Adapter> adapter = examine(instance, devices[i])) {
      adapter->info.index = static_cast<int>(i);
      adapters.push_back(std::move(*adapter));
    }
  }
  if (adapters.empty()) fail_without_driver();
  return adapters;
}

Adapter examine_adapter(const Instance& instance, VkPhysicalDevice device) {
  std::optional<Adapter> adapter = examine(instance, device);
  if (!adapter) fail(ErrorKind::device, "the device lacks Vulkan 1.1 or a compute queue");
  return std::move(*adapter);
}

Adapter adopt_adapter(const Instance& instance, const VulkanHandles& handles) {
  const VkDeviceCreateInfo nothing{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
  std::optional<Adapter> adapter =
      examine(instance, handles.physical_device, handles.create_info != nullptr ? handles.create_info : &nothing,
              handles.queue_family);
  if (!adapter) {
    fail(ErrorKind::device, "the device lacks Vulkan 1.1, or its queue family {} cannot compute", handles.queue_family);
  }
  return std::move(*adapter);
}

size_t choose_device(const std::vector<DeviceInfo>& devices, const std::string& wanted) {
  // A longer number is part of a name, as in "4090".
  const bool is_index = !wanted.empty() && wanted.size() <= 2 && wanted.find_first_not_of("0123456789") == wanted.npos;
  std::optional<size_t> best;
  std::string choices;
  for (size_t i = 0; i < devices.size(); ++i) {
    const DeviceInfo& device = devices[i];
    const bool matches = is_index ? device.index == std::stoi(wanted)
                                  : lower_case(device.name).find(lower_case(wanted)) != std::string::npos;
    if (matches && (!best || device.kind < devices[*best].kind)) best = i;
    choices += fmt::format("{} ({}), ", device.index, device.name);
  }
  if (!best) fail(ErrorKind::invalid_argument, "no device matches '{}'; choose from {}reference", wanted, choices);
  return *best;
}

}  // namespace pumice::vulkan

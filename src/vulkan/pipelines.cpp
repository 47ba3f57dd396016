#include "vulkan/pipelines.h"

#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"
#include "vulkan/crash_marker.h"

namespace pumice::vulkan {
namespace {

// A cache file is this checksum and then the driver's data. Drivers do not all survive damaged data.
uint64_t checksum(std::string_view data) {
  constexpr uint64_t format_version = 2;
  uint64_t sum = hash_mix(format_version, data.size());
  for (size_t at = 0; at < data.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, data.data() + at, std::min(sizeof word, data.size() - at));
    sum = hash_mix(sum, word);
  }
  return sum;
}

std::string read_checked(const std::string& path) {
  std::string file = read_file(path).value_or("");
  uint64_t expected = 0;
  if (file.size() < sizeof expected) return "";
  std::memcpy(&expected, file.data(), sizeof expected);
  file.erase(0, sizeof expected);
  return checksum(file) == expected ? file : "";
}

void create_layouts(Device& device, const plan::Module& module, Pipeline& pipeline) {
  const DeviceApi& api = device.api();
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (uint32_t i = 0; i < module.binding_count + module.texel_views.size(); ++i) {
    const bool is_texels = i >= module.binding_count;
    bindings.push_back({i, is_texels ? VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                        VK_SHADER_STAGE_COMPUTE_BIT});
  }
  const VkDescriptorSetLayoutCreateInfo set{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                            .bindingCount = static_cast<uint32_t>(bindings.size()),
                                            .pBindings = bindings.data()};
  pipeline.set_layout =
      device.create(api.vkCreateDescriptorSetLayout, api.vkDestroyDescriptorSetLayout, set, "create a set layout");
  const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, module.push_constant_count * 4};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .setLayoutCount = 1,
                                          .pSetLayouts = &pipeline.set_layout.get(),
                                          .pushConstantRangeCount = constants.size > 0 ? 1U : 0U,
                                          .pPushConstantRanges = &constants};
  pipeline.layout =
      device.create(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout, layout, "create a pipeline layout");
}

Owned<VkPipeline> compile(Device& device, const plan::Module& module, VkPipelineLayout layout, VkPipelineCache cache) {
  const DeviceApi& api = device.api();
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = module.words.size() * sizeof(uint32_t),
                                      .pCode = module.words.data()};
  const auto shader = device.create(api.vkCreateShaderModule, api.vkDestroyShaderModule, code, "load a kernel");
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = module.subgroup_size};
  const bool uses_subgroups = module.subgroup_size != 0;
  // Kernels stay in range. Unless told so, NVIDIA's driver spends three instructions on checking each access.
  const VkPipelineRobustnessCreateInfoEXT unchecked{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO_EXT,
      .storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT,
      .uniformBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .pNext = device.adapter().can_drop_bounds_checks ? &unchecked : nullptr,
      .flags = device.adapter().has_statistics ? VkFlags{VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR} : 0U,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = uses_subgroups && device.adapter().can_choose_subgroup_size ? &subgroup : nullptr,
                .flags = uses_subgroups ? VkFlags{VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT} : 0U,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader.get(),
                .pName = "main"},
      .layout = layout};
  VkPipeline pipeline = VK_NULL_HANDLE;
  device.check(api.vkCreateComputePipelines(device.handle(), cache, 1, &info, nullptr, &pipeline), "compile a kernel");
  if (pipeline == VK_NULL_HANDLE) fail(ErrorKind::device, "cannot compile a kernel: the driver returned no pipeline");
  return {device.handle(), pipeline, api.vkDestroyPipeline};
}

}  // namespace

std::shared_ptr<const Pipeline> PipelineStore::get(const plan::Module& module, bool saves) {
  std::unique_lock lock(mutex_);
  if (auto pipeline = alive_[module.hash].lock()) return pipeline;
  lock.unlock();
  const auto pipeline = std::make_shared<Pipeline>(build(module, saves));
  pipeline->statistics = read_statistics(device_, pipeline->handle.get());
  lock.lock();
  if (alive_.size() > next_sweep_) {
    std::erase_if(alive_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * alive_.size() + 64;
  }
  alive_[module.hash] = pipeline;
  return pipeline;
}

Pipeline PipelineStore::build(const plan::Module& module, bool saves) {
  Pipeline pipeline;
  create_layouts(device_, module, pipeline);
  if (folder_.empty()) {
    pipeline.handle = compile(device_, module, pipeline.layout.get(), VK_NULL_HANDLE);
    return pipeline;
  }
  const std::string stem = fmt::format("{}/{:016x}", folder_, module.hash);
  const std::string path = stem + (device_.adapter().can_drop_bounds_checks ? ".unchecked.bin" : ".bin");
  const std::string saved = read_checked(path);
  std::optional<CrashMarker> marker;
  if (saved.empty()) marker.emplace(stem + ".bin.compiling", retries_);
  const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = saved.size(),
                                       .pInitialData = saved.empty() ? nullptr : saved.data()};
  const DeviceApi& api = device_.api();
  const auto cache = device_.create(api.vkCreatePipelineCache, api.vkDestroyPipelineCache, info, "create a cache");
  pipeline.handle = compile(device_, module, pipeline.layout.get(), cache.get());
  pipeline.was_cached = !saved.empty();
  if (saves && !pipeline.was_cached) save(cache.get(), path);
  return pipeline;
}

void PipelineStore::save(VkPipelineCache cache, const std::string& path) {
  const auto get_data = device_.api().vkGetPipelineCacheData;
  size_t size = 0;
  // Some drivers give a header and nothing else.
  if (get_data(device_.handle(), cache, &size, nullptr) != VK_SUCCESS ||
      size <= sizeof(VkPipelineCacheHeaderVersionOne)) {
    return;
  }
  std::string data(size, '\0');
  if (get_data(device_.handle(), cache, &size, data.data()) != VK_SUCCESS) return;
  data.resize(size);
  const uint64_t sum = checksum(data);
  try {
    write_file_atomically(path, {std::as_bytes(std::span(&sum, 1)), std::as_bytes(std::span(data))});
  } catch (const Error& error) {
    log_(LogLevel::debug, "a pipeline was not cached: {}", error.what());
  }
}

}  // namespace pumice::vulkan

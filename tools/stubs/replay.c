// Compiles Pumice's kernels on the first Vulkan device, and writes what the driver says of each beside it: the
// statistics in FILE.spv.txt, and the machine code in FILE.spv.asm.
//
//   replay SUBGROUP_SIZE FILE.spv...
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <vulkan/vulkan.h>

enum { most_words = 1 << 22, most_items = 256 };

// There is no loader to link against for another processor.
static void* loader;
static VkDevice device;
#define CALL(name) ((PFN_##name)dlsym(loader, #name))
#define EXTENSION(name) ((PFN_##name)CALL(vkGetDeviceProcAddr)(device, #name))

static void require(bool holds, const char* action) {
  if (holds) return;
  fprintf(stderr, "replay: cannot %s\n", action);
  exit(1);
}

static void open_device(void) {
  loader = dlopen("libvulkan.so.1", RTLD_NOW);
  require(loader, "find the Vulkan loader");
  const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo instance_info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance;
  require(CALL(vkCreateInstance)(&instance_info, NULL, &instance) == VK_SUCCESS, "create an instance");
  VkPhysicalDevice physical;
  uint32_t count = 1;
  require(CALL(vkEnumeratePhysicalDevices)(instance, &count, &physical) >= 0 && count == 1, "find a device");
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const char* extension = "VK_KHR_pipeline_executable_properties";
  const VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, .pipelineExecutableInfo = VK_TRUE};
  const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   &feature,
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue,
                                   .enabledExtensionCount = 1,
                                   .ppEnabledExtensionNames = &extension};
  require(CALL(vkCreateDevice)(physical, &info, NULL, &device) == VK_SUCCESS, "open the device");
}

typedef struct {
  uint32_t texel_buffers, bindings;  ///< The texel buffers have the last bindings.
  bool uses_subgroups;
} Interface;

static Interface interface_of(const uint32_t* words, size_t count) {
  enum { op_capability = 17, op_variable = 59, op_decorate = 71, binding = 33, uniform_constant = 0 };
  enum { first_of_subgroups = 61, last_of_subgroups = 68, cooperative_matrix = 6022 };
  Interface found = {0};
  for (const uint32_t* at = words + 5; at < words + count; at += *at >> 16) {
    const uint32_t op = *at & 0xffff;
    if (op == op_variable && at[3] == uniform_constant) ++found.texel_buffers;
    if (op == op_decorate && at[2] == binding && at[3] >= found.bindings) found.bindings = at[3] + 1;
    if (op == op_capability)
      found.uses_subgroups |=
          (at[1] >= first_of_subgroups && at[1] <= last_of_subgroups) || at[1] == cooperative_matrix;
  }
  require(found.bindings <= most_items, "bind so many buffers");
  return found;
}

static VkPipelineLayout layout_of(Interface interface) {
  VkDescriptorSetLayoutBinding bindings[most_items];
  for (uint32_t i = 0; i < interface.bindings; ++i) {
    const bool is_texels = i + interface.texel_buffers >= interface.bindings;
    bindings[i] = (VkDescriptorSetLayoutBinding){
        i, is_texels ? VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
        VK_SHADER_STAGE_COMPUTE_BIT};
  }
  const VkDescriptorSetLayoutCreateInfo set_info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                    .bindingCount = interface.bindings, .pBindings = bindings};
  VkDescriptorSetLayout set;
  require(CALL(vkCreateDescriptorSetLayout)(device, &set_info, NULL, &set) == VK_SUCCESS, "create a set layout");
  const VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, 128};
  const VkPipelineLayoutCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1,
                                           .pSetLayouts = &set, .pushConstantRangeCount = 1,
                                           .pPushConstantRanges = &constants};
  VkPipelineLayout layout;
  require(CALL(vkCreatePipelineLayout)(device, &info, NULL, &layout) == VK_SUCCESS, "create a layout");
  return layout;
}

static VkPipeline compile(const uint32_t* words, size_t count, uint32_t subgroup_size) {
  const VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = 4 * count,
                                         .pCode = words};
  const Interface interface = interface_of(words, count);
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = subgroup_size};
  VkComputePipelineCreateInfo info = {VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                      .flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                                               VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR,
                                      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"},
                                      .layout = layout_of(interface)};
  if (interface.uses_subgroups && subgroup_size != 0) {
    info.stage.pNext = &size;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  require(CALL(vkCreateShaderModule)(device, &code, NULL, &info.stage.module) == VK_SUCCESS, "create a module");
  VkPipeline pipeline;
  require(CALL(vkCreateComputePipelines)(device, NULL, 1, &info, NULL, &pipeline) == VK_SUCCESS, "compile a kernel");
  return pipeline;
}

static void write_statistics(const VkPipelineExecutableInfoKHR* which, FILE* file) {
  static VkPipelineExecutableStatisticKHR items[most_items];
  uint32_t count = 0;
  for (; count < most_items; ++count) items[count].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
  EXTENSION(vkGetPipelineExecutableStatisticsKHR)(device, which, &count, items);
  for (uint32_t i = 0; i < count; ++i) {
    if (items[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
      fprintf(file, "%s=%llu\n", items[i].name, (unsigned long long)items[i].value.u64);
  }
}

static void write_code(const VkPipelineExecutableInfoKHR* which, FILE* file) {
  VkPipelineExecutableInternalRepresentationKHR items[most_items] = {0};
  uint32_t count = 0;
  for (; count < most_items; ++count)
    items[count].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
  EXTENSION(vkGetPipelineExecutableInternalRepresentationsKHR)(device, which, &count, items);
  for (uint32_t i = 0; i < count; ++i) items[i].pData = calloc(items[i].dataSize + 1, 1);
  EXTENSION(vkGetPipelineExecutableInternalRepresentationsKHR)(device, which, &count, items);
  for (uint32_t i = 0; i < count; ++i) {
    fprintf(file, "=== %s\n%s\n", items[i].name, (const char*)items[i].pData);
    free(items[i].pData);
  }
}

static FILE* open_file(const char* path, const char* ending, const char* mode) {
  char name[4096];
  snprintf(name, sizeof name, "%s%s", path, ending);
  FILE* file = fopen(name, mode);
  require(file, "open a file");
  return file;
}

int main(int count, char** arguments) {
  static uint32_t words[most_words];
  open_device();
  for (int i = 2; i < count; ++i) {
    FILE* kernel = open_file(arguments[i], "", "rb");
    FILE* statistics = open_file(arguments[i], ".txt", "w");
    FILE* code = open_file(arguments[i], ".asm", "w");
    const size_t length = fread(words, sizeof words[0], most_words, kernel);
    const clock_t start = clock();
    const VkPipelineExecutableInfoKHR which = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                               .pipeline = compile(words, length, (uint32_t)atoi(arguments[1]))};
    fprintf(statistics, "CPU ms=%ld\n", (long)(1000 * (clock() - start) / CLOCKS_PER_SEC));
    write_statistics(&which, statistics);
    write_code(&which, code);
    fclose(kernel);
    fclose(statistics);
    fclose(code);
  }
  return 0;
}

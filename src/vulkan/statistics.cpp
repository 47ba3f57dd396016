#include "vulkan/statistics.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace pumice::vulkan {
namespace {

using Statistic = VkPipelineExecutableStatisticKHR;

/// The value of the first of `names` that the driver has. Vulkan leaves the names to each driver.
std::optional<uint32_t> find(std::span<const Statistic> all, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    for (const Statistic& item : all) {
      const bool is_integer = item.format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR ||
                              item.format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR;
      // NVIDIA's driver leaves other bits in the high word.
      if (is_integer && item.name == name) return static_cast<uint32_t>(item.value.u64);
    }
  }
  return std::nullopt;
}

}  // namespace

Statistics read_statistics(Device& device, VkPipeline pipeline) {
  const auto query = device.api().vkGetPipelineExecutableStatisticsKHR;
  if (!device.adapter().has_statistics || query == nullptr) return {};
  const VkPipelineExecutableInfoKHR which{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                          .pipeline = pipeline};
  const auto all = enumerate<Statistic>([&](auto* count, auto* items) { query(device.handle(), &which, count, items); },
                                        {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR});
  // Mesa's drivers first, then AMD's and NVIDIA's own, which tell only the bytes that a thread keeps in memory.
  return {find(all, {"VGPRs", "GPRs", "Registers used", "GRF registers", "numUsedVgprs", "Register Count"}),
          find(all,
               {"Spilled VGPRs", "Spills", "Spill Count", "STP Count", "scratchMemUsageInBytes", "Local Memory Size"})};
}

}  // namespace pumice::vulkan

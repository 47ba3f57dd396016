// What the driver's compiler says of a pipeline, through `VK_KHR_pipeline_executable_properties`.
#pragma once

#include <optional>

#include "vulkan/device.h"

namespace pumice::vulkan {

/// Each driver counts in its own units, so only 0 spills means the same everywhere.
struct Statistics {
  std::optional<uint32_t> registers, spills;
};

/// Empty unless the adapter `has_statistics`, and the pipeline was made to capture them.
Statistics read_statistics(Device& device, VkPipeline pipeline);

}  // namespace pumice::vulkan

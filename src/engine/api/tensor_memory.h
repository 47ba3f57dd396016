// What stands behind a `DeviceTensor`.
#pragma once

#include "engine/runtime.h"
#include "pumice/vulkan.h"
#include "vulkan/buffer.h"

namespace pumice::engine {

struct TensorMemory {
  std::shared_ptr<Runtime> runtime;
  vulkan::Buffer buffer;  ///< Empty if the range is the program's own.
  VulkanRange range;
};

}  // namespace pumice::engine

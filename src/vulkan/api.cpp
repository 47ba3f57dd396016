#include "vulkan/api.h"

#include "base/error.h"

namespace pumice::vulkan {

void check(VkResult result, const char* action) {
  if (result >= VK_SUCCESS) return;
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(ErrorKind::out_of_memory, "cannot {}: the host is out of memory", action);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      fail(ErrorKind::out_of_memory, "cannot {}: the device is out of memory; try fp16 or smaller inputs", action);
    case VK_ERROR_DEVICE_LOST:
      fail(ErrorKind::device_lost, "cannot {}: the device was lost; load the model again", action);
    default:
      fail(ErrorKind::device, "cannot {}: the Vulkan driver returned error {}", action, static_cast<int>(result));
  }
}

}  // namespace pumice::vulkan

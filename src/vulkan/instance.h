// The connection to the system's Vulkan loader.
#pragma once

#include <memory>

#include "base/log.h"
#include "pumice/vulkan.h"
#include "vulkan/api.h"

namespace pumice::vulkan {

class Instance {
 public:
  /// Uses the highest version up to `highest_version`. Throws `ErrorKind::device` if there is no loader or driver.
  explicit Instance(uint32_t highest_version = VK_API_VERSION_1_3, bool validate = false, Log log = {});
  /// Borrows the program's own.
  explicit Instance(const VulkanHandles& handles);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  const InstanceApi& api() const { return api_; }
  VkInstance handle() const { return handle_; }
  uint32_t version() const { return version_; }

 private:
  PFN_vkGetInstanceProcAddr open_loader();
  void load_functions(PFN_vkGetInstanceProcAddr find);

  std::shared_ptr<void> library_;
  Log log_;
  uint32_t version_ = 0;
  InstanceApi api_;
  VkInstance handle_ = VK_NULL_HANDLE;
  bool is_borrowed_ = false;
  VkDebugUtilsMessengerEXT messenger_ = VK_NULL_HANDLE;
};

/// Throws `ErrorKind::device`, saying how to get a driver.
[[noreturn]] void fail_without_driver();

}  // namespace pumice::vulkan

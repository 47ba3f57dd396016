// An open device and its one queue. All of it is thread-safe.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <mutex>

#include "vulkan/adapter.h"

namespace pumice::vulkan {

class Device {
 public:
  /// As android-baseline it gets Vulkan 1.1 and no optional feature, so that the validation layer holds kernels to
  /// that. Only the adapter is known on return: the driver opens the device meanwhile, and `api` waits for that.
  Device(const DeviceOptions& options, const Log& log);
  /// Borrows the program's own.
  Device(const VulkanHandles& handles, const std::string& emulate);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const Adapter& adapter() const { return adapter_; }
  /// Throws if the device could not be opened. Tests replace functions in it to inject faults.
  DeviceApi& api();
  /// Valid once `api` has returned.
  VkDevice handle() const { return handle_; }
  bool is_lost() const { return lost_; }

  /// Calls one of the `vkCreate` functions and takes charge of the result.
  template <class Handle, class Info, class Destroy>
  Owned<Handle> create(VkResult(VKAPI_PTR* make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                       Destroy destroy, const Info& info, const char* action) {
    Handle handle = VK_NULL_HANDLE;
    check(make(handle_, &info, nullptr, &handle), action);
    return {handle_, handle, destroy};
  }
  /// As the free function, and remembers a loss.
  void check(VkResult result, const char* action);
  void submit(VkCommandBuffer commands, VkFence fence);

 private:
  void open();
  void load_functions();

  Instance instance_;
  Adapter adapter_;
  DeviceApi api_;
  VkDevice handle_ = VK_NULL_HANDLE;
  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex queue_mutex_;
  std::function<void()> lock_queue_, unlock_queue_;
  bool is_borrowed_ = false;
  std::atomic<bool> lost_ = false;
  std::shared_future<void> opened_;
};

}  // namespace pumice::vulkan

#include "vulkan/device.h"

#include <string_view>

#include "base/error.h"
#include "base/lifetime.h"
#include "target/gpus.h"

namespace pumice::vulkan {
namespace {

Adapter choose_adapter(const Instance& instance, const std::string& wanted) {
  std::vector<Adapter> adapters = find_adapters(instance);
  std::vector<DeviceInfo> devices;
  devices.reserve(adapters.size());
  for (const Adapter& adapter : adapters) devices.push_back(adapter.info);
  return std::move(adapters[choose_device(devices, wanted)]);
}

Adapter emulating(const std::string& profile, Adapter adapter) {
  if (profile.empty()) return adapter;
  adapter.capabilities = emulate(profile, adapter.capabilities);
  adapter.info.tiers = tiers_of(adapter.capabilities);
  adapter.info.family = adapter.capabilities.family.name;
  adapter.key += "-" + profile;
  const bool is_adopted = adapter.features == nullptr;
  if (profile != android_baseline || is_adopted) return adapter;
  adapter.capabilities.needs_memory_model = false;
  adapter.features = nullptr;
  adapter.can_drop_bounds_checks = adapter.has_statistics = false;
  std::erase_if(adapter.extensions, [](std::string_view name) { return name != "VK_KHR_portability_subset"; });
  return adapter;
}

}  // namespace

Device::Device(const DeviceOptions& options, const Log& log)
    : instance_(options.emulate == android_baseline ? VK_API_VERSION_1_1 : VK_API_VERSION_1_3, options.validate, log),
      adapter_(emulating(options.emulate, choose_adapter(instance_, options.device))),
      opened_(std::async(std::launch::async, [this, busy = std::make_unique<Busy>()]() mutable {
        const std::unique_ptr<Busy> until_open = std::move(busy);
        open();
      })) {}

Device::Device(const VulkanHandles& handles, const std::string& emulate)
    : instance_(handles),
      adapter_(emulating(emulate, adopt_adapter(instance_, handles))),
      handle_(handles.device),
      queue_(handles.queue),
      lock_queue_(handles.lock_queue),
      unlock_queue_(handles.unlock_queue),
      is_borrowed_(true) {
  if (handle_ == VK_NULL_HANDLE || queue_ == VK_NULL_HANDLE) {
    fail(ErrorKind::invalid_argument, "the Vulkan device or queue is null");
  }
  if (!lock_queue_ != !unlock_queue_)
    fail(ErrorKind::invalid_argument, "set both lock_queue and unlock_queue, or neither");
  load_functions();
}

void Device::load_functions() {
#define PUMICE_LOAD(name) api_.name = reinterpret_cast<PFN_##name>(instance_.api().vkGetDeviceProcAddr(handle_, #name));
  PUMICE_DEVICE_FUNCTIONS(PUMICE_LOAD)
#undef PUMICE_LOAD
}

void Device::open() {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter_.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = adapter_.features.get(),
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(adapter_.extensions.size()),
                                .ppEnabledExtensionNames = adapter_.extensions.data()};
  check(instance_.api().vkCreateDevice(adapter_.handle, &info, nullptr, &handle_), "open the device");
  load_functions();
  api_.vkGetDeviceQueue(handle_, adapter_.queue_family, 0, &queue_);
}

Device::~Device() {
  if (is_borrowed_) return;
  opened_.wait();
  if (api_.vkDestroyDevice != nullptr) api_.vkDestroyDevice(handle_, nullptr);
}

DeviceApi& Device::api() {
  if (!is_borrowed_) opened_.get();
  return api_;
}

void Device::check(VkResult result, const char* action) {
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  vulkan::check(result, action);
}

void Device::submit(VkCommandBuffer commands, VkFence fence) {
  const VkSubmitInfo info{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  const std::lock_guard lock(queue_mutex_);
  if (lock_queue_) lock_queue_();
  const VkResult result = api_.vkQueueSubmit(queue_, 1, &info, fence);
  if (unlock_queue_) unlock_queue_();
  check(result, "submit work");
}

}  // namespace pumice::vulkan

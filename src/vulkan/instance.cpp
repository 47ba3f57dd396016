#include "vulkan/instance.h"

#include <algorithm>
#include <atomic>
#include <string_view>

#include "base/error.h"
#include "base/lifetime.h"
#include "base/system.h"

namespace pumice::vulkan {
namespace {

constexpr const char* validation_layer = "VK_LAYER_KHRONOS_validation";

// How a user of this platform gets each part of Vulkan.
#if defined(__APPLE__)
constexpr const char* loader_advice = "Install the Vulkan SDK, or with Homebrew: brew install vulkan-loader molten-vk";
constexpr const char* driver_advice = "Install MoltenVK (with Homebrew: brew install molten-vk)";
constexpr const char* layer_advice = "it comes with the Vulkan SDK";
#elif defined(__ANDROID__)
constexpr const char* loader_advice = "Use a device that has Vulkan 1.1";
constexpr const char* driver_advice = loader_advice;
constexpr const char* layer_advice = "a debuggable app can carry it among its native libraries";
#elif defined(_WIN32)
constexpr const char* loader_advice = "Install your GPU's driver, which brings it";
constexpr const char* driver_advice = "Install your GPU's driver";
constexpr const char* layer_advice = "it comes with the Vulkan SDK";
#else
constexpr const char* loader_advice = "Install it (on Debian and Ubuntu: apt install libvulkan1) and your GPU's driver";
constexpr const char* driver_advice =
    "Install your GPU's driver, or a software one (on Debian and Ubuntu: apt install mesa-vulkan-drivers)";
constexpr const char* layer_advice = "on Debian and Ubuntu: apt install vulkan-validationlayers";
#endif

VKAPI_ATTR VkBool32 VKAPI_CALL forward_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                               VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                                               const VkDebugUtilsMessengerCallbackDataEXT* data, void* log) {
  const bool is_error = severity >= VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
  try {
    (*static_cast<const Log*>(log))(is_error ? LogLevel::error : LogLevel::warning, "validation: {}", data->pMessage);
  } catch (...) {
    // An exception must not unwind through the driver.
  }
  return VK_FALSE;
}

bool has_extension(PFN_vkEnumerateInstanceExtensionProperties list, std::string_view name) {
  const auto all = enumerate<VkExtensionProperties>([&](auto* count, auto* items) { list(nullptr, count, items); });
  return std::any_of(all.begin(), all.end(), [&](const auto& item) { return item.extensionName == name; });
}

}  // namespace

void fail_without_driver() {
  fail(ErrorKind::device, "no Vulkan 1.1 driver was found. {}, or choose the device 'reference'", driver_advice);
}

PFN_vkGetInstanceProcAddr Instance::open_loader() {
  library_ = open_vulkan_library();
  spare_children_exit_handlers();
  void* find = library_ ? find_symbol(library_.get(), "vkGetInstanceProcAddr") : nullptr;
  if (find == nullptr) fail(ErrorKind::device, "the Vulkan loader was not found. {}", loader_advice);
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(find);
}

#define PUMICE_FIND(name) reinterpret_cast<PFN_##name>(find(handle_, #name))

void Instance::load_functions(PFN_vkGetInstanceProcAddr find) {
#define PUMICE_LOAD(name) api_.name = PUMICE_FIND(name);
  PUMICE_INSTANCE_FUNCTIONS(PUMICE_LOAD)
#undef PUMICE_LOAD
}

Instance::Instance(const VulkanHandles& handles)
    : version_(std::min(handles.api_version, VK_API_VERSION_1_3)), handle_(handles.instance), is_borrowed_(true) {
  if (handles.instance == VK_NULL_HANDLE || handles.physical_device == VK_NULL_HANDLE) {
    fail(ErrorKind::invalid_argument, "the Vulkan instance or physical device is null");
  }
  if (version_ < VK_API_VERSION_1_1) fail(ErrorKind::invalid_argument, "the instance must be of Vulkan 1.1 or later");
  load_functions(handles.get_instance_proc_addr != nullptr ? handles.get_instance_proc_addr : open_loader());
}

Instance::Instance(uint32_t highest_version, bool validate, Log log) : log_(std::move(log)) {
  const PFN_vkGetInstanceProcAddr find = open_loader();
  const auto get_version = PUMICE_FIND(vkEnumerateInstanceVersion);
  if (get_version == nullptr || get_version(&version_) != VK_SUCCESS) fail_without_driver();
  version_ = std::min(version_, highest_version);

  std::vector<const char*> extensions;
  // MoltenVK is listed only for those who ask for it.
  const bool portability =
      has_extension(PUMICE_FIND(vkEnumerateInstanceExtensionProperties), VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  if (portability) extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  if (validate) extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Pumice", .apiVersion = version_};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .flags = portability ? VkFlags{VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR} : 0U,
                                  .pApplicationInfo = &application,
                                  .enabledLayerCount = validate ? 1U : 0U,
                                  .ppEnabledLayerNames = &validation_layer,
                                  .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                  .ppEnabledExtensionNames = extensions.data()};
  const VkResult result = PUMICE_FIND(vkCreateInstance)(&info, nullptr, &handle_);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) fail_without_driver();
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    fail(ErrorKind::device, "the layer {} is missing or does not load ({})", validation_layer, layer_advice);
  }
  check(result, "start Vulkan");
  load_functions(find);
#undef PUMICE_FIND

  if (!validate) return;
  const VkDebugUtilsMessengerCreateInfoEXT messenger{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity =
          VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = forward_message,
      .pUserData = &log_};
  if (const VkResult made = api_.vkCreateDebugUtilsMessengerEXT(handle_, &messenger, nullptr, &messenger_); made < 0) {
    api_.vkDestroyInstance(handle_, nullptr);
    check(made, "listen to the validation layer");
  }
}

Instance::~Instance() {
  if (is_borrowed_) return;
  if (messenger_ != VK_NULL_HANDLE) api_.vkDestroyDebugUtilsMessengerEXT(handle_, messenger_, nullptr);
  // The loader unloads the drivers with its last instance, and NVIDIA's on Linux loads again only some dozens of times.
  // So one instance stays, with the loader, for the life of the process.
  static std::atomic<VkInstance> kept{VK_NULL_HANDLE};
  if (VkInstance none = VK_NULL_HANDLE; kept.compare_exchange_strong(none, handle_)) {
    [[maybe_unused]] static const auto* const loader = new std::shared_ptr<void>(library_);
  } else {
    api_.vkDestroyInstance(handle_, nullptr);
  }
}

}  // namespace pumice::vulkan

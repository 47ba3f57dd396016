#include "engine/runtime.h"

#include "base/error.h"
#include "base/system.h"
#include "engine/loading/weight_library.h"
#include "vulkan/pipelines.h"

namespace pumice {

std::vector<DeviceInfo> list_devices() {
  const HostCall call;
  engine::require_usable_process();
  const vulkan::Instance instance;
  std::vector<DeviceInfo> devices;
  for (const vulkan::Adapter& adapter : vulkan::find_adapters(instance)) devices.push_back(adapter.info);
  return devices;
}

VulkanWishes vulkan_wishes(const VulkanHandles& handles) {
  const HostCall call;
  const vulkan::Adapter adapter = vulkan::examine_adapter(vulkan::Instance(handles), handles.physical_device);
  return {adapter.extensions, adapter.features, adapter.queue_family};
}

namespace engine {

void require_usable_process() {
  if (!was_forked_during_call()) return;
  fail(ErrorKind::device,
       "this process was forked while another thread was inside Pumice, so it cannot use Pumice; fork before the first "
       "load, or start a new process (in Python, multiprocessing's 'spawn')");
}

Runtime::Runtime(const DeviceOptions& options, const VulkanHandles* handles) : log_(options.log) {
  require_usable_process();
  if (handles != nullptr && (!options.device.empty() || options.validate)) {
    fail(ErrorKind::invalid_argument, "an adopted device is already chosen, and its layers are the program's own");
  }
  if (options.device == "reference") {
    if (!options.emulate.empty()) {
      fail(ErrorKind::invalid_argument, "the reference has no limits, so it cannot emulate '{}'", options.emulate);
    }
    info_ = {.name = "reference", .driver = "CPU interpreter"};
    return;
  }
  const Stopwatch opening;
  device_ = handles != nullptr ? std::make_unique<vulkan::Device>(*handles, options.emulate)
                               : std::make_unique<vulkan::Device>(options, log_);
  info_ = device_->adapter().info;
  const std::string root = options.cache_dir.value_or(default_cache_dir());
  const auto within_cache = [&](const char* name) {
    return root.empty() ? "" : fmt::format("{}/{}/{}", root, device_->adapter().key, name);
  };
  pipelines_ = std::make_unique<vulkan::PipelineStore>(*device_, within_cache("pipelines"), log_);
  saved_choices_ = std::make_unique<SavedChoices>(within_cache("tuning.tsv"), log_);
  weights_ = std::make_unique<WeightLibrary>();
  log_(LogLevel::debug, "found the device in {:.1f} ms", opening.milliseconds());
}

Runtime::~Runtime() = default;

bool Runtime::is_lost() const { return device_ && device_->is_lost(); }

void Runtime::require_usable() const {
  require_usable_process();
  if (is_reference() || !is_inherited()) return;
  fail(ErrorKind::device,
       "the Vulkan device was opened before this process was forked, and works only in the parent; load the model "
       "again on a new device here, or start a new process (in Python, multiprocessing's 'spawn')");
}

const Capabilities& Runtime::capabilities() const { return device_->adapter().capabilities; }

}  // namespace engine
}  // namespace pumice

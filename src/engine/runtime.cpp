#include "engine/runtime.h"

#include "base/error.h"
#include "base/system.h"
#include "engine/loading/fragment_probe.h"
#include "engine/loading/weight_library.h"
#include "engine/tuning/selection.h"
#include "target/gpus.h"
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

std::vector<std::string> list_targets() {
  std::vector<std::string> names;
  for (const NamedGpu& gpu : named_gpus()) names.emplace_back(gpu.name);
  return names;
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

Runtime::Runtime(const DeviceOptions& options, const VulkanHandles* handles)
    : is_adopted_(handles != nullptr), log_(options.log) {
  require_usable_process();
  if (handles != nullptr && (!options.device.empty() || options.validate)) {
    fail(ErrorKind::invalid_argument, "an adopted device is already chosen, and its layers are the program's own");
  }
  if (!options.target.empty()) {
    if (handles != nullptr || !options.device.empty() || !options.emulate.empty() || options.validate) {
      fail(ErrorKind::invalid_argument,
           "a target needs no device, so it goes with neither device, emulate nor validate");
    }
    target_ = &capabilities_of(options.target);
    info_ = {.name = options.target,
             .kind = DeviceKind::other,
             .driver = "a target, for planning alone",
             .tiers = tiers_of(*target_)};
    info_.family = target_->family.name;
    return;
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
  const std::string folder = root.empty() ? "" : root + "/" + device_->adapter().key;
  pipelines_ = std::make_unique<vulkan::PipelineStore>(*device_, folder.empty() ? "" : folder + "/pipelines", log_);
  knowledge_ = std::make_unique<Knowledge>(folder, log_);
  weights_ = std::make_unique<WeightLibrary>();
  log_(LogLevel::debug, "found the device in {:.1f} ms", opening.milliseconds());
}

Runtime::~Runtime() = default;

bool Runtime::is_lost() const { return device_ && device_->is_lost(); }

void Runtime::require_usable() const {
  require_usable_process();
  if (device_ == nullptr || !is_inherited()) return;
  fail(ErrorKind::device,
       "the Vulkan device was opened before this process was forked, and works only in the parent; load the model "
       "again on a new device here, or start a new process (in Python, multiprocessing's 'spawn')");
}

void Runtime::require_device(std::string_view action) const {
  if (is_reference()) fail(ErrorKind::invalid_argument, "cannot {} on the reference; choose a Vulkan device", action);
  if (!is_target()) return;
  fail(ErrorKind::invalid_argument,
       "cannot {} on the target {}, which is only planned for; emulate it on a device that is here", action,
       info_.name);
}

bool Runtime::has_recorded_fragments(const vulkan::Patience& patience) {
  const std::lock_guard lock(probe_mutex_);
  if (has_recorded_fragments_) return *has_recorded_fragments_;
  try {
    has_recorded_fragments_ = probe_fragments(*device_, *pipelines_, patience) == capabilities().fragments;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device) throw;
    has_recorded_fragments_ = false;
  }
  if (!*has_recorded_fragments_)
    log_(LogLevel::info, "the driver's cooperative matrices are not laid out as on record, so slower kernels serve");
  return *has_recorded_fragments_;
}

const Capabilities& Runtime::capabilities() const { return is_target() ? *target_ : device_->adapter().capabilities; }

}  // namespace engine
}  // namespace pumice

// What the models on one device share.
#pragma once

#include <memory>

#include "base/lifetime.h"
#include "base/log.h"
#include "pumice/device.h"
#include "target/capabilities.h"

namespace pumice::vulkan {
class Device;
class PipelineStore;
}  // namespace pumice::vulkan

namespace pumice::engine {

class WeightLibrary;
struct Knowledge;

class Runtime {
 public:
  /// With `handles`, it adopts that device.
  explicit Runtime(const DeviceOptions& options, const VulkanHandles* handles = nullptr);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  const DeviceInfo& info() const { return info_; }
  const Log& log() const { return log_; }
  bool is_reference() const { return device_ == nullptr && target_ == nullptr; }
  /// Whether it only plans, for a GPU that is not here.
  bool is_target() const { return target_ != nullptr; }
  /// Throws `ErrorKind::invalid_argument` unless there is a Vulkan device. `action` completes "cannot ...".
  void require_device(std::string_view action) const;
  bool is_lost() const;
  /// Whether it was opened before this process was forked.
  bool is_inherited() const { return forks_ != fork_count(); }
  /// Throws `ErrorKind::device` in a forked child that cannot use it.
  void require_usable() const;

  // The reference has none of these, and a target only the first.
  const Capabilities& capabilities() const;
  vulkan::Device& device() { return *device_; }
  vulkan::PipelineStore& pipelines() { return *pipelines_; }
  Knowledge& knowledge() { return *knowledge_; }
  WeightLibrary& weights() { return *weights_; }

 private:
  uint32_t forks_ = fork_count();
  Log log_;
  DeviceInfo info_;
  const Capabilities* target_ = nullptr;
  std::unique_ptr<vulkan::Device> device_;
  std::unique_ptr<vulkan::PipelineStore> pipelines_;
  std::unique_ptr<Knowledge> knowledge_;
  std::unique_ptr<WeightLibrary> weights_;
};

/// Spans a public call that uses `runtime`.
class DeviceCall : HostCall {
 public:
  explicit DeviceCall(const Runtime& runtime) { runtime.require_usable(); }
};

/// Throws `ErrorKind::device` in a child that was forked during a call.
void require_usable_process();

}  // namespace pumice::engine

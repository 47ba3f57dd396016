// What the models on one device share.
#pragma once

#include <memory>
#include <mutex>

#include "base/lifetime.h"
#include "base/log.h"
#include "pumice/device.h"
#include "target/capabilities.h"

namespace pumice::vulkan {
class Device;
class PipelineStore;
struct Patience;
}  // namespace pumice::vulkan

namespace pumice::engine {

class WeightLibrary;
struct Knowledge;

class Runtime : public std::enable_shared_from_this<Runtime> {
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
  /// Whether the device is the host program's, which may destroy it as soon as our models are gone.
  bool is_adopted() const { return is_adopted_; }
  /// Whether it was opened before this process was forked.
  bool is_inherited() const { return forks_ != fork_count(); }
  /// Throws `ErrorKind::device` in a forked child that cannot use it.
  void require_usable() const;

  // The reference has none of these, and a target only the first.
  const Capabilities& capabilities() const;
  /// Whether the device lays out its matrices as `capabilities` says. It is asked once.
  bool has_recorded_fragments(const vulkan::Patience& patience);
  vulkan::Device& device() { return *device_; }
  vulkan::PipelineStore& pipelines() { return *pipelines_; }
  Knowledge& knowledge() { return *knowledge_; }
  WeightLibrary& weights() { return *weights_; }

 private:
  uint32_t forks_ = fork_count();
  bool is_adopted_;
  Log log_;
  DeviceInfo info_;
  const Capabilities* target_ = nullptr;
  std::unique_ptr<vulkan::Device> device_;
  std::unique_ptr<vulkan::PipelineStore> pipelines_;
  std::unique_ptr<Knowledge> knowledge_;
  std::unique_ptr<WeightLibrary> weights_;
  std::mutex probe_mutex_;
  std::optional<bool> has_recorded_fragments_;
};

/// Spans a public call that uses `runtime`.
class DeviceCall : HostCall {
 public:
  explicit DeviceCall(const Runtime& runtime) { runtime.require_usable(); }
};

/// Throws `ErrorKind::device` in a child that was forked during a call.
void require_usable_process();

}  // namespace pumice::engine

// What the models on one device share.
#pragma once

#include <memory>

#include "base/log.h"
#include "engine/choices.h"
#include "pumice/device.h"
#include "target/capabilities.h"

namespace pumice::vulkan {
class Device;
class PipelineStore;
}  // namespace pumice::vulkan

namespace pumice::engine {

class WeightLibrary;

class Context {
 public:
  /// With `handles`, it adopts that device.
  explicit Context(const DeviceOptions& options, const VulkanHandles* handles = nullptr);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const DeviceInfo& info() const { return info_; }
  const Log& log() const { return log_; }
  bool is_reference() const { return device_ == nullptr; }
  bool is_lost() const;

  // The reference has none of these.
  const Capabilities& capabilities() const;
  vulkan::Device& device() { return *device_; }
  vulkan::PipelineStore& pipelines() { return *pipelines_; }
  SavedChoices& saved_choices() { return *saved_choices_; }
  WeightLibrary& weights() { return *weights_; }

 private:
  Log log_;
  DeviceInfo info_;
  std::unique_ptr<vulkan::Device> device_;
  std::unique_ptr<vulkan::PipelineStore> pipelines_;
  std::unique_ptr<SavedChoices> saved_choices_;
  std::unique_ptr<WeightLibrary> weights_;
};

}  // namespace pumice::engine

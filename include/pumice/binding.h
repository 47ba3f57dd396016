// Inputs and outputs that stay where the device reads and writes them, and runs that the host need not wait for.
#pragma once

#include <memory>
#include <vector>

#include "pumice/device.h"
#include "pumice/tensor.h"

namespace pumice {

struct VulkanRange;
namespace engine {
class BoundRun;
class Engine;
struct TensorMemory;
}  // namespace engine

enum class Residence : uint8_t {
  mapped,  ///< The host reads and writes it in place. A discrete GPU moves it over the bus in each run.
  device,  ///< The device's fastest memory, for what passes between models.
};

/// A dense, row-major array in a Vulkan buffer. Copies share their elements, and keep the device open.
class PUMICE_API DeviceTensor {
 public:
  /// Allocates elements, set to zero.
  DeviceTensor(const Device& device, DType dtype, std::vector<int64_t> shape, Residence residence = Residence::mapped);
  /// Uses a part of the program's own buffer, which must outlive the tensor and its bindings; see pumice/vulkan.h.
  static DeviceTensor wrap(const Device& device, DType dtype, std::vector<int64_t> shape, const VulkanRange& range);

  DType dtype() const { return view_.dtype(); }
  const std::vector<int64_t>& shape() const { return view_.shape(); }
  size_t byte_count() const { return view_.byte_count(); }
  bool is_mapped() const { return view_.data() != nullptr; }
  VulkanRange range() const;
  /// The same elements under another shape.
  DeviceTensor reshaped(std::vector<int64_t> shape) const;

  /// A mapped tensor's own elements, not a copy. Leave them alone from the start of a run that uses them to its wait.
  Tensor host() const;
  /// These copy, after all runs that have been started on the device, and wait for that.
  void upload(const Tensor& elements) const;
  Tensor download() const;

 private:
  friend class engine::BoundRun;
  DeviceTensor(Tensor view, std::shared_ptr<const engine::TensorMemory> memory);

  Tensor view_;  ///< Its data is null unless mapped.
  std::shared_ptr<const engine::TensorMemory> memory_;
};

/// A model's commands, recorded for fixed inputs and outputs by `Model::bind`. Running it copies and allocates nothing
/// on the host. It keeps the model and the tensors alive.
///
/// Runs on one device happen in the order of their starts, and each sees all that the earlier ones wrote. So a binding
/// may be started on the outputs of another without waiting for those.
class PUMICE_API Binding {
 public:
  Binding(Binding&& other) noexcept;
  Binding& operator=(Binding&& other) noexcept;
  /// Waits for a run in flight.
  ~Binding();

  const std::vector<DeviceTensor>& inputs() const;
  const std::vector<DeviceTensor>& outputs() const;
  /// The shapes of the last run's outputs, once it has been waited for. Where a size depends on data they may be
  /// smaller than those of `outputs`. The elements then lie at the front of the tensor, dense and row-major.
  std::vector<std::vector<int64_t>> output_shapes() const;

  /// Runs, and waits for that.
  void run();
  /// Hands a run to the device and returns. It first waits for this binding's last run, and may throw its error.
  /// A model of several segments is run to its end here, since the host has a part in it.
  void start();
  /// Whether `wait` would return, or throw, at once.
  bool is_done() const;
  /// Waits for the last run, and throws if it failed. After `ErrorKind::timeout` it may be called again.
  void wait();

 private:
  friend class Model;
  Binding(std::shared_ptr<engine::Engine> engine, std::unique_ptr<engine::BoundRun> run);

  std::shared_ptr<engine::Engine> engine_;
  std::unique_ptr<engine::BoundRun> run_;
};

}  // namespace pumice

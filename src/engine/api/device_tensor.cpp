#include <algorithm>

#include "base/error.h"
#include "engine/api/tensor_memory.h"
#include "graph/shape.h"
#include "plan/memory.h"
#include "vulkan/commands.h"

namespace pumice {
namespace {

using engine::TensorMemory;

vulkan::Device& vulkan_device(engine::Runtime& runtime) {
  if (runtime.is_reference()) {
    fail(ErrorKind::invalid_argument, "the reference has no device tensors; choose a Vulkan device");
  }
  runtime.require_device("hold tensors");
  return runtime.device();
}

/// Runs what `record` records after all that is on the queue, and waits for it.
void in_turn(vulkan::Device& device, const std::function<void(vulkan::Commands&)>& record) {
  vulkan::Commands commands(device);
  commands.begin();
  commands.barrier(vulkan::Stage::all, vulkan::Stage::all);
  record(commands);
  commands.barrier(vulkan::Stage::all, vulkan::Stage::all);
  commands.end();
  commands.submit();
  commands.wait({});
}

}  // namespace

DeviceTensor::DeviceTensor(Tensor view, std::shared_ptr<const TensorMemory> memory)
    : view_(std::move(view)), memory_(std::move(memory)) {}

DeviceTensor::DeviceTensor(const Device& device, DType dtype, std::vector<int64_t> shape, Residence residence) {
  const engine::DeviceCall call(*device.runtime_);
  vulkan::Device& gpu = vulkan_device(*device.runtime_);
  const uint64_t size = plan::padded_size(Tensor::borrow(dtype, shape, nullptr).byte_count());
  if (const uint64_t most = gpu.adapter().capabilities.max_buffer_bytes; size > most) {
    fail(ErrorKind::device, "a tensor takes {} bytes, and the device allocates at most {} at once", size, most);
  }
  const auto memory = make_process_bound<TensorMemory>();
  memory->runtime = device.runtime_;
  memory->buffer =
      vulkan::Buffer(gpu, size, residence == Residence::mapped ? vulkan::Memory::readback : vulkan::Memory::device);
  memory->range = {memory->buffer.handle(), 0, size};
  if (residence == Residence::mapped) {
    std::fill_n(memory->buffer.mapped(), size, std::byte{0});
    memory->buffer.flush();
  } else {
    in_turn(gpu, [&](vulkan::Commands& commands) { commands.fill(memory->buffer, 0); });
  }
  view_ = Tensor::borrow(dtype, std::move(shape), memory->buffer.mapped(), memory);
  memory_ = memory;
}

DeviceTensor DeviceTensor::wrap(const Device& device, DType dtype, std::vector<int64_t> shape,
                                const VulkanRange& range) {
  vulkan_device(*device.runtime_);
  Tensor view = Tensor::borrow(dtype, std::move(shape), nullptr);
  if (range.buffer == VK_NULL_HANDLE) fail(ErrorKind::invalid_argument, "the buffer to wrap is null");
  if (range.size == VK_WHOLE_SIZE) fail(ErrorKind::invalid_argument, "give the range's size, not VK_WHOLE_SIZE");
  if (range.size < view.byte_count()) {
    fail(ErrorKind::invalid_argument, "a {}{} tensor takes {} bytes, but the range has {}", name_of(dtype),
         to_string(to_shape(view.shape())), view.byte_count(), range.size);
  }
  const VulkanRange used{range.buffer, range.offset, std::min(range.size, plan::padded_size(view.byte_count()))};
  return {std::move(view), std::make_shared<const TensorMemory>(TensorMemory{device.runtime_, {}, used})};
}

VulkanRange DeviceTensor::range() const { return memory_->range; }

DeviceTensor DeviceTensor::reshaped(std::vector<int64_t> shape) const {
  return {view_.reshaped(std::move(shape)), memory_};
}

Tensor DeviceTensor::host() const {
  if (!is_mapped()) fail(ErrorKind::invalid_argument, "the tensor is not mapped; upload or download its elements");
  return view_;
}

void DeviceTensor::upload(const Tensor& elements) const {
  const engine::DeviceCall call(*memory_->runtime);
  if (elements.dtype() != dtype() || elements.shape() != shape()) {
    fail(ErrorKind::invalid_argument, "cannot upload {}{} into {}{}", name_of(elements.dtype()),
         to_string(to_shape(elements.shape())), name_of(dtype()), to_string(to_shape(shape())));
  }
  vulkan::Device& device = memory_->runtime->device();
  const vulkan::Buffer staging(device, byte_count(), vulkan::Memory::staging);
  std::copy_n(elements.data(), byte_count(), staging.mapped());
  memory_->buffer.flush();
  in_turn(device, [&](vulkan::Commands& commands) {
    commands.copy(staging.handle(), 0, memory_->range.buffer, memory_->range.offset, byte_count());
  });
  memory_->buffer.invalidate();
}

Tensor DeviceTensor::download() const {
  const engine::DeviceCall call(*memory_->runtime);
  vulkan::Device& device = memory_->runtime->device();
  const vulkan::Buffer staging(device, byte_count(), vulkan::Memory::readback);
  memory_->buffer.flush();
  in_turn(device, [&](vulkan::Commands& commands) {
    commands.copy(memory_->range.buffer, memory_->range.offset, staging.handle(), 0, byte_count());
  });
  staging.invalidate();
  Tensor elements = Tensor::uninitialized(dtype(), shape());
  std::copy_n(staging.mapped(), byte_count(), elements.data());
  return elements;
}

}  // namespace pumice

#pragma once

#include <cstddef>

#include "vulkan/device.h"

namespace pumice::vulkan {

enum class Memory : uint8_t {
  device,    ///< The fastest for kernels; not mapped.
  shared,    ///< Written by the host and read by kernels.
  staging,   ///< Written by the host and read by copies.
  readback,  ///< Read by the host, and so cached by it.
};

/// Whether the host can write memory that is as fast for kernels as any, as through a discrete GPU's BAR.
bool has_mappable_local_memory(const Adapter& adapter);

/// A buffer with an allocation of its own. Copies share it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device& device, uint64_t size, Memory memory);

  VkBuffer handle() const { return objects_ ? objects_->buffer.get() : VK_NULL_HANDLE; }
  uint64_t size() const { return size_; }
  std::byte* mapped() const { return mapped_; }
  /// Makes what the host wrote through `mapped` visible to later submissions.
  void flush() const;
  /// Makes what the device wrote visible through `mapped`.
  void invalidate() const;

 private:
  struct Objects {
    Owned<VkDeviceMemory> memory;
    Owned<VkBuffer> buffer;
  };
  VkMappedMemoryRange whole_range() const;

  Device* device_ = nullptr;
  std::shared_ptr<Objects> objects_;
  uint64_t size_ = 0;
  std::byte* mapped_ = nullptr;
  bool coherent_ = true;
};

}  // namespace pumice::vulkan

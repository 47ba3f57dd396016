#include "vulkan/buffer.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/order.h"

namespace pumice::vulkan {
namespace {

constexpr VkFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkFlags coherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkFlags cached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

/// Higher is better, and negative is unfit.
int score(VkFlags flags, Memory memory) {
  const auto has = [&](VkFlags wanted) { return (flags & wanted) == wanted ? 1 : 0; };
  if ((flags & ~(local | visible | coherent | cached)) != 0) return -1;
  switch (memory) {
    case Memory::device:
      return 2 * has(local) + (1 - has(visible));
    case Memory::shared:
      return has(visible | coherent) != 0 ? has(local) : -1;
    case Memory::staging:
      return has(visible | coherent) != 0 ? 2 * (1 - has(local)) + has(cached) : -1;
    case Memory::readback:
      return has(visible) != 0 ? 2 * has(cached) + has(coherent) : -1;
  }
  return -1;
}

/// The memory types that could hold the buffer, best first.
std::vector<uint32_t> rank_types(const VkPhysicalDeviceMemoryProperties& types, const VkMemoryRequirements& needs,
                                 Memory memory) {
  const auto points = [&](uint32_t type) { return score(types.memoryTypes[type].propertyFlags, memory); };
  std::vector<uint32_t> ranked;
  for (uint32_t i = 0; i < types.memoryTypeCount; ++i) {
    if ((needs.memoryTypeBits >> i & 1U) != 0 && points(i) >= 0) ranked.push_back(i);
  }
  if (ranked.empty()) fail(ErrorKind::device, "the device offers no fitting type of memory for a buffer");
  std::erase_if(ranked,
                [&](uint32_t type) { return types.memoryHeaps[types.memoryTypes[type].heapIndex].size < needs.size; });
  sort_by(ranked, [&](uint32_t type) { return -points(type); });
  return ranked;
}

/// Returns the type too. An integrated GPU's local heap may be a small reservation of the firmware's, and a discrete
/// GPU's mappable one a small window, so there the next type is tried. Kernels' own memory never leaves a discrete GPU,
/// which would be silently slow.
std::pair<Owned<VkDeviceMemory>, uint32_t> allocate(Device& device, const VkMemoryRequirements& needs, Memory memory) {
  const DeviceApi& api = device.api();
  const Adapter& adapter = device.adapter();
  const bool stays_local = memory == Memory::device && adapter.info.kind == DeviceKind::discrete;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const uint32_t type : rank_types(adapter.memory, needs, memory)) {
    if (stays_local && (adapter.memory.memoryTypes[type].propertyFlags & local) == 0) break;
    const VkMemoryAllocateInfo allocation{
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = needs.size, .memoryTypeIndex = type};
    VkDeviceMemory handle = VK_NULL_HANDLE;
    result = api.vkAllocateMemory(device.handle(), &allocation, nullptr, &handle);
    if (result == VK_SUCCESS) return {Owned<VkDeviceMemory>(device.handle(), handle, api.vkFreeMemory), type};
    if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY) break;
  }
  device.check(result, fmt::format("allocate {} bytes", needs.size).c_str());
  fail(ErrorKind::device, "cannot allocate {} bytes", needs.size);
}

}  // namespace

bool has_mappable_local_memory(const Adapter& adapter) {
  return std::ranges::any_of(std::span(adapter.memory.memoryTypes, adapter.memory.memoryTypeCount),
                             [](const VkMemoryType& type) { return score(type.propertyFlags, Memory::shared) > 0; });
}

Buffer::Buffer(Device& device, uint64_t size, Memory memory)
    : device_(&device), objects_(std::make_shared<Objects>()), size_(size) {
  const DeviceApi& api = device.api();
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = (std::max<uint64_t>(size, 1) + 15) / 16 * 16,
                                .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  objects_->buffer = device.create(api.vkCreateBuffer, api.vkDestroyBuffer, info, "create a buffer");
  VkMemoryRequirements needs;
  api.vkGetBufferMemoryRequirements(device.handle(), handle(), &needs);
  auto [allocation, type] = allocate(device, needs, memory);
  objects_->memory = std::move(allocation);
  device.check(api.vkBindBufferMemory(device.handle(), handle(), objects_->memory.get(), 0), "bind memory");
  if (memory == Memory::device) return;
  void* address = nullptr;
  device.check(api.vkMapMemory(device.handle(), objects_->memory.get(), 0, VK_WHOLE_SIZE, 0, &address), "map memory");
  mapped_ = static_cast<std::byte*>(address);
  coherent_ = (device.adapter().memory.memoryTypes[type].propertyFlags & coherent) != 0;
}

VkMappedMemoryRange Buffer::whole_range() const {
  return {.sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, .memory = objects_->memory.get(), .size = VK_WHOLE_SIZE};
}

void Buffer::flush() const {
  if (coherent_) return;
  const VkMappedMemoryRange range = whole_range();
  device_->check(device_->api().vkFlushMappedMemoryRanges(device_->handle(), 1, &range), "write inputs");
}

void Buffer::invalidate() const {
  if (coherent_) return;
  const VkMappedMemoryRange range = whole_range();
  device_->check(device_->api().vkInvalidateMappedMemoryRanges(device_->handle(), 1, &range), "read results");
}

}  // namespace pumice::vulkan

#include "vulkan/commands.h"

#include <algorithm>

#include "base/error.h"

namespace pumice::vulkan {
namespace {

/// Waking from a blocking wait costs about 25 us more than polling, which matters only for work this short.
constexpr double longest_poll_ms = 5;

struct Scope {
  VkPipelineStageFlags stage;
  VkAccessFlags reads, writes;
};

Scope scope_of(Stage stage) {
  if (stage == Stage::host) return {VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT, 0};
  if (stage == Stage::all) {
    return {VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT,
            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_HOST_READ_BIT, VK_ACCESS_MEMORY_WRITE_BIT};
  }
  if (stage == Stage::copies) {
    return {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT, VK_ACCESS_TRANSFER_WRITE_BIT};
  }
  return {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT, VK_ACCESS_SHADER_WRITE_BIT};
}

uint64_t nanoseconds(const std::optional<std::chrono::milliseconds>& timeout) {
  constexpr int64_t longest = INT64_MAX / 1'000'000;
  return timeout ? std::clamp<int64_t>(timeout->count(), 0, longest) * 1'000'000 : UINT64_MAX;
}

}  // namespace

void Patience::throw_if_cancelled() const {
  if (cancelled && cancelled()) fail(ErrorKind::cancelled, "cancelled by the host");
}

Commands::Commands(Device& device) : device_(device) {
  const DeviceApi& api = device.api();
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                     .queueFamilyIndex = device.adapter().queue_family};
  pool_ = device.create(api.vkCreateCommandPool, api.vkDestroyCommandPool, pool, "create a command pool");
  fence_ = device.create(api.vkCreateFence, api.vkDestroyFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                         "create a fence");
  const VkCommandBufferAllocateInfo allocation{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_.get(), .commandBufferCount = 1};
  device.check(api.vkAllocateCommandBuffers(device.handle(), &allocation, &handle_), "allocate a command buffer");
}

Commands::~Commands() {
  if (in_flight_) device_.api().vkWaitForFences(device_.handle(), 1, &fence_.get(), VK_TRUE, UINT64_MAX);
}

void Commands::begin() {
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  device_.check(device_.api().vkBeginCommandBuffer(handle_, &info), "record commands");
}

void Commands::barrier(Stage from, Stage to) {
  const Scope before = scope_of(from);
  const Scope after = scope_of(to);
  const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = before.writes,
                               .dstAccessMask = after.reads | after.writes};
  device_.api().vkCmdPipelineBarrier(handle_, before.stage, after.stage, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

void Commands::copy(VkBuffer from, uint64_t from_offset, VkBuffer to, uint64_t to_offset, uint64_t size) {
  const VkBufferCopy region{from_offset, to_offset, size};
  if (size > 0) device_.api().vkCmdCopyBuffer(handle_, from, to, 1, &region);
}

void Commands::fill(const Buffer& buffer, uint32_t word) {
  device_.api().vkCmdFillBuffer(handle_, buffer.handle(), 0, VK_WHOLE_SIZE, word);
}

void Commands::end() { device_.check(device_.api().vkEndCommandBuffer(handle_), "record commands"); }

void Commands::submit() {
  device_.check(device_.api().vkResetFences(device_.handle(), 1, &fence_.get()), "reset a fence");
  device_.submit(handle_, fence_.get());
  in_flight_ = true;
}

bool Commands::is_done() const {
  return !in_flight_ || device_.api().vkGetFenceStatus(device_.handle(), fence_.get()) != VK_NOT_READY;
}

void Commands::wait(const Patience& patience) {
  if (!in_flight_) return;
  const DeviceApi& api = device_.api();
  const Stopwatch waited;
  VkResult result = VK_NOT_READY;
  if (last_wait_ms_ < longest_poll_ms && device_.adapter().capabilities.family.polls_fences) {
    while (result == VK_NOT_READY && waited.milliseconds() < longest_poll_ms) {
      result = api.vkGetFenceStatus(device_.handle(), fence_.get());
    }
  }
  if (result == VK_NOT_READY) {
    result = api.vkWaitForFences(device_.handle(), 1, &fence_.get(), VK_TRUE, nanoseconds(patience.timeout));
  }
  last_wait_ms_ = waited.milliseconds();
  if (result == VK_TIMEOUT) {
    fail(ErrorKind::timeout, "the device did not finish in {:.0f} ms; raise the timeout if it is merely slow",
         last_wait_ms_);
  }
  device_.check(result, "finish the work");
  in_flight_ = false;
}

}  // namespace pumice::vulkan

// A command buffer with its fence: recorded once, and submitted any number of times.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "vulkan/buffer.h"

namespace pumice::vulkan {

/// How long the host waits for the device, and whether it has lost interest.
struct Patience {
  std::optional<std::chrono::milliseconds> timeout;
  std::function<bool()> cancelled;

  void throw_if_cancelled() const;
};

enum class Stage : uint8_t { copies, kernels, host, all };

class Commands {
 public:
  explicit Commands(Device& device);
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;
  /// Waits for work in flight, so destroy it before the buffers and pipelines that it uses.
  ~Commands();

  VkCommandBuffer handle() const { return handle_; }
  /// Forgets what was recorded. Nothing may be in flight.
  void begin();
  /// All that `from` wrote is visible to `to`, and `to` starts after `from` ends.
  void barrier(Stage from, Stage to);
  void copy(VkBuffer from, uint64_t from_offset, VkBuffer to, uint64_t to_offset, uint64_t size);
  void fill(const Buffer& buffer, uint32_t word);
  void end();

  void submit();
  /// Whether `wait` would return or throw at once.
  bool is_done() const;
  /// Returns at once if nothing is in flight. After `ErrorKind::timeout` the work still is.
  void wait(const Patience& patience);

 private:
  Device& device_;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
  bool in_flight_ = false;
  double last_wait_ms_ = 0;
};

}  // namespace pumice::vulkan

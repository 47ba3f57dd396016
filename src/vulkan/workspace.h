// The buffers behind a program's arenas. All plans of the program share them, and they only grow.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "vulkan/commands.h"

namespace pumice::vulkan {

class Workspace {
 public:
  /// With `always_stage`, inputs and outputs all pass through copies, as large ones do on a discrete GPU.
  Workspace(Device& device, bool always_stage);

  /// Takes filled buffers as the first of the weights or the state, before the rest is filled.
  void borrow(plan::Arena arena, const std::vector<Buffer>& buffers);
  /// Allocates the weights or the state, and streams `uploads` in through a small staging buffer. Their contents are
  /// computed on all cores, and `on_done` is called from those threads after each.
  void fill(plan::Arena arena, std::span<const uint64_t> sizes, std::span<const plan::Upload> uploads,
            const Patience& patience, const std::function<void()>& on_done);

  /// Whether the per-run arenas are large enough for `plan`.
  bool fits(const plan::Plan& plan) const;
  /// Makes them so. Commands that were recorded before are void. With `exact` nothing spare is kept.
  void grow(const plan::Plan& plan, bool exact, const Patience& patience);
  /// The bytes of host memory that `plan` needs beside its arenas.
  uint64_t staging_bytes(const plan::Plan& plan) const;

  /// The bytes of each of an arena's buffers, for checks.
  std::vector<Tensor> download(plan::Arena arena, const Patience& patience) const;

  const std::vector<Buffer>& buffers(plan::Arena arena) const { return buffers_.at(static_cast<size_t>(arena)); }
  const Buffer& buffer(const plan::Region& region) const { return buffers(region.arena).at(region.buffer); }
  /// Where the host writes an input or reads an output: `buffer(region)` itself, or else its staging buffer.
  const Buffer& host_buffer(const plan::Region& region) const;
  /// Whether inputs or outputs of this size are better copied from and to host memory than used there.
  bool is_far(plan::Arena arena, uint64_t size) const;

 private:
  bool is_staged(plan::Arena arena, uint64_t size) const;
  void clear(plan::Arena arena, const Patience& patience);

  Device& device_;
  bool always_stage_;
  std::array<size_t, plan::arena_count> borrowed_counts_{};
  std::array<std::vector<Buffer>, plan::arena_count> buffers_, staging_;
};

}  // namespace pumice::vulkan

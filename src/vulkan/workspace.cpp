#include "vulkan/workspace.h"

#include <algorithm>

#include "base/error.h"
#include "vulkan/upload.h"

namespace pumice::vulkan {
namespace {

using plan::Arena;

constexpr std::array per_run_arenas{Arena::inputs, Arena::outputs, Arena::scratch, Arena::counters};
/// Up to here, kernels write outputs across the bus faster than a barrier and a copy would take them.
constexpr uint64_t largest_direct_output = uint64_t{64} << 10U;
/// Up to here, the host writes inputs across the bus faster than it would stage them for a copy.
constexpr uint64_t largest_direct_input = uint64_t{12} << 20U;

size_t slot(Arena arena) { return static_cast<size_t>(arena); }

Memory direct_memory(Arena arena) {
  if (arena == Arena::inputs) return Memory::shared;
  return arena == Arena::outputs ? Memory::readback : Memory::device;
}

}  // namespace

Workspace::Workspace(Device& device, bool always_stage) : device_(device), always_stage_(always_stage) {}

bool Workspace::is_far(Arena arena, uint64_t size) const {
  if (arena != Arena::inputs && arena != Arena::outputs) return false;
  if (always_stage_) return true;
  const DeviceKind kind = device_.adapter().info.kind;
  const bool is_unified = kind == DeviceKind::integrated || kind == DeviceKind::software;
  return !is_unified && (arena == Arena::inputs || size > largest_direct_output);
}

bool Workspace::is_staged(Arena arena, uint64_t size) const {
  const bool is_written_across = arena == Arena::inputs && size <= largest_direct_input && !always_stage_ &&
                                 has_mappable_local_memory(device_.adapter());
  return is_far(arena, size) && !is_written_across;
}

void Workspace::clear(Arena arena, const Patience& patience) {
  const auto own = std::span(buffers(arena)).subspan(borrowed_counts_.at(slot(arena)));
  if (own.empty()) return;
  Commands commands(device_);
  commands.begin();
  // A failed run of another method may still be writing the state.
  if (arena == Arena::state) commands.barrier(Stage::all, Stage::all);
  for (const Buffer& buffer : own) commands.fill(buffer, 0);
  commands.end();
  commands.submit();
  commands.wait(patience);
}

void Workspace::borrow(Arena arena, const std::vector<Buffer>& buffers) {
  buffers_.at(slot(arena)) = buffers;
  borrowed_counts_.at(slot(arena)) = buffers.size();
}

void Workspace::fill(Arena arena, std::span<const uint64_t> sizes, std::span<const plan::Upload> uploads,
                     const Patience& patience, const std::function<void()>& on_done) {
  std::vector<Buffer>& held = buffers_.at(slot(arena));
  while (held.size() < sizes.size()) held.emplace_back(device_, sizes[held.size()], Memory::device);
  clear(arena, patience);
  upload(device_, held, uploads, patience, on_done);
}

bool Workspace::fits(const plan::Plan& plan) const {
  return std::all_of(per_run_arenas.begin(), per_run_arenas.end(), [&](Arena arena) {
    const std::vector<uint64_t>& sizes = plan.buffers.at(slot(arena));
    return sizes.size() <= buffers(arena).size() &&
           std::equal(sizes.begin(), sizes.end(), buffers(arena).begin(),
                      [](uint64_t size, const Buffer& buffer) { return size <= buffer.size(); });
  });
}

void Workspace::grow(const plan::Plan& plan, bool exact, const Patience& patience) {
  auto sizes = plan.buffers;
  const auto release = [&] {
    for (const Arena arena : per_run_arenas) {
      buffers_.at(slot(arena)).clear();
      staging_.at(slot(arena)).clear();
    }
  };
  for (const Arena arena : per_run_arenas) {
    std::vector<uint64_t>& wanted = sizes.at(slot(arena));
    const size_t kept = exact ? 0 : buffers(arena).size();
    wanted.resize(std::max(wanted.size(), kept));
    for (size_t i = 0; i < kept; ++i) {
      // Sizes that creep upwards should not reallocate on every run.
      const uint64_t held = buffers(arena)[i].size();
      const uint64_t ample = std::min(held + held / 2, device_.adapter().capabilities.max_buffer_bytes);
      wanted[i] = wanted[i] <= held ? held : std::max(wanted[i], ample);
    }
  }
  release();
  try {
    for (const Arena arena : per_run_arenas) {
      for (const uint64_t size : sizes.at(slot(arena))) {
        const bool staged = is_staged(arena, size);
        const Memory kind = arena == Arena::inputs ? Memory::staging : Memory::readback;
        buffers_.at(slot(arena)).emplace_back(device_, size, staged ? Memory::device : direct_memory(arena));
        staging_.at(slot(arena)).push_back(staged ? Buffer(device_, size, kind) : Buffer());
      }
    }
    clear(Arena::counters, patience);
  } catch (...) {
    release();
    throw;
  }
}

uint64_t Workspace::staging_bytes(const plan::Plan& plan) const {
  uint64_t total = 0;
  for (const Arena arena : per_run_arenas) {
    for (const uint64_t size : plan.buffers.at(slot(arena))) total += is_staged(arena, size) ? size : 0;
  }
  return total;
}

const Buffer& Workspace::host_buffer(const plan::Region& region) const {
  const Buffer& staging = staging_.at(slot(region.arena)).at(region.buffer);
  return staging.mapped() != nullptr ? staging : buffer(region);
}

std::vector<Tensor> Workspace::download(Arena arena, const Patience& patience) const {
  std::vector<Tensor> contents;
  for (const Buffer& buffer : buffers(arena)) {
    const Buffer host(device_, buffer.size(), Memory::readback);
    Commands commands(device_);
    commands.begin();
    commands.copy(buffer.handle(), 0, host.handle(), 0, buffer.size());
    commands.barrier(Stage::copies, Stage::host);
    commands.end();
    commands.submit();
    commands.wait(patience);
    host.invalidate();
    contents.push_back(Tensor::uninitialized(DType::u8, {static_cast<int64_t>(buffer.size())}));
    std::copy_n(host.mapped(), buffer.size(), contents.back().data());
  }
  return contents;
}

}  // namespace pumice::vulkan

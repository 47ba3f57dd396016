#include "plan/memory.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/order.h"

namespace pumice::plan {
namespace {

void require_fit(uint64_t bytes, uint64_t max_buffer_bytes) {
  if (bytes > max_buffer_bytes) {
    fail(ErrorKind::device, "a tensor takes {} bytes, and the device allocates at most {} at once", bytes,
         max_buffer_bytes);
  }
}

}  // namespace

uint64_t padded_size(uint64_t bytes) { return (std::max<uint64_t>(bytes, 1) + alignment - 1) / alignment * alignment; }

Region append_block(Arena arena, uint64_t bytes, uint64_t max_buffer_bytes, std::vector<uint64_t>& buffers) {
  const uint64_t size = padded_size(bytes);
  require_fit(size, max_buffer_bytes);
  if (buffers.empty() || buffers.back() + size > max_buffer_bytes) buffers.push_back(0);
  buffers.back() += size;
  return {arena, static_cast<uint32_t>(buffers.size() - 1), buffers.back() - size, size};
}

std::vector<Region> overlay_blocks(Arena arena, const std::vector<Block>& blocks, uint64_t max_buffer_bytes,
                                   std::vector<uint64_t>& buffers) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  sort_by(order, [&](size_t block) { return -static_cast<double>(blocks[block].bytes); });
  int waves = 0;
  for (const Block& block : blocks) waves = std::max(waves, block.last + 1);
  std::vector<std::vector<size_t>> alive(waves);
  std::vector<Region> regions(blocks.size());
  std::vector<size_t> seen_by(blocks.size(), blocks.size());
  for (const size_t index : order) {
    const Block& block = blocks[index];
    Region& region = regions[index] = {arena, 0, 0, padded_size(block.bytes)};
    require_fit(region.size, max_buffer_bytes);
    std::vector<Region> taken;
    for (int wave = block.first; wave <= block.last; ++wave) {
      for (const size_t other : alive[wave]) {
        if (std::exchange(seen_by[other], index) != index) taken.push_back(regions[other]);
      }
      alive[wave].push_back(index);
    }
    std::sort(taken.begin(), taken.end(), [](const Region& a, const Region& b) {
      return std::pair(a.buffer, a.offset) < std::pair(b.buffer, b.offset);
    });
    for (const Region& other : taken) {
      if (other.buffer != region.buffer || other.offset >= region.offset + region.size) continue;
      region.offset = std::max(region.offset, other.offset + other.size);
      if (region.offset + region.size > max_buffer_bytes) region = {arena, region.buffer + 1, 0, region.size};
    }
    buffers.resize(std::max<size_t>(buffers.size(), region.buffer + 1));
    buffers[region.buffer] = std::max(buffers[region.buffer], region.offset + region.size);
  }
  return regions;
}

Region append_state(Residents& residents, uint64_t bytes, size_t shared_states, uint64_t max_buffer_bytes,
                    std::function<Tensor()> contents) {
  if (shared_states > 0 && residents.states.size() == shared_states) residents.state_buffers.push_back(0);
  residents.states.push_back(
      {append_block(Arena::state, bytes, max_buffer_bytes, residents.state_buffers), std::move(contents)});
  return residents.states.back().region;
}

}  // namespace pumice::plan

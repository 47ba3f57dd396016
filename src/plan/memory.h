// Packs blocks of memory into the buffers of an arena.
#pragma once

#include <vector>

#include "plan/plan.h"

namespace pumice::plan {

struct Block {
  uint64_t bytes = 0;
  /// The waves during which it is in use. Blocks share memory only if a barrier already lies between them.
  int first = 0;
  int last = 0;
};

/// The least that a tensor of `bytes` occupies. Vector loads may read all of it.
uint64_t padded_size(uint64_t bytes);

/// Lays blocks out one after another, and appends the sizes of the buffers that it opens.
Region append_block(Arena arena, uint64_t bytes, uint64_t max_buffer_bytes, std::vector<uint64_t>& buffers);
/// Lets blocks share memory, the largest first and each at the lowest offset that is free.
std::vector<Region> overlay_blocks(Arena arena, const std::vector<Block>& blocks, uint64_t max_buffer_bytes,
                                   std::vector<uint64_t>& buffers);
/// Adds a state to `residents`. The first `shared_states` get buffers of their own.
Region append_state(Residents& residents, uint64_t bytes, size_t shared_states, uint64_t max_buffer_bytes,
                    std::function<Tensor()> contents);

}  // namespace pumice::plan

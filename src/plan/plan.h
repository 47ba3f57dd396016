// What the planner hands to a device: plain data, with no Vulkan in it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pumice/tensor.h"
#include "shader/texel_view.h"

namespace pumice::plan {

/// Every tensor and every binding starts at a multiple of this, the most that Vulkan may ask for.
constexpr uint64_t alignment = 256;

enum class Arena : uint8_t {
  weights,   ///< Filled once, and shared by all plans of a program.
  state,     ///< Likewise shared; filled at load and at each reset.
  inputs,    ///< Filled from the host before each run.
  outputs,   ///< Read by the host after each run. Kernels write it and never read it.
  scratch,   ///< Activations. Nothing in it outlives a run, so plans may share it.
  counters,  ///< Zero before the first run; kernels leave it zero.
};
constexpr size_t arena_count = 6;

/// Bytes in one of an arena's buffers.
struct Region {
  Arena arena;
  uint32_t buffer = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// The bytes that a dispatch touches: within `region`, the first `run` of every `period`; all if `period` is 0.
struct Footprint {
  Region region;
  uint64_t run = 0;
  uint64_t period = 0;
};

/// A compute shader with the entry point "main" and the storage buffers 0, 1, ... of set 0. Its texel views follow.
struct Module {
  std::vector<uint32_t> words;
  uint64_t hash = 0;  ///< Of the words: equal modules share a pipeline.
  uint32_t binding_count = 0;
  uint32_t push_constant_count = 0;  ///< 32-bit words; at most 32.
  uint32_t threads = 0;
  uint32_t shared_bytes = 0;
  uint32_t subgroup_size = 0;  ///< If non-zero, the pipeline must demand this size and full subgroups.
  std::vector<shader::TexelView> texel_views;
  bool knows_fragments = false;  ///< It is right only if `Capabilities::fragments` is.
};

/// Fills in the hash.
std::shared_ptr<const Module> seal(Module module);

struct Dispatch {
  std::shared_ptr<const Module> module;
  std::vector<Region> bindings;
  std::vector<uint32_t> push_constants;
  std::array<uint32_t, 3> groups;
  /// Whether all earlier dispatches must finish, with their writes visible, before this one starts.
  bool barrier_before = false;
  /// It runs this often, with barriers between. The push constant at `repeat_word`, if any, counts up as it does.
  uint32_t repeats = 1;
  std::optional<size_t> repeat_word;

  std::vector<Footprint> reads, writes;
  std::string kernel;   ///< The family, as in "matmul".
  std::string problem;  ///< What decides its speed (sizes, layouts, types): the key under which tuning is kept.
  std::string variant;  ///< The tier and tile in use.
  std::string origin;   ///< The PyTorch modules that it came from.
  double flops = 0;
  double bytes = 0;
};

/// A dense, row-major tensor that the host writes or reads. It is empty if `region.size` is 0.
struct Transfer {
  Region region;
  DType dtype;
  std::vector<int64_t> shape;
  /// For a float32 input: whether all that is done with it starts by rounding it to halves.
  bool is_rounded = false;
  bool is_state = false;  ///< An input that the run also writes.
};

/// Bytes to put in place at load. They are computed on demand, so that no second copy of the weights is held.
struct Upload {
  Region region;
  std::function<Tensor()> contents;  ///< Thread-safe. It may be shorter than the region.
};

/// The memory that all plans of a program share.
struct Residents {
  std::vector<uint64_t> weight_buffers, state_buffers;  ///< Their sizes.
  std::vector<Upload> weights, states;
};

/// One run, for one set of sizes.
struct Plan {
  /// For each arena, the sizes of its buffers. Those of weights and state repeat `Residents`.
  std::array<std::vector<uint64_t>, arena_count> buffers;
  /// The graph's inputs, then its states if the caller binds those.
  std::vector<Transfer> inputs;
  /// The graph's outputs, then one bool for each of its checks.
  std::vector<Transfer> outputs;
  std::vector<Dispatch> dispatches;
};

}  // namespace pumice::plan

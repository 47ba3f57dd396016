#include "engine/loading/plan_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "base/hash.h"
#include "base/order.h"

namespace pumice::engine {
namespace {

using plan::Arena;

uint64_t bytes_in(const plan::Plan& plan, std::initializer_list<Arena> arenas) {
  uint64_t total = 0;
  for (const Arena arena : arenas) {
    const std::vector<uint64_t>& sizes = plan.buffers.at(static_cast<size_t>(arena));
    total = std::accumulate(sizes.begin(), sizes.end(), total);
  }
  return total;
}

uint64_t hash_of(uint64_t hash, const plan::Dispatch& dispatch) {
  hash = hash_mix(hash_mix(hash, dispatch.module->hash), static_cast<uint64_t>(dispatch.barrier_before));
  if (dispatch.repeats > 1) hash = hash_mix(hash, dispatch.repeats);
  for (const uint32_t count : dispatch.groups) hash = hash_mix(hash, count);
  for (const uint32_t word : dispatch.push_constants) hash = hash_mix(hash, word);
  for (const plan::Region& region : dispatch.bindings) {
    for (const uint64_t part :
         {static_cast<uint64_t>(region.arena), uint64_t{region.buffer}, region.offset, region.size}) {
      hash = hash_mix(hash, part);
    }
  }
  return hash;
}

}  // namespace

DispatchInfo describe_dispatch(const plan::Dispatch& dispatch) {
  const auto [x, y, z] = dispatch.groups;
  return {dispatch.kernel,         dispatch.problem,    dispatch.variant, dispatch.origin,
          dispatch.barrier_before, uint64_t{x} * y * z, dispatch.flops,   dispatch.bytes};
}

Summary summarize(const plan::Plan& plan) {
  Summary summary{.segments = 1,
                  .weight_bytes = bytes_in(plan, {Arena::weights}),
                  .state_bytes = bytes_in(plan, {Arena::state}),
                  .activation_bytes = bytes_in(plan, {Arena::inputs, Arena::outputs, Arena::scratch, Arena::counters})};
  std::unordered_set<uint64_t> modules;
  for (const plan::Dispatch& dispatch : plan.dispatches) {
    summary.dispatches.push_back(describe_dispatch(dispatch));
    summary.plan_hash = hash_of(summary.plan_hash, dispatch);
    modules.insert(dispatch.module->hash);
  }
  summary.pipelines = modules.size();
  return summary;
}

uint64_t total_bytes(const Summary& summary) {
  return summary.weight_bytes + summary.state_bytes + summary.activation_bytes;
}

std::string describe_bytes(uint64_t bytes) {
  constexpr uint64_t mebibyte = uint64_t{1} << 20U;
  return bytes < mebibyte / 8 ? fmt::format("{} bytes", bytes)
                              : fmt::format("{:.1f} MiB", static_cast<double>(bytes) / mebibyte);
}

std::string describe_memory(const plan::Plan& plan) {
  constexpr size_t most_listed = 3;
  const Summary summary = summarize(plan);
  std::string text = fmt::format("weights {}, state {}, activations {}", describe_bytes(summary.weight_bytes),
                                 describe_bytes(summary.state_bytes), describe_bytes(summary.activation_bytes));
  std::vector<std::pair<uint64_t, std::string>> tensors;
  for (size_t i = 0; i < plan.inputs.size(); ++i)
    tensors.emplace_back(plan.inputs[i].region.size, fmt::format("input {}", i));
  for (const plan::Dispatch& dispatch : plan.dispatches) {
    for (const plan::Footprint& write : dispatch.writes) {
      tensors.emplace_back(write.region.size, dispatch.origin.empty() ? dispatch.kernel : dispatch.origin);
    }
  }
  sort_by(tensors, [](const auto& tensor) { return -static_cast<double>(tensor.first); });
  for (size_t i = 0; i < std::min(most_listed, tensors.size()); ++i) {
    text += fmt::format("{}{} ({})", i == 0 ? "; the largest tensors come from " : ", ", tensors[i].second,
                        describe_bytes(tensors[i].first));
  }
  return text;
}

}  // namespace pumice::engine

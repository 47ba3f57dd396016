#include "plan/schedule/bindings.h"

#include <algorithm>
#include <bit>

namespace pumice::plan {
namespace {

/// Tensors that share a binding.
struct Window {
  Region region;
  std::vector<size_t> members;
};

/// Joins the two windows that together take the least room.
bool join_closest(std::vector<Window>& windows, const Capabilities& capabilities) {
  std::optional<std::pair<size_t, size_t>> best;
  Region joined{Arena::scratch, 0, 0, capabilities.max_binding_bytes + 1};
  for (size_t i = 0; i < windows.size(); ++i) {
    for (size_t j = i + 1; j < windows.size(); ++j) {
      const Region& a = windows[i].region;
      const Region& b = windows[j].region;
      const uint64_t begin = std::min(a.offset, b.offset);
      const uint64_t size = std::max(a.offset + a.size, b.offset + b.size) - begin;
      if (a.arena != b.arena || a.buffer != b.buffer || size >= joined.size) continue;
      joined = {a.arena, a.buffer, begin, size};
      best = {i, j};
    }
  }
  if (!best) return false;
  Window& first = windows[best->first];
  first.region = joined;
  first.members.insert(first.members.end(), windows[best->second].members.begin(), windows[best->second].members.end());
  windows.erase(windows.begin() + static_cast<ptrdiff_t>(best->second));
  return true;
}

}  // namespace

using kernels::Binding;

Binding own_binding(uint32_t first, const Region& region, const Capabilities& capabilities) {
  if (region.size <= capabilities.max_binding_bytes) return {first};
  const uint64_t span = std::bit_floor(capabilities.max_binding_bytes);
  return {first, static_cast<uint32_t>((region.size + span - 1) / span), span};
}

std::optional<Bindings> assign_bindings(const std::vector<Region>& tensors, const std::vector<Region>& needed,
                                        const Capabilities& capabilities) {
  std::vector<Window> windows;
  uint32_t count = 0;
  for (size_t i = 0; i < needed.size(); ++i) {
    windows.push_back({needed[i], {i}});
    count += own_binding(0, needed[i], capabilities).count;
  }
  for (; count > capabilities.max_storage_buffers; --count) {
    if (!join_closest(windows, capabilities)) return std::nullopt;
  }
  Bindings result{std::vector<Binding>(needed.size())};
  for (const auto& [region, members] : windows) {
    const Binding binding = own_binding(static_cast<uint32_t>(result.regions.size()), region, capabilities);
    for (const size_t member : members) {
      result.of_tensors[member] = binding;
      if (members.size() > 1 || needed[member].size != tensors[member].size) {
        result.of_tensors[member].offset = {member};
      }
    }
    const uint64_t span = binding.count == 1 ? region.size : binding.span_bytes;
    for (uint64_t at = 0; at < region.size; at += span) {
      result.regions.push_back({region.arena, region.buffer, region.offset + at, std::min(span, region.size - at)});
    }
  }
  return result;
}

}  // namespace pumice::plan

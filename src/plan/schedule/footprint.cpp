#include "plan/schedule/footprint.h"

#include <algorithm>

namespace pumice::plan {

/// A tensor is dense, or else a slab of a dense concat: one run that repeats.
Footprint footprint(const kernels::Storage& storage, const Shape& shape, Region region, const SymbolValues& symbols) {
  std::vector<std::pair<uint64_t, uint64_t>> dimensions;
  const uint64_t bytes = size_of(storage.dtype);
  for (size_t d = 0; d < shape.size(); ++d) {
    const auto size = static_cast<uint64_t>(shape[d].evaluate(symbols));
    if (size == 0) return {{region.arena, region.buffer, region.offset, 0}};
    if (size > 1) dimensions.emplace_back(storage.strides[d].evaluate(symbols) * bytes, size);
  }
  std::sort(dimensions.begin(), dimensions.end());
  region.offset += storage.offset.evaluate(symbols) * bytes;
  region.size = bytes;
  Footprint result;
  for (const auto& [stride, size] : dimensions) {
    if (result.period == 0 && stride != region.size) result = {{}, region.size, stride};
    region.size += stride * (size - 1);
  }
  result.region = region;
  return result;
}

void append_within(std::vector<Footprint>& list, const Footprint& whole, const Region& window) {
  uint64_t begin = std::max(whole.region.offset, window.offset);
  const uint64_t end = std::min(whole.region.offset + whole.region.size, window.offset + window.size);
  const auto append = [&](uint64_t until, uint64_t run, uint64_t period) {
    if (begin < until) list.push_back({{window.arena, window.buffer, begin, until - begin}, run, period});
  };
  if (const uint64_t phase = whole.period == 0 ? 0 : (begin - whole.region.offset) % whole.period; phase != 0) {
    append(std::min(end, begin - phase + whole.run), 0, 0);
    begin += whole.period - phase;
  }
  append(end, whole.run, whole.period);
}

}  // namespace pumice::plan

#include "plan/schedule/slices.h"

#include <algorithm>

#include "expr/bounds.h"
#include "plan/schedule/bindings.h"

namespace pumice::plan {
namespace {

/// For one run of workgroups and, if given, one thread of each.
Bounds bounds_for(const Trace& trace, const SymbolValues& symbols, Range groups, std::optional<int64_t> thread) {
  Bounds bounds(symbols, &trace.meanings);
  bounds.narrow_local(trace.group, groups);
  if (!thread) return bounds;
  // The thread's number is a sum of variables, each times the extents of those before.
  for (const Term& term : trace.thread.terms()) {
    const int64_t digit = *thread / term.coefficient % (term.atom->range.high + 1);
    bounds.narrow_local(term.atom->id, {digit, digit});
  }
  return bounds;
}

class Slicer {
 public:
  Slicer(const Trace& trace, const std::vector<kernels::MemoryId>& ids, const std::vector<Region>& tensors,
         int64_t most_groups, const kernels::Problem& problem)
      : trace_(trace), ids_(ids), tensors_(tensors), most_groups_(most_groups), problem_(problem) {}

  /// Halves the run until it can be bound. A single workgroup is kept even if it cannot.
  void cut(int64_t first, int64_t count, std::vector<Slice>& slices) const {
    Slice slice{first, count, needed_by({first, first + count - 1}, false)};
    // Where a workgroup wraps from the end of one image to the start of the next, intervals cover both images whole.
    if (count == 1 && !fits(slice.needed)) slice.needed = needed_by({first, first}, true);
    if (count == 1 || (count <= most_groups_ && fits(slice.needed))) return slices.push_back(std::move(slice));
    cut(first, count / 2, slices);
    if (fits(slices.back().needed)) cut(first + count / 2, count - count / 2, slices);
  }

 private:
  bool fits(const std::vector<Region>& needed) const {
    return assign_bindings(tensors_, needed, problem_.capabilities).has_value();
  }

  std::vector<Region> needed_by(Range groups, bool thread_by_thread) const {
    std::map<int, Range> reached;
    for (int64_t thread = 0; thread <= (thread_by_thread ? trace_.thread.range().high : 0); ++thread) {
      Bounds bounds =
          bounds_for(trace_, problem_.symbols, groups, thread_by_thread ? std::optional(thread) : std::nullopt);
      for (const auto& [storage, address] : trace_.accesses) {
        const Range elements = bounds.of(address);
        const auto bytes = static_cast<int64_t>(size_of(storage->dtype));
        const Range touched{elements.low * bytes, elements.high * bytes};
        Range& all = reached.emplace(storage->allocation, touched).first->second;
        all = {std::min(all.low, touched.low), std::max(all.high, touched.high)};
      }
    }
    std::vector<Region> needed = tensors_;
    for (size_t i = 0; i < needed.size(); ++i) {
      const auto found = reached.find(ids_[i].index);
      if (ids_[i].kind != kernels::MemoryId::Kind::allocation || found == reached.end()) continue;
      const auto block = [&](int64_t byte) {
        return std::clamp<int64_t>(byte, 0, static_cast<int64_t>(tensors_[i].size) - 1) / alignment * alignment;
      };
      const uint64_t begin = block(found->second.low);
      const uint64_t size = block(found->second.high) + alignment - begin;
      if (size <= problem_.capabilities.max_binding_bytes)
        needed[i] = {needed[i].arena, needed[i].buffer, needed[i].offset + begin, size};
    }
    return needed;
  }

  const Trace& trace_;
  const std::vector<kernels::MemoryId>& ids_;
  const std::vector<Region>& tensors_;
  int64_t most_groups_;
  const kernels::Problem& problem_;
};

}  // namespace

std::vector<Slice> slice_to_fit(const Trace& trace, const std::vector<kernels::MemoryId>& ids,
                                const std::vector<Region>& tensors, int64_t groups, int64_t most_groups,
                                const kernels::Problem& problem) {
  std::vector<Slice> slices;
  Slicer(trace, ids, tensors, most_groups, problem).cut(0, groups, slices);
  return slices;
}

}  // namespace pumice::plan

#include "plan/slices.h"

#include <algorithm>

#include "base/integer.h"
#include "plan/bindings.h"

namespace pumice::plan {
namespace {

/// Interval arithmetic on a trace, for one run of workgroups.
class Bounds {
 public:
  Bounds(const Trace& trace, const SymbolValues& symbols, Range groups)
      : trace_(trace), symbols_(symbols), locals_{{trace.group, groups}} {}

  /// Narrows the bounds to one thread. `thread` is a sum of variables, each times the extents of those before.
  void fix_thread(int64_t number) {
    for (const Term& term : trace_.thread.terms()) {
      const int64_t digit = number / term.coefficient % (term.atom->range.high + 1);
      locals_[term.atom->id] = {digit, digit};
    }
  }

  Range of(const Expr& e) {
    Range sum{e.offset(), e.offset()};
    for (const Term& term : e.terms()) {
      const Range part = product(of(*term.atom), {term.coefficient, term.coefficient});
      sum = {sum.low + part.low, sum.high + part.high};
    }
    return sum;
  }

 private:
  /// Wider than any address, and narrow enough to add up.
  static constexpr int64_t far = int64_t{1} << 48;

  static Range product(Range a, Range b) {
    const auto times = [](int64_t x, int64_t y) {
      return static_cast<int64_t>(std::clamp<double>(static_cast<double>(x) * static_cast<double>(y), -far, far));
    };
    const auto [low, high] =
        std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
    return {low, high};
  }

  Range of_position(const Atom& atom) {
    const Range whole{0, std::max<int64_t>(of(atom.operands[0]).high - 1, 0)};
    if (atom.kind != AtomKind::local) return whole;
    auto known = locals_.find(atom.id);
    if (known == locals_.end()) {
      const auto meaning = trace_.meanings.find(atom.id);
      if (meaning == trace_.meanings.end()) return whole;
      known = locals_.emplace(atom.id, of(meaning->second)).first;
    }
    if (known->second.low < 0) return whole;
    return {std::min(known->second.low, whole.high), std::min(known->second.high, whole.high)};
  }

  Range of(const Atom& atom) {
    if (atom.kind == AtomKind::symbol) return {symbols_.at(atom.id), symbols_.at(atom.id)};
    if (atom.kind == AtomKind::local || atom.kind == AtomKind::axis) return of_position(atom);
    Range a = of(atom.operands[0]);
    const Range b = of(atom.operands[1]);
    if (atom.kind == AtomKind::min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
    if (atom.kind == AtomKind::max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
    if (atom.kind == AtomKind::product) {
      for (size_t i = 1; i < atom.operands.size(); ++i) a = product(a, of(atom.operands[i]));
      return a;
    }
    if (b.low != b.high || b.low <= 0) return {-far, far};
    const Range quotient{floor_divide(a.low, b.low), floor_divide(a.high, b.low)};
    if (atom.kind == AtomKind::floor_div) return quotient;
    return quotient.low == quotient.high ? Range{floor_modulo(a.low, b.low), floor_modulo(a.high, b.low)}
                                         : Range{0, b.low - 1};
  }

  const Trace& trace_;
  const SymbolValues& symbols_;
  std::map<int, Range> locals_;
};

class Slicer {
 public:
  Slicer(const Trace& trace, const std::vector<int>& ids, const std::vector<Region>& tensors, int64_t most_groups,
         const kernels::Problem& problem)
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
      Bounds bounds(trace_, problem_.symbols, groups);
      if (thread_by_thread) bounds.fix_thread(thread);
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
      const auto found = reached.find(ids_[i]);
      if (found == reached.end()) continue;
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
  const std::vector<int>& ids_;
  const std::vector<Region>& tensors_;
  int64_t most_groups_;
  const kernels::Problem& problem_;
};

}  // namespace

std::vector<Slice> slice_to_fit(const Trace& trace, const std::vector<int>& ids, const std::vector<Region>& tensors,
                                int64_t groups, int64_t most_groups, const kernels::Problem& problem) {
  std::vector<Slice> slices;
  Slicer(trace, ids, tensors, most_groups, problem).cut(0, groups, slices);
  return slices;
}

}  // namespace pumice::plan

#include "plan/verify/hazards.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace pumice::plan {
namespace {

uint64_t end_of(const Region& region) { return region.offset + region.size; }
bool in_one_buffer(const Region& a, const Region& b) { return a.arena == b.arena && a.buffer == b.buffer; }
bool is_solid(const Footprint& footprint) { return footprint.period == 0 || footprint.run >= footprint.period; }
bool is_empty(const Footprint& footprint) {
  return footprint.region.size == 0 || (!is_solid(footprint) && footprint.run == 0);
}

bool ranges_meet(const Region& a, const Region& b) {
  return in_one_buffer(a, b) && std::max(a.offset, b.offset) < std::min(end_of(a), end_of(b));
}

/// The first byte of the footprint at or after `byte`, which is within its region; it may be past the region's end.
uint64_t next_touched(const Footprint& footprint, uint64_t byte) {
  if (is_solid(footprint)) return byte;
  const uint64_t phase = (byte - footprint.region.offset) % footprint.period;
  return phase < footprint.run ? byte : byte - phase + footprint.period;
}

/// The first byte at or after `byte`, which is within its region, that the footprint leaves out.
uint64_t next_untouched(const Footprint& footprint, uint64_t byte) {
  if (is_solid(footprint)) return end_of(footprint.region);
  const uint64_t phase = (byte - footprint.region.offset) % footprint.period;
  return phase < footprint.run ? std::min(byte - phase + footprint.run, end_of(footprint.region)) : byte;
}

/// After how many bytes a pattern that repeats after `period` does so together with `footprint`; at most `limit`.
uint64_t joint_period(uint64_t period, const Footprint& footprint, uint64_t limit) {
  if (is_solid(footprint)) return std::min(period, limit);
  const uint64_t factor = footprint.period / std::gcd(period, footprint.period);
  return factor > limit / period ? limit : period * factor;
}

/// Coverage of [low, high), where no footprint starts or ends. One joint period stands for all of it.
bool is_covered_between(const Footprint& footprint, std::span<const Footprint> others, uint64_t low, uint64_t high) {
  std::vector<Footprint> active;
  uint64_t period = joint_period(1, footprint, high - low);
  for (const Footprint& other : others) {
    if (other.region.offset > low || end_of(other.region) < high) continue;
    if (is_solid(other)) return true;
    active.push_back(other);
    period = joint_period(period, other, high - low);
  }
  for (uint64_t byte = next_touched(footprint, low); byte < low + period;) {
    uint64_t reach = byte;
    for (const Footprint& other : active) reach = std::max(reach, next_untouched(other, byte));
    if (reach == byte) return false;
    byte = next_touched(footprint, reach);
  }
  return true;
}

std::string describe(const Region& region) {
  constexpr std::array<const char*, arena_count> names{"weights", "state", "inputs", "outputs", "scratch", "counters"};
  return fmt::format("bytes {} to {} of {} buffer {}", region.offset, end_of(region),
                     names.at(static_cast<size_t>(region.arena)), region.buffer);
}

bool contains(const Region& outer, const Region& inner) {
  return in_one_buffer(outer, inner) && outer.offset <= inner.offset && end_of(inner) <= end_of(outer);
}

class HazardFinder {
 public:
  explicit HazardFinder(const Plan& plan) : plan_(plan) {}

  std::vector<std::string> find() {
    size_t wave_start = 0;
    for (size_t index = 0; index < plan_.dispatches.size(); ++index) {
      if (plan_.dispatches[index].barrier_before) wave_start = index;
      check_bounds(index);
      check_arenas(index);
      for (size_t earlier = wave_start; earlier < index; ++earlier) check_race(earlier, index);
    }
    for (const Transfer& input : plan_.inputs) check_transfer(input.region);
    for (size_t position = 0; position < plan_.outputs.size(); ++position) {
      const Region& region = plan_.outputs[position].region;
      check_transfer(region);
      if (region.arena == Arena::outputs && !is_covered({region}, written_)) {
        faults_.push_back(fmt::format("output {}, {}, is not fully written", position, describe(region)));
      }
    }
    return std::move(faults_);
  }

 private:
  std::string name_of(size_t index) const {
    return fmt::format("dispatch {} ({})", index, plan_.dispatches[index].kernel);
  }

  void report(size_t index, const char* action, const Region& region, const std::string& fault) {
    faults_.push_back(fmt::format("{} {} {}, {}", name_of(index), action, describe(region), fault));
  }

  bool is_in_its_buffer(const Region& region) const {
    const std::vector<uint64_t>& sizes = plan_.buffers.at(static_cast<size_t>(region.arena));
    return region.buffer < sizes.size() && end_of(region) <= sizes[region.buffer];
  }

  void check_transfer(const Region& region) {
    if (region.size == 0 || is_in_its_buffer(region)) return;
    faults_.push_back(fmt::format("the host transfers {}, outside that buffer", describe(region)));
  }

  void check_bounds(size_t index) {
    const Dispatch& dispatch = plan_.dispatches[index];
    std::vector<Footprint> bound;  // A large tensor spans several bindings.
    for (const Region& binding : dispatch.bindings) {
      bound.push_back({binding});
      if (binding.size == 0) report(index, "binds", binding, "which is nothing");
      if (binding.offset % alignment != 0) report(index, "binds", binding, "off the alignment");
      if (!is_in_its_buffer(binding)) report(index, "binds", binding, "outside that buffer");
    }
    for (const std::vector<Footprint>* footprints : {&dispatch.reads, &dispatch.writes}) {
      for (const Footprint& footprint : *footprints) {
        if (!is_covered(footprint, bound)) report(index, "touches", footprint.region, "outside its bindings");
      }
    }
  }

  void check_arenas(size_t index) {
    // A dispatch may read back what it has itself written, as the last workgroup of a split sum does.
    for (const Footprint& write : plan_.dispatches[index].writes) {
      const Arena arena = write.region.arena;
      const auto is_this_state = [&](const Transfer& input) {
        return input.is_state && contains(input.region, write.region);
      };
      if (arena == Arena::weights || (arena == Arena::inputs && std::ranges::none_of(plan_.inputs, is_this_state)))
        report(index, "writes", write.region, "which is read-only");
      written_.push_back(write);
    }
    for (const Footprint& read : plan_.dispatches[index].reads) {
      if (read.region.arena == Arena::outputs) report(index, "reads", read.region, "which is write-only");
      if (read.region.arena == Arena::scratch && !is_covered(read, written_)) {
        report(index, "reads", read.region, "not all of which has been written");
      }
    }
  }

  void check_race(size_t earlier, size_t later) {
    const auto check = [&](const std::vector<Footprint>& firsts, const char* first_action,
                           const std::vector<Footprint>& seconds, const char* second_action) {
      for (const Footprint& second : seconds) {
        if (std::ranges::none_of(firsts, [&](const Footprint& first) { return share_a_byte(first, second); })) continue;
        report(later, second_action, second.region,
               fmt::format("which {} {} with no barrier between", name_of(earlier), first_action));
      }
    };
    const Dispatch& first = plan_.dispatches[earlier];
    const Dispatch& second = plan_.dispatches[later];
    check(first.writes, "writes", second.reads, "reads");
    check(first.writes, "writes", second.writes, "writes");
    check(first.reads, "reads", second.writes, "writes");
  }

  const Plan& plan_;
  std::vector<Footprint> written_;
  std::vector<std::string> faults_;
};

}  // namespace

std::vector<std::string> find_hazards(const Plan& plan) { return HazardFinder(plan).find(); }

bool share_a_byte(const Footprint& a, const Footprint& b) {
  if (is_empty(a) || is_empty(b) || !ranges_meet(a.region, b.region)) return false;
  const uint64_t low = std::max(a.region.offset, b.region.offset);
  const uint64_t length = std::min(end_of(a.region), end_of(b.region)) - low;
  const uint64_t high = low + joint_period(joint_period(1, a, length), b, length);
  for (uint64_t byte = next_touched(a, low); byte < high;) {
    const uint64_t in_b = next_touched(b, byte);
    if (in_b == byte) return true;
    byte = next_touched(a, in_b);
  }
  return false;
}

bool is_covered(const Footprint& footprint, std::span<const Footprint> others) {
  if (is_empty(footprint)) return true;
  const Region& region = footprint.region;
  std::vector<Footprint> nearby;
  std::vector<uint64_t> edges{region.offset, end_of(region)};
  // The latest write is the likeliest to hold all of a read.
  for (auto other = others.rbegin(); other != others.rend(); ++other) {
    if (is_empty(*other) || !ranges_meet(region, other->region)) continue;
    if (is_solid(*other) && contains(other->region, region)) return true;
    nearby.push_back(*other);
    edges.push_back(std::max(region.offset, other->region.offset));
    edges.push_back(std::min(end_of(region), end_of(other->region)));
  }
  std::ranges::sort(edges);
  for (size_t i = 1; i < edges.size(); ++i) {
    if (edges[i - 1] < edges[i] && !is_covered_between(footprint, nearby, edges[i - 1], edges[i])) return false;
  }
  return true;
}

}  // namespace pumice::plan

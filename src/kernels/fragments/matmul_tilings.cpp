// Which tilings of a product on known fragments are offered, and in what order.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "base/integer.h"
#include "kernels/fragments/matmul.h"
#include "kernels/fragments/sums.h"
#include "kernels/matmul/split_k.h"

namespace pumice::kernels {
namespace {

struct Extent {
  int rows, columns;
};

/// The matrices of sums that one subgroup holds.
constexpr std::array<Extent, 16> subgroup_tiles{{{1, 1}, {1, 2}, {2, 1}, {1, 3}, {1, 4}, {4, 1}, {2, 2}, {2, 3}, {3, 2}, {2, 4}, {4, 2}, {3, 4}, {4, 3}, {6, 2}, {4, 4}, {8, 2}}};
/// How the subgroups of one slice lie side by side.
constexpr std::array<Extent, 11> subgroup_grids{{{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 3}, {1, 4}, {4, 1}, {2, 4}, {4, 2}, {1, 6}, {1, 8}}};

/// The 16-byte vectors that each thread loads in a step.
int left_loads(const FragmentTiling& tiling) {
  return 2 * static_cast<int>(divide_up(tiling.row_matrices * tiling.depth_matrices / 2, tiling.shares_left ? tiling.column_workers : 1));
}
int right_loads(const FragmentTiling& tiling) {
  return 2 * static_cast<int>(divide_up(tiling.column_matrices * tiling.depth_matrices / 2, tiling.shares_right ? tiling.row_workers : 1));
}

int64_t steps_of(const MatmulTraits& traits, const FragmentTiling& tiling) {
  return std::max<int64_t>(1, divide_up(divide_up(traits.depth, tiling.depth()), tiling.split_k));
}

int64_t blocks_of(const MatmulTraits& traits, const FragmentTiling& tiling) { return traits.blocks({tiling.rows(), tiling.columns()}); }

double estimate_registers(const MatmulTraits& traits, const FragmentTiling& tiling) {
  const int copies = steps_of(traits, tiling) > 1 ? 2 : 1;
  const int left = 4 * left_loads(tiling) * (tiling.shares_left ? 1 : copies);
  const int right = 4 * right_loads(tiling) * (tiling.shares_right ? 1 : copies);
  return 28 + 8 * tiling.row_matrices * tiling.column_matrices + left + right + (tiling.shares_right ? 4 * tiling.column_matrices : 0) + (tiling.shares_left ? 8 : 0) + (traits.left_is_padded ? 1.5 : 0.5) * left_loads(tiling);
}

/// Sizes the shared memory, and tells whether the tiling then fits the device.
bool fit_to_device(const Problem& problem, const MatmulTraits& traits, FragmentTiling& tiling) {
  const GpuFamily::Unit& unit = traits.family.unit;
  const double registers = estimate_registers(traits, tiling);
  if (registers > std::min(traits.family.registers, unit.registers / tiling.threads())) return false;
  const int most = static_cast<int>(problem.capabilities.max_shared_bytes) / 16;
  const int extra = 1 + (fuses_norm(problem, tiling) ? tiling.norm_parts() * tiling.rows() : 0);
  const int factors = tiling.left_vectors() + tiling.right_vectors();
  // No more than leaves room for the workgroups that would share a unit.
  const int64_t wanted = divide_up(blocks_of(traits, tiling) * tiling.split_k, traits.units);
  const auto sharers = static_cast<int>(std::clamp<int64_t>(wanted, 1, static_cast<int>(unit.registers / registers) / tiling.threads()));
  const int room = std::min(most, (unit.shared_bytes / sharers - unit.reserved_shared_bytes) / 16);
  tiling.buffers = steps_of(traits, tiling) > 1 && 2 * factors < room ? 2 : 1;
  const int sums = tiling.k_slices == 1 ? 0 : tiling.k_slices * tiling.rows() * tiling.columns() / 4;
  tiling.shared_vectors = std::max({tiling.buffers * factors + 1, std::min(sums + extra, room), Slices::least_vectors(tiling.k_slices, tiling.threads()) + extra});
  return tiling.shared_vectors <= most;
}

/// Without their depths and splits.
std::vector<FragmentTiling> block_shapes(const Problem& problem, const MatmulTraits& traits) {
  const Capabilities& capabilities = problem.capabilities;
  const int size = capabilities.matrix.value().m;
  const auto subgroup_size = static_cast<int>(capabilities.subgroup_size);
  std::vector<FragmentTiling> shapes;
  for (const auto& [down, across] : subgroup_tiles) {
    // A software driver spends longer compiling a large block than running it.
    if (traits.family.compiles_slowly && down * across > 4) continue;
    // Split-K and pairs take four neighbouring sums from each thread.
    if (FragmentAxis(capabilities, sum_columns, across, 4).run() < 4) continue;
    for (const auto& [row_workers, column_workers] : subgroup_grids) {
      for (const int k_slices : {1, 2, 3, 4, 6, 8, 12, 16}) {
        const int workers = row_workers * column_workers * k_slices;
        if (workers < 4 || workers > 16 || std::cmp_greater(workers * subgroup_size, capabilities.max_threads)) continue;
        for (const int sharing : {0, 1, 2, 3}) {
          const FragmentTiling tiling{size, subgroup_size, down, across, 2, row_workers, column_workers, k_slices, sharing % 2 == 1, sharing >= 2};
          const bool has_sharers = (!tiling.shares_left || column_workers > 1) && (!tiling.shares_right || row_workers > 1);
          const bool is_mostly_empty = (tiling.rows() > size && tiling.rows() >= 2 * traits.rows) || (tiling.columns() > 32 && tiling.columns() >= 2 * traits.columns);
          if (has_sharers && !is_mostly_empty) shapes.push_back(tiling);
        }
      }
    }
  }
  return shapes;
}

}  // namespace

std::string FragmentTiling::name() const {
  return fmt::format("fragments {}x{}x{} by {}x{}x{}{}{} split {}", rows(), columns(), depth(), row_workers, column_workers, k_slices, shares_left ? " left" : "", shares_right ? " right" : "", split_k);
}

bool can_use_fragments(const Problem& problem) { return usable_matrices(problem) && problem.capabilities.fragments && !getenv("NOFRAG"); } //HACK

bool fuses_norm(const Problem& problem, const FragmentTiling& tiling) {
  return problem.group.norm && problem.group.norm->reads_halves && tiling.split_k == 1;
}

double estimate(const MatmulTraits& traits, const FragmentTiling& tiling) {
  const auto steps = static_cast<double>(steps_of(traits, tiling));
  const double threads = tiling.threads();
  const double area = 1.0 * tiling.rows() * tiling.columns();
  const double unique = (tiling.rows() + tiling.columns()) * tiling.depth() / 8.0;
  const double loads = left_loads(tiling) + right_loads(tiling);
  const double reads = ((tiling.shares_left ? tiling.row_matrices : 0) + (tiling.shares_right ? tiling.column_matrices : 0)) * tiling.depth_matrices;
  const double multiplies = tiling.row_matrices * tiling.column_matrices * tiling.depth_matrices;
  const double padded = traits.left_is_padded ? left_loads(tiling) : 0;
  const double is_split = tiling.split_k > 1 ? 1 : 0;
  const double busy = steps * (threads * (multiplies * 0.09 + loads * 0.12 + reads * 0.06 + padded * 0.1) + unique * 0.25) + area * (tiling.k_slices + is_split) * 0.1;
  const double waiting = steps * (450 + multiplies * 16 + loads * 15 + padded * 25 + (reads > 0 ? 100 : 0)) + area / threads * 30 + (tiling.k_slices > 1 ? 200 : 0) + is_split * (2730 + tiling.split_k * area * 0.2);
  const GpuFamily::Unit& unit = traits.family.unit;
  const double resident = std::max(1.0, std::floor(std::min({unit.registers / (estimate_registers(traits, tiling) * threads), unit.shared_bytes / (16.0 * tiling.shared_vectors + unit.reserved_shared_bytes), unit.threads / threads})));
  const auto round_of = [&](double workgroups) { return std::hypot(waiting, workgroups * busy); };
  const double share = static_cast<double>(blocks_of(traits, tiling) * tiling.split_k) / static_cast<double>(traits.units);
  const double full_rounds = std::floor((std::ceil(share) - 1) / resident);
  return full_rounds * round_of(resident) + round_of(std::ceil(share - full_rounds * resident));
}

std::vector<FragmentTiling> fragment_tilings(const Problem& problem) {
  if (!can_use_fragments(problem) || !runs_along_depth(problem, 0, true) || !runs_along_depth(problem, 1, false)) return {};
  if (problem.capabilities.byte_matrix && describe_operand(problem, 0).holds_bytes && describe_operand(problem, 1).holds_bytes) return {};
  const MatmulTraits traits(problem, problem.family());
  std::vector<std::pair<double, FragmentTiling>> scored;
  for (FragmentTiling tiling : block_shapes(problem, traits)) {
    for (const int depth_matrices : {2, 4, 6, 8}) {
      tiling.depth_matrices = depth_matrices;
      if (depth_matrices > 2 && traits.family.compiles_slowly) break;
      const int64_t steps = divide_up(traits.depth, tiling.depth());
      // The last slice, or the last run of each, would have nothing to do.
      if (tiling.depth() > 2 * tiling.matrix_size && tiling.depth() - traits.depth >= 2 * tiling.matrix_size * std::min(tiling.k_slices, depth_matrices / 2) + (tiling.k_slices > 1 ? 32 : 0)) break;
      for (const int split_k : {1, 2, 3, 4, 6, 8, 9, 12, 16, 32}) {
        tiling.split_k = split_k;
        if (split_k > 1 && (!can_split_k(problem.capabilities) || blocks_of(traits, tiling) * split_k > 3 * traits.units || problem.group.norm)) break;
        if (split_k > 1 && divide_up(steps, split_k) * (split_k - 1) >= steps) continue;
        if (fit_to_device(problem, traits, tiling)) scored.emplace_back(estimate(traits, tiling), tiling);
      }
    }
  }
  size_t count = getenv("COUNT") ? atoi(getenv("COUNT")) : 12; //HACK
  std::ranges::stable_sort(scored, {}, [](const auto& item) { return item.first; });
  if (getenv("NOISE")) { scored.resize(std::min<size_t>(scored.size(), 1500)); for (size_t i = 4; i < scored.size(); ++i) scored[i].first *= 1 + atof(getenv("NOISE")) * (hash_mix(std::hash<std::string>()(scored[i].second.name()), traits.depth * traits.columns) >> 20 & 1023) / 1023; std::ranges::stable_sort(scored, {}, [](const auto& item) { return item.first; }); } //HACK
  // Near duplicates teach a tuner little, so each block size appears a few times at most.
  std::vector<FragmentTiling> best;
  for (const auto& [cycles, tiling] : scored) {
    const auto near_duplicates = std::ranges::count_if(best, [&, rows = tiling.rows(), columns = tiling.columns()](const FragmentTiling& other) { return other.rows() == rows && other.columns() == columns; });
    if (near_duplicates < count / 4) best.push_back(tiling);
    if (best.size() == count) break;
  }
  return best;
}

}  // namespace pumice::kernels

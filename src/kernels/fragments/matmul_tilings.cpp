// Which tilings of a product on known fragments are offered, and in what order.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "base/integer.h"
#include "base/order.h"
#include "kernels/fragments/matmul.h"
#include "kernels/fragments/sums.h"
#include "kernels/matmul/split_k.h"

namespace pumice::kernels {
namespace {

constexpr size_t most_offered = 16;

struct Extent {
  int rows, columns;
};

/// The matrices of sums that one subgroup holds.
constexpr std::array<Extent, 14> subgroup_tiles{
    {{1, 1}, {1, 2}, {2, 1}, {1, 3}, {1, 4}, {2, 2}, {2, 3}, {3, 2}, {2, 4}, {4, 2}, {3, 4}, {4, 3}, {6, 2}, {4, 4}}};

/// How the subgroups of one slice lie side by side. Sharing both factors never won on an H200.
struct Grid {
  int rows, columns;
  bool shares_left = false, shares_right = false;
};
constexpr std::array<Grid, 13> subgroup_grids{{{1, 1},
                                               {1, 2},
                                               {2, 1},
                                               {2, 2},
                                               {1, 3},
                                               {4, 1},
                                               {1, 2, true},
                                               {1, 3, true},
                                               {1, 4, true},
                                               {1, 6, true},
                                               {1, 8, true},
                                               {2, 4, true},
                                               {4, 1, false, true}}};

/// The 16-byte vectors that each thread loads in a step.
int left_loads(const FragmentTiling& tiling) {
  return 2 * static_cast<int>(divide_up(tiling.row_matrices * tiling.depth_matrices / 2,
                                        tiling.shares_left ? tiling.column_workers : 1));
}
int right_loads(const FragmentTiling& tiling) {
  return 2 * static_cast<int>(divide_up(tiling.column_matrices * tiling.depth_matrices / 2,
                                        tiling.shares_right ? tiling.row_workers : 1));
}

int64_t steps_of(const MatmulTraits& traits, const FragmentTiling& tiling) {
  return std::max<int64_t>(1, divide_up(divide_up(traits.depth, tiling.depth()), tiling.split_k));
}

int64_t blocks_of(const MatmulTraits& traits, const FragmentTiling& tiling) {
  return traits.blocks({tiling.rows(), tiling.columns()});
}

/// The sums, the factors of one multiply, and the loads in flight, which are held twice where a loop passes them on.
double estimate_registers(const MatmulTraits& traits, const FragmentTiling& tiling) {
  const int copies = steps_of(traits, tiling) > 1 ? 2 : 1;
  const int left = left_loads(tiling) * (tiling.shares_left ? 1 : copies);
  const int right = right_loads(tiling) * (tiling.shares_right ? 1 : copies);
  const int sums = tiling.row_matrices * tiling.column_matrices;
  return 24 + 8 * sums + 8 * std::sqrt(sums) + 3.5 * (left + right) +
         (traits.left_is_padded ? 1.5 : 0.5) * left_loads(tiling);
}

/// Sizes the shared memory, and tells whether the tiling then fits the device.
bool fit_to_device(const Capabilities& capabilities, const MatmulTraits& traits, FragmentTiling& tiling) {
  const GpuFamily::Unit& unit = traits.family.unit;
  const double registers = estimate_registers(traits, tiling);
  if (registers > most_registers(traits.family, tiling.threads())) return false;
  const int most = static_cast<int>(capabilities.max_shared_bytes) / 16;
  const int extra = 1 + (tiling.fuses_norm ? tiling.norm_parts() * tiling.rows() : 0);
  const int factors = tiling.left_vectors() + tiling.right_vectors();
  // No more than leaves room for the workgroups that would share a unit.
  const int64_t wanted = divide_up(blocks_of(traits, tiling) * tiling.split_k, traits.units);
  const auto sharers =
      static_cast<int>(std::clamp<int64_t>(wanted, 1, static_cast<int>(unit.registers / registers) / tiling.threads()));
  const int room = std::min(most, (unit.shared_bytes / sharers - unit.reserved_shared_bytes) / 16);
  tiling.buffers = steps_of(traits, tiling) > 1 && 2 * factors < room ? 2 : 1;
  const int sums = tiling.k_slices == 1 ? 0 : tiling.k_slices * tiling.rows() * tiling.columns() / 4;
  tiling.shared_vectors = std::max({tiling.buffers * factors + 1, std::min(sums + extra, room),
                                    Slices::least_vectors(tiling.k_slices, tiling.threads()) + extra});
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
    for (const auto& [row_workers, column_workers, shares_left, shares_right] : subgroup_grids) {
      for (const int k_slices : {1, 2, 3, 4, 6, 8, 12, 16}) {
        const FragmentTiling tiling{
            size,         subgroup_size,     down, across, 2, row_workers, column_workers, k_slices, shares_left,
            shares_right, traits.offers_norm};
        const int workers = tiling.threads() / subgroup_size;
        const bool is_mostly_empty = (tiling.rows() > size && tiling.rows() >= 2 * traits.rows) ||
                                     (tiling.columns() > 32 && tiling.columns() >= 2 * traits.columns);
        if (workers >= 4 && workers <= 16 && std::cmp_less_equal(tiling.threads(), capabilities.max_threads) &&
            !is_mostly_empty)
          shapes.push_back(tiling);
      }
    }
  }
  return shapes;
}

}  // namespace

std::string FragmentTiling::name() const {
  return fmt::format("fragments {}x{}x{} by {}x{}x{}{}{} split {}{}{}", rows(), columns(), depth(), row_workers,
                     column_workers, k_slices, shares_left ? " left" : "", shares_right ? " right" : "", split_k,
                     runs_ahead ? " ahead" : "", fuses_norm ? " norm" : "");
}

bool can_use_fragments(const Problem& problem) { return usable_matrices(problem) && problem.capabilities.fragments; }

double estimate(const MatmulTraits& traits, const FragmentTiling& tiling) {
  const FragmentCosts& costs = *traits.family.fragment_costs;
  const FragmentCosts::Work& work = costs.work;
  const FragmentCosts::Chain& chain = costs.chain;
  const GpuFamily::Unit& unit = traits.family.unit;
  const auto steps = static_cast<double>(steps_of(traits, tiling));
  const double workers = tiling.row_workers * tiling.column_workers * tiling.k_slices;
  // Each subgroup's, in a step.
  const double sums = tiling.row_matrices * tiling.column_matrices;
  const double multiplies = sums * tiling.depth_matrices;
  const double loads = left_loads(tiling) + right_loads(tiling);
  const double reads =
      ((tiling.shares_left ? tiling.row_matrices : 0) + (tiling.shares_right ? tiling.column_matrices : 0)) *
      tiling.depth_matrices;
  const double padded = traits.left_is_padded ? left_loads(tiling) : 0;
  const double decoded =
      left_loads(tiling) * (traits.left_work + (tiling.fuses_norm ? 2 : 0)) + right_loads(tiling) * traits.right_work;
  const double barriers = reads > 0 ? 3 - tiling.buffers : 0;
  const double fetches = 1.0 * (tiling.rows() + tiling.columns()) * tiling.depth() / 8 / tiling.subgroup_size;
  const bool is_narrow = tiling.depth_matrices * tiling.k_slices == 2;
  const double finished = sums / tiling.k_slices;
  const double finishing = finished * (4 + traits.epilogue_work);
  const double sliced = tiling.k_slices > 1 ? sums : 0;
  const double passes = std::ceil(sliced * workers * 2 * tiling.subgroup_size / tiling.shared_vectors);
  const double parts = tiling.split_k > 1 ? finished : 0;
  const double registers = estimate_registers(traits, tiling);
  const double crowding = std::max(0.0, registers / most_registers(traits.family, tiling.threads()) - 0.8);

  // A unit has four sets of matrix cores.
  const double on_cores = std::ceil(workers / 4) * multiplies * costs.multiply;
  const double busy = steps * std::hypot(on_cores, fetches * (work.fetch + (is_narrow ? work.narrow : 0)) +
                                                       workers * (loads * work.load + reads * work.read +
                                                                  padded * work.pad + decoded * work.decode)) +
                      workers * (work.start + finishing * work.finish + sliced * work.slice + parts * work.part);
  const double waiting = chain.start +
                         steps * ((tiling.runs_ahead ? chain.step_ahead : chain.step) + barriers * chain.barrier +
                                  multiplies * (chain.multiply + crowding * chain.crowding) + loads * chain.load +
                                  reads * chain.read + padded * chain.pad + decoded * chain.decode) +
                         finishing * chain.finish + passes * chain.pass + sliced * chain.slice +
                         (parts > 0 ? chain.join : 0) + tiling.split_k * parts * chain.part;
  const double code = std::min(steps, 6.0) * (multiplies + 2 * (loads + padded + decoded)) * costs.loop_code +
                      finishing * costs.epilogue_code;
  const double by_memory = unit.shared_bytes / (16.0 * tiling.shared_vectors + unit.reserved_shared_bytes);
  const double resident = std::max(1.0, std::floor(std::min({unit.registers / (registers * tiling.threads()), by_memory,
                                                             1.0 * unit.threads / tiling.threads()})));
  const double share =
      static_cast<double>(blocks_of(traits, tiling) * tiling.split_k) / static_cast<double>(traits.units);
  return code + cycles_in_rounds({waiting, busy, resident, share}, costs.overlap, costs.even);
}

std::vector<FragmentTiling> possible_fragment_tilings(const Problem& problem) {
  if (!can_use_fragments(problem) || !runs_along_depth(problem, 0, true) || !runs_along_depth(problem, 1, false))
    return {};
  if (problem.capabilities.byte_matrix && describe_operand(problem, 0).holds_bytes &&
      describe_operand(problem, 1).holds_bytes)
    return {};
  const MatmulTraits traits(problem, problem.family());
  const bool is_plain = !traits.offers_norm && describe_operand(problem, 0).plain_halves &&
                        describe_operand(problem, 1).plain_halves && problem.operand(0).shape.back().is_constant();
  std::vector<FragmentTiling> tilings;
  for (FragmentTiling tiling : block_shapes(problem, traits)) {
    for (const int depth_matrices : {2, 4, 6, 8}) {
      tiling.depth_matrices = depth_matrices;
      if (depth_matrices > 2 && traits.family.compiles_slowly) break;
      const int64_t steps = divide_up(traits.depth, tiling.depth());
      // The last slice, or the last run of each, would have nothing to do.
      if (tiling.depth() > 2 * tiling.matrix_size &&
          tiling.depth() - traits.depth >=
              2 * tiling.matrix_size * std::min(tiling.k_slices, depth_matrices / 2) + (tiling.k_slices > 1 ? 32 : 0))
        break;
      for (const int split_k : {1, 2, 3, 4, 6, 8, 9, 12, 16, 32}) {
        tiling.split_k = split_k;
        if (split_k > 1 && (!can_split_k(problem.capabilities) ||
                            blocks_of(traits, tiling) * split_k > 3 * traits.units || traits.offers_norm))
          break;
        if (split_k > 1 && divide_up(steps, split_k) * (split_k - 1) >= steps) continue;
        if (!fit_to_device(problem.capabilities, traits, tiling)) continue;
        tiling.runs_ahead = false;
        tilings.push_back(tiling);
        // Work on what was loaded would wait for it at once.
        tiling.runs_ahead = is_plain && traits.depth % (tiling.depth() * split_k) == 0 && steps >= 4 * split_k;
        if (tiling.runs_ahead) tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

std::vector<FragmentTiling> fragment_tilings(const Problem& problem) {
  const MatmulTraits traits(problem, problem.family());
  std::vector<std::pair<double, FragmentTiling>> scored;
  for (const FragmentTiling& tiling : possible_fragment_tilings(problem))
    scored.emplace_back(estimate(traits, tiling), tiling);
  sort_by(scored, [](const auto& entry) { return entry.first; });
  // Near duplicates teach a tuner little, so each block size appears a few times at most.
  std::vector<FragmentTiling> best;
  for (const auto& entry : scored) {
    const FragmentTiling& tiling = entry.second;
    const auto is_near = [&](const FragmentTiling& other) {
      return other.rows() == tiling.rows() && other.columns() == tiling.columns();
    };
    if (problem.offers_all || std::ranges::count_if(best, is_near) < 3) best.push_back(tiling);
    if (best.size() == most_offered && !problem.offers_all) break;
  }
  return best;
}

}  // namespace pumice::kernels

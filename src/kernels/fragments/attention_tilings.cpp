// Which tilings of attention on known fragments are offered, and in what order.
#include <algorithm>
#include <cmath>

#include "base/integer.h"
#include "base/order.h"
#include "kernels/fragments/attention.h"
#include "kernels/fragments/matmul.h"
#include "kernels/fragments/sums.h"

namespace pumice::kernels {
namespace {

using Tiling = FragmentAttentionTiling;

int64_t key_count_of(const Problem& problem) {
  const Shape& keys = problem.operand(op::Attention::keys).shape;
  return problem.now(keys[keys.size() - 2]);
}

double estimate_registers(const Problem& problem, const Tiling& tiling) {
  const bool loops = key_count_of(problem) > tiling.keys();
  const double factors = 4.0 * tiling.key_matrices * (tiling.head_matrices + tiling.value_matrices);
  const double in_flight = tiling.query_workers == 1 ? factors * (loops ? 2 : 0.8) : factors / tiling.query_workers + 8;
  const int scores = problem.node().as<op::Attention>()->has_mask ? 12 : 9;
  // Several rows of matrices are weighed side by side.
  const int side_by_side = loops ? 8 * (tiling.query_matrices - 1) * tiling.key_matrices : 0;
  return 24 + in_flight + side_by_side +
         tiling.query_matrices * (4 * tiling.head_matrices + 8 * tiling.value_matrices + scores * tiling.key_matrices);
}

/// Sizes the shared memory, and tells whether the tiling then fits the device.
bool fit_to_device(const Problem& problem, Tiling& tiling) {
  const GpuFamily& family = problem.family();
  if (std::cmp_greater(tiling.threads(), problem.capabilities.max_threads)) return false;
  if (!family.compiles_slowly && estimate_registers(problem, tiling) > most_registers(family, tiling.threads()))
    return false;
  const int most = static_cast<int>(problem.capabilities.max_shared_bytes) / 16;
  tiling.buffers = 2 * tiling.factor_vectors() <= most ? 2 : 1;
  const int sums = tiling.key_slices == 1
                       ? 0
                       : tiling.key_slices * tiling.queries() * tiling.value_matrices * tiling.matrix_size / 4;
  const int peaks = tiling.key_slices == 1 ? 0 : tiling.threads() * tiling.query_matrices * fragment_elements / 2;
  tiling.shared_vectors =
      std::max({1, tiling.buffers * tiling.factor_vectors(), std::min({std::max(sums, peaks), most, 2048}),
                Slices::least_vectors(tiling.key_slices, tiling.threads())});
  return tiling.shared_vectors <= most;
}

/// Cycles, roughly, as fitted on an H200: the latency of one workgroup's steps, and the work of all on its unit.
double estimate(const Problem& problem, const Tiling& tiling) {
  const GpuFamily::Unit& unit = problem.family().unit;
  const auto steps = static_cast<double>(divide_up(key_count_of(problem), tiling.keys()));
  const double workers = tiling.query_workers * tiling.key_slices;
  const double factors = tiling.key_matrices * (tiling.head_matrices + tiling.value_matrices);
  const double scores = tiling.query_matrices * tiling.key_matrices;
  const double registers = estimate_registers(problem, tiling);
  const double crowding = std::max(0.0, registers / most_registers(problem.family(), tiling.threads()) - 0.8);
  const double on_score = problem.node().as<op::Attention>()->has_mask ? 185 : 142;
  const double step =
      (factors * (tiling.query_matrices * 7.7 + 3.5 + 6.9 / tiling.query_workers) + scores * on_score + 240) *
      (1 + 2.3 * crowding);
  const double ends = tiling.query_matrices * tiling.value_matrices * (tiling.key_slices > 1 ? 125 : 110);
  const double busy = (steps * step + ends) * std::ceil(workers / 2) / 2 + steps * factors * tiling.key_slices * 4.5;
  const double waiting = steps * (144 + 1.4 * step) + 2100 + 6.2 * ends + (tiling.key_slices > 1 ? 190 : 0);
  const double resident = std::max(
      1.0, std::floor(std::min(unit.registers / (registers * tiling.threads()),
                               unit.shared_bytes / (16.0 * tiling.shared_vectors + unit.reserved_shared_bytes))));
  const auto groups = static_cast<double>(problem.now(element_count(tiling.grid(problem))));
  return cycles_in_rounds({waiting, busy, resident, groups / static_cast<double>(problem.compute_units())}, 2, 0);
}

}  // namespace

std::vector<FragmentAttentionTiling> fragment_attention_tilings(const Problem& problem) {
  constexpr int64_t widest_head = 160;
  constexpr size_t most_offered = 10;
  const Expr& head = problem.operand(op::Attention::queries).shape.back();
  const Expr& features = problem.node().shape.back();
  if (!can_use_fragments(problem) || !head.is_constant() || !features.is_constant() || head == 0) return {};
  const bool compiles_slowly = problem.family().compiles_slowly;
  if (std::max(head.value(), features.value()) > (compiles_slowly ? 32 : widest_head)) return {};
  const int size = problem.capabilities.matrix.value().m;
  const auto matrices = [&](const Expr& length) {
    return static_cast<int>(round_up(divide_up(length.value(), size), 2));
  };
  std::vector<std::pair<double, Tiling>> scored;
  for (const int query_matrices : {1, 2}) {
    for (const int key_matrices : {2, 4, 8}) {
      // A software driver spends longer compiling a large block than running it.
      if (compiles_slowly && query_matrices * key_matrices > 2) continue;
      for (const int query_workers : {1, 2, 3, 4, 5, 6, 8}) {
        for (const int key_slices : {1, 2, 4, 8}) {
          Tiling tiling{size,           static_cast<int>(problem.capabilities.subgroup_size),
                        matrices(head), matrices(features),
                        query_matrices, key_matrices,
                        query_workers,  key_slices};
          const bool has_idle_slices = key_slices > 1 && tiling.keys() >= 2 * key_count_of(problem);
          if (query_workers * key_slices <= 16 && !has_idle_slices && fit_to_device(problem, tiling))
            scored.emplace_back(estimate(problem, tiling), tiling);
        }
      }
    }
  }
  sort_by(scored, [](const auto& entry) { return entry.first; });
  std::vector<Tiling> tilings;
  if (!problem.offers_all) scored.resize(std::min(scored.size(), most_offered));
  tilings.reserve(scored.size());
  for (const auto& [cycles, tiling] : scored) tilings.push_back(tiling);
  return tilings;
}

}  // namespace pumice::kernels

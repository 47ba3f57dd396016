// Which tilings of rows are offered, and in what order.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/integer.h"
#include "base/order.h"
#include "kernels/rows/rows.h"

namespace pumice::kernels {
namespace {

constexpr size_t most_recipes = 12;

RowTiling orient(const RowSpace& space) {
  const std::vector<int>& axes = space.axes;
  RowTiling tiling{space.shape};
  for (const int d : order_by_stride(space.strides)) {
    tiling.along_rows = std::find(axes.begin(), axes.end(), d) != axes.end();
    (tiling.along_rows ? tiling.walked : tiling.kept).push_back(d);
  }
  return tiling;
}

/// Whether neighbouring rows along the second fastest kept dimension read some of the same elements.
bool windows_overlap(const Problem& problem, const StrideEstimates& strides, const RowTiling& tiling) {
  if (tiling.along_rows || tiling.kept.size() < 2 || tiling.walked.empty() || !problem.node().is<op::Reduce>())
    return false;
  const double between_rows = strides[tiling.kept[tiling.kept.size() - 2]];
  const double tap = strides[tiling.walked.back()];
  const auto taps = static_cast<double>(problem.now(tiling.shape[tiling.walked.back()]));
  return tap > 0 && between_rows >= tap && between_rows < tap * taps;
}

/// Cycles, roughly: a thread's chain of waits for memory, against the instructions that all threads must issue.
double estimate(const Problem& problem, const RowTiling& tiling, int64_t length) {
  const auto tiles = static_cast<double>(problem.now(element_count(kept_tiles(tiling))));
  const auto rounds =
      static_cast<double>(divide_up(length / (tiling.along_rows ? tiling.vector_width : 1), tiling.team));
  const double rows = tiling.run * (tiling.along_rows ? 1.0 : tiling.vector_width);
  const double levels = std::log2(tiling.team);
  const double teams = static_cast<double>(tiling.threads) / tiling.team;
  // Threads of a subgroup that read less than a cache line together waste the rest of it.
  const double together = tiling.vector_width * std::min(32.0, tiling.along_rows ? tiling.team : teams);
  const double load = 10 * std::max(1.0, 32 / together);
  const double instructions = rounds * (load * (1 + (tiling.run - 1) * 0.4) + 3.0 * tiling.vector_width * tiling.run) +
                              rows * (3 * levels + 8) + 40;
  const bool meets_in_memory =
      tiling.team > 1 && (!tiling.shuffles || (tiling.along_rows ? tiling.team : tiling.threads) >
                                                  static_cast<int>(problem.capabilities.subgroup_size));
  const double latency = std::ceil(rounds / (tiling.rounds != 0 ? 12 : 4)) * problem.family().memory_latency +
                         8 * instructions + levels * 30 + (meets_in_memory ? 150 + 20 * rows : 0);
  const double groups_per_unit = std::ceil(std::ceil(tiles / teams) / static_cast<double>(problem.compute_units()));
  const double threads_per_unit = groups_per_unit * tiling.threads;
  return std::max(1.0, threads_per_unit / (0.75 * problem.family().unit.threads)) * latency * 0.7 +
         threads_per_unit / 64 * instructions * 0.7;
}

/// The same for a product with a quantized weight. Unpacking it takes longer than reading it, so what counts is how
/// many columns share the work on the vector, and how many threads hide each other's waits.
double estimate_unpacking(const Problem& problem, const RowTiling& tiling, int64_t length) {
  const double columns = tiling.run * (problem.group.pair ? 2 : 1);
  const double width = tiling.vector_width;
  const auto rounds = static_cast<double>(divide_up(length / tiling.vector_width, tiling.team));
  const double levels = std::log2(tiling.team);
  const double on_vector = width * (problem.group.norm ? 2.3 : 0.6) * (1 + width / 8);
  const double on_column = 10 * std::max(1.0, 128 / (width * tiling.team)) + 2.8 * width;
  const double instructions =
      rounds * (on_vector + columns * on_column) + (columns + (problem.group.norm ? 1 : 0)) * (4.8 * levels + 3) + 24;
  const double latency =
      0.14 * std::pow(rounds, 1.3) * problem.family().memory_latency + 10.7 * instructions + 30 * levels;
  const int64_t groups = divide_up(problem.now(element_count(kept_tiles(tiling))), tiling.threads / tiling.team);
  const auto threads = static_cast<double>(divide_up(groups, problem.compute_units()) * tiling.threads);
  return std::max(1.0, threads / (0.75 * problem.family().unit.threads)) * latency + threads / 190 * instructions;
}

bool unpacks_weight(const Problem& problem, const RowTiling& tiling) {
  return problem.node().is<op::Matmul>() && tiling.along_rows &&
         (describe_operand(problem, 0).is_packed || describe_operand(problem, 1).is_packed);
}

/// Where registers are few, lowers the loads in flight to what they hold, and tells whether the tiling then fits.
bool fit_to_registers(const Problem& problem, const RowSpace& space, RowTiling& tiling) {
  if (!problem.family().has_register_budget()) return true;
  constexpr int overhead = 16;
  const int elements = tiling.vector_width * tiling.run * (problem.group.pair ? 2 : 1);
  const GpuFamily& family = problem.family();
  // All threads of a workgroup are resident at once, so a large one leaves each few registers.
  if (tiling.threads > (family.has_few_registers() ? 256 : 512)) return false;
  if (family.has_few_registers() && !tiling.along_rows) {
    // A row of a window's taps is loaded at once, and so are the partial results of a team's subgroups.
    const int most = tiling.team > 32 ? 2 : family.registers / (problem.half_precision ? 3 : 6);
    if (elements > most || (family.registers <= 64 && tiling.vector_width > 4 && tiling.run > 1)) return false;
  }
  const int state = (tiling.along_rows ? tiling.run : elements) * space.state_words;
  // Each element of a round takes about a register for each operand, and each vector an address.
  const int round = elements * (problem.node().is<op::Reduce, op::ArgReduce>() ? 1 : 2) + 2 * tiling.run + 2;
  const int room = (problem.family().registers - overhead - state) / round;
  if (tiling.rounds > room) tiling.rounds = 0;
  tiling.in_flight = std::clamp(room, 1, tiling.in_flight);
  return room >= 1;
}

/// A norm holds the mean, the scale, the gain and the shift of each of a thread's rows.
bool crowds_registers(const Problem& problem, const RowTiling& tiling) {
  return problem.node().is<op::Norm>() && !tiling.along_rows && 16 * tiling.vector_width > problem.family().registers;
}

std::vector<RowTiling> candidates(const Problem& problem, const RowSpace& space) {
  const Capabilities& capabilities = problem.capabilities;
  const Shape& shape = space.shape;
  RowTiling tiling = orient(space);
  const Expr length = element_count(pick(shape, space.axes));
  const Expr fastest = shape.empty() ? 1 : shape[tiling.along_rows ? tiling.walked.back() : tiling.kept.back()];
  const bool overlap = windows_overlap(problem, space.strides, tiling);
  const bool is_product = problem.node().is<op::Matmul>() && tiling.along_rows;
  // Packed weights fill a 16-byte load only in wide vectors.
  const int widest = unpacks_weight(problem, tiling) && !capabilities.family.compiles_slowly ? 16 : 8;
  std::vector<RowTiling> tilings;
  for (int vector_width = 1; vector_width <= widest; vector_width *= 2) {
    if (fastest.divisor() % vector_width != 0 || (vector_width < 4 && fastest.divisor() % (vector_width * 4) == 0))
      continue;
    tiling.vector_width = vector_width;
    const Expr vectors = tiling.along_rows ? length / vector_width : length;
    for (tiling.team = 1; tiling.team <= 1024 && tiling.team < 2 * std::max<int64_t>(problem.now(vectors), 1);
         tiling.team *= 2) {
      // One thread has all of a short window in flight at once, and its fused multiply-adds round less often.
      if (tiling.team > 1 && tiling.walked.size() > 1 && proves_less_equal(length, 9)) break;
      tiling.threads = std::max(128, tiling.team * (tiling.along_rows || tiling.team > 128 ? 1 : 4));
      if (tiling.threads > static_cast<int>(capabilities.max_threads)) tiling.threads = std::max(128, tiling.team);
      const int rows = tiling.along_rows ? 1 : vector_width;
      if (tiling.threads > static_cast<int>(capabilities.max_threads) ||
          (tiling.team > 1 &&
           tiling.threads * rows * space.state_words * 4 > static_cast<int>(capabilities.max_shared_bytes))) {
        continue;
      }
      tiling.shuffles = tiling.team > 1 && can_shuffle(capabilities, tiling.threads);
      for (const int run : {1, 2, 4}) {
        if (run > 1 && !((is_product || (overlap && tiling.team == 1)) &&
                         proves_less_equal(run, shape[tiling.kept[tiling.run_position()]])))
          continue;
        if (tiling.team > 1 &&
            std::cmp_greater(tiling.threads * run * rows * space.state_words * 4, capabilities.max_shared_bytes))
          continue;
        tiling.run = run;
        const int elements = vector_width * run * (problem.group.pair ? 2 : 1);
        const int64_t rounds = vectors.is_constant() ? divide_up(vectors.value(), tiling.team) : 0;
        tiling.rounds =
            rounds <= 27 && rounds * elements <= (is_product && !capabilities.family.compiles_slowly ? 512 : 160)
                ? static_cast<int>(rounds)
                : 0;
        tiling.in_flight = elements > 128 ? 1 : (elements > 32 ? 2 : 4);
        if (fit_to_registers(problem, space, tiling)) tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

}  // namespace

std::vector<Recipe> row_recipes(const Problem& problem, const RowSpace& space, const std::function<void(Rows&)>& body) {
  const Shape& shape = space.shape;
  const int64_t length = problem.now(element_count(pick(shape, space.axes)));
  std::vector<std::pair<double, RowTiling>> ranked;
  const bool unpacks = unpacks_weight(problem, orient(space));
  for (RowTiling& tiling : candidates(problem, space)) {
    const double cycles = (unpacks ? estimate_unpacking : estimate)(problem, tiling, length);
    ranked.emplace_back(crowds_registers(problem, tiling) ? 100 * cycles : cycles, std::move(tiling));
  }
  sort_by(ranked, [](const auto& entry) { return entry.first; });
  if (!problem.offers_all) ranked.resize(std::min(ranked.size(), most_recipes));

  std::vector<Recipe> recipes;
  for (const auto& [cycles, tiling] : ranked) {
    Stage stage{static_cast<uint32_t>(tiling.threads),
                ceil_div(element_count(kept_tiles(tiling)), tiling.threads / tiling.team),
                [body, tiling = tiling](Context& context) {
                  Rows rows(context, tiling);
                  body(rows);
                }};
    stage.uses_subgroups = tiling.shuffles;
    recipes.push_back(
        {fmt::format("lanes {} run {} team {} of {}", tiling.vector_width, tiling.run, tiling.team, tiling.threads),
         {std::move(stage)},
         {},
         2.0 * static_cast<double>(problem.now(element_count(shape)))});
  }
  return recipes;
}

}  // namespace pumice::kernels

// Which tilings of a matmul without shared memory are offered, and in what order.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/integer.h"
#include "base/order.h"
#include "kernels/access/operand.h"
#include "kernels/matmul/half_sums.h"
#include "kernels/matmul/unstaged.h"

namespace pumice::kernels {
namespace {

using Arithmetic = UnstagedTiling::Arithmetic;

struct ThreadTile {
  int rows, columns;
};
constexpr std::array<ThreadTile, 7> thread_tiles{{{8, 8}, {4, 8}, {8, 4}, {4, 4}, {2, 8}, {2, 4}, {1, 4}}};

/// What it takes to read one line of a factor: a row of the left, or a column of the right.
struct LineCosts {
  /// For each element.
  double loads, registers, instructions;
  /// Addresses, and the positions that padding is tested by.
  double held;
};

LineCosts line_costs(const Problem& problem, int operand, const UnstagedTiling& tiling) {
  const OperandSource source = describe_operand(problem, operand);
  const bool along_depth = runs_along_depth(problem, operand, operand == 0);
  const int width = along_depth ? tiling.step : std::min(operand == 0 ? tiling.rows : tiling.columns, 4);
  const double loads = 1.0 * loads_in_vector(problem, operand, operand == 0, width) / width;
  const double words = tiling.multiplies_bytes() ? 0.25 : (tiling.sums_halves() ? 0.5 : 1.0);
  const bool tests_each_element = source.is_padded && (tiling.period == 0 || loads > 0.5);
  const bool unpacks = source.is_packed && !tiling.multiplies_bytes();
  return {.loads = loads,
          .registers = std::max(words, 1.5 * loads) + (tests_each_element ? 1 : 0) + (unpacks ? 0.25 : 0),
          .instructions = (unpacks ? 3 : 0) + (source.is_padded ? words + loads : 0),
          .held = source.is_padded ? 3.0 : (along_depth ? 1.0 : 0.25)};
}

/// Calibrated against Mesa's compilers for Mali, Intel and Adreno.
double estimate_registers(const GpuFamily& family, const UnstagedTiling& tiling, const LineCosts& left,
                          const LineCosts& right) {
  // A window takes a loop over its taps, and a position for each row.
  const double overhead = (tiling.arithmetic == Arithmetic::floats ? 12 : 8) +
                          (tiling.period != 0 && left.held < 3 ? 2.0 * tiling.rows : 0);
  const double partial = tiling.arithmetic == Arithmetic::halves_along ? 1 : (tiling.sums_halves() ? 0.5 : 0);
  // Where vectors run across the columns, a compiler need not load the whole step at once.
  const int right_depth = right.held < 1 && !family.hoists_loads ? std::min(tiling.step, 2) : tiling.step;
  return overhead + tiling.rows * tiling.columns * (1 + partial) +
         tiling.rows * (left.registers * tiling.step + left.held) +
         tiling.columns * (right.registers * right_depth + right.held);
}

/// Instructions for one step of depth, on a chip that is full.
double estimate(const Problem& problem, const UnstagedTiling& tiling, const LineCosts& left, const LineCosts& right) {
  // A load takes an address and a slot of the memory pipeline.
  constexpr double load = 8;
  const double rate = tiling.multiplies_bytes() ? 4 : (tiling.sums_halves() ? problem.family().half_rate : 1);
  const double each = tiling.rows * tiling.columns / rate + tiling.rows * (left.loads * load + left.instructions) +
                      tiling.columns * (right.loads * load + right.instructions) + 4.0 / tiling.step;
  const Shape& shape = problem.node().shape;
  const int64_t rows = problem.now(shape[shape.size() - 2]);
  const int64_t columns = problem.now(shape.back());
  const int64_t threads = problem.now(element_count(shape)) / (rows * columns) * divide_up(rows, tiling.rows) *
                          divide_up(columns, tiling.columns);
  // With fewer threads than this, a unit waits for memory.
  const int64_t enough = problem.compute_units() * problem.family().unit.threads / 4;
  return each * static_cast<double>(std::max(threads, enough));
}

/// The widest row of workers, up to 8, that leaves few of them beyond the last column.
int column_workers_for(int64_t columns, int columns_in_thread) {
  const int64_t needed = divide_up(columns, columns_in_thread);
  int workers = 8;
  while (workers > 1 && round_up(needed, workers) * 8 > needed * 9) workers /= 2;
  return workers;
}

std::vector<Arithmetic> arithmetics_for(const Problem& problem) {
  const Capabilities& capabilities = problem.capabilities;
  const Expr& depth = problem.operand(0).shape.back();
  // Sums of more products could leave 32 bits.
  if (describe_operand(problem, 0).holds_bytes && describe_operand(problem, 1).holds_bytes) {
    const bool fits = depth.divisor() % 4 == 0 && problem.now(depth) <= 32768;
    if (fits && capabilities.integer_dot) return {Arithmetic::bytes};
    if (fits && capabilities.mixed_integer_dot) return {Arithmetic::mixed_bytes};
    // Their sums would leave a half's range.
    return {Arithmetic::floats};
  }
  if (!may_sum_halves(problem)) return {Arithmetic::floats};
  return {runs_along_depth(problem, 1, false) ? Arithmetic::halves_along : Arithmetic::halves_across,
          Arithmetic::floats};
}

}  // namespace

Shape UnstagedTiling::grid(const Problem& problem) const {
  Shape grid = problem.node().shape;
  grid[grid.size() - 2] = ceil_div(grid[grid.size() - 2], rows * (threads / column_workers));
  grid.back() = ceil_div(grid.back(), columns * column_workers);
  return grid;
}

std::string UnstagedTiling::name() const {
  return fmt::format("{}unstaged {}x{}x{} by {}x{}{}", multiplies_bytes() ? "int8 " : (sums_halves() ? "fp16 " : ""),
                     rows, columns, step, threads / column_workers, column_workers, reads_texels ? " texels" : "");
}

std::vector<UnstagedTiling> unstaged_tilings(const Problem& problem) {
  const GpuFamily& family = problem.family();
  const int64_t period = period_along_depth(problem);
  const bool has_long_runs = period % 4 == 0 && loads_in_vector(problem, 0, true, 4) <= 2;
  std::vector<std::pair<double, UnstagedTiling>> ranked;
  for (const Arithmetic arithmetic : arithmetics_for(problem)) {
    for (const auto& [rows, columns] : thread_tiles) {
      for (const int step : {2, 4, 8}) {
        UnstagedTiling tiling{rows, columns, step,
                              column_workers_for(problem.now(problem.node().shape.back()), columns)};
        tiling.arithmetic = arithmetic;
        tiling.period = period % step == 0 ? period : 0;
        const bool is_whole = problem.operand(0).shape.back().divisor() % step == 0;
        if (tiling.multiplies_bytes() ? step < 4 || !is_whole : step > 2 && !has_long_runs) continue;
        if (step == 8 && (period % 8 != 0 || !is_whole)) continue;
        if (family.compiles_slowly && rows * columns * step > 64) continue;
        const LineCosts left = line_costs(problem, 0, tiling);
        const LineCosts right = line_costs(problem, 1, tiling);
        const bool is_least = rows == 1 && step == (tiling.multiplies_bytes() ? 4 : 2);
        const double registers = estimate_registers(family, tiling, left, right);
        // A second tensor in the left factor, such as a gate, is loaded beside the first.
        const bool is_crowded = step == 8 && left.loads * step > 1 && registers + 2 * rows > family.registers;
        if (is_least || registers <= family.registers)
          ranked.emplace_back(estimate(problem, tiling, left, right) * (is_crowded ? 1.5 : 1), tiling);
      }
    }
  }
  sort_by(ranked, [](const auto& entry) { return entry.first; });
  ranked.resize(std::min<size_t>(ranked.size(), family.stages_tiles ? 2 : 10));
  const bool offers_texels = family.prefers_texels && describe_operand(problem, 1).is_weight &&
                             uint64_t{problem.capabilities.max_texels} * 4 >= problem.capabilities.max_binding_bytes;
  std::vector<UnstagedTiling> tilings;
  for (const auto& [cost, tiling] : ranked) {
    tilings.push_back(tiling);
    if (!offers_texels) continue;
    tilings.push_back(tiling);
    tilings[tilings.size() - 2].reads_texels = true;
  }
  return tilings;
}

}  // namespace pumice::kernels

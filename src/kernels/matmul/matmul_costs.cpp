#include "kernels/matmul/matmul_costs.h"

#include <algorithm>
#include <cmath>

#include "base/integer.h"

namespace pumice::kernels {

namespace {

const MatmulCosts& costs_for(const MatmulTraits& traits, const ProductShape& shape) {
  return shape.matrix ? *traits.family.matrix_costs : *traits.family.register_costs;
}

/// What a workgroup does in one step along the depth.
struct StepCounts {
  double depth;
  int line;  ///< Vectors along the depth.
  double threads, area;
  double vectors, padded, loads;  ///< Staged; of those, maybe padding; loads beyond one for each.
  double reads;                   ///< Elements from shared memory.
};

StepCounts step_of(const MatmulTraits& traits, const MatmulTiling& tiling) {
  const ProductShape& shape = tiling.product;
  // Narrow factors cost as much as the halves or floats that would fill the same words.
  const double depth =
      tiling.left.depth / (shape.of_bytes ? (shape.matrix ? 2.0 : 4.0) : (shape.of_halves ? 2.0 : 1.0));
  const int line = tiling.left.depth / tiling.left.vector_width();
  const double threads = shape.threads();
  const double area = 1.0 * shape.rows * shape.columns;
  const double vectors = 1.0 * (shape.rows + shape.columns) * line;
  const double padded = traits.left_is_padded ? 1.0 * shape.rows * line : 0;
  const double loads =
      1.0 * shape.rows * line * ((tiling.left.halves ? traits.left_loads_of_8 : traits.left_loads_of_4) - 1);
  const double reads = (1.0 * shape.rows * shape.column_workers + 1.0 * shape.columns * shape.row_workers) * depth;
  return {depth, line, threads, area, vectors, padded, loads, reads};
}

}  // namespace

MatmulTraits::MatmulTraits(const Problem& problem, const GpuFamily& record)
    : batch(problem.now(element_count({problem.node().shape.begin(), problem.node().shape.end() - 2}))),
      rows(problem.now(problem.node().shape[problem.node().rank() - 2])),
      columns(problem.now(problem.node().shape.back())),
      depth(problem.now(problem.operand(0).shape.back())),
      units(problem.compute_units()),
      family(record),
      left_is_padded(describe_operand(problem, 0).is_padded),
      left_loads_of_4(loads_in_vector(problem, 0, true, 4)),
      left_loads_of_8(loads_in_vector(problem, 0, true, 8)),
      left_work(work_behind(problem, problem.node().inputs[0])),
      right_work(work_behind(problem, problem.node().inputs[1])),
      epilogue_work(work_of_epilogue(problem)),
      offers_norm(problem.group.norm && problem.group.norm->reads_halves) {}

int64_t MatmulTraits::blocks(const ProductShape& shape) const {
  return batch * divide_up(rows, shape.rows) * divide_up(columns, shape.columns);
}

double estimate_registers(const MatmulTraits& traits, const MatmulTiling& tiling) {
  const MatmulCosts::Registers& each = costs_for(traits, tiling.product).registers;
  const StepCounts step = step_of(traits, tiling);
  const double sum = each.sum + (tiling.product.of_halves ? 1 : 0);
  return each.least + (step.area * tiling.product.k_slices * sum + step.vectors * each.vector + step.loads * each.load +
                       step.padded * each.pad + step.reads / step.depth * each.read) /
                          step.threads;
}

double estimate(const MatmulTraits& traits, const MatmulTiling& tiling) {
  const ProductShape& shape = tiling.product;
  const auto& [work, chain, registers, overlap, even] = costs_for(traits, shape);
  const GpuFamily::Unit& unit = traits.family.unit;
  const auto [depth, line, threads, area, vectors, padded, loads, reads] = step_of(traits, tiling);
  const auto steps = static_cast<double>(divide_up(divide_up(traits.depth, tiling.left.depth), tiling.split_k));
  const double uneven = shape.threads() % line != 0 ? 1 : 0;
  const double narrow = line < 8 ? 1 : 0;
  const double is_split = tiling.split_k > 1 ? 1 : 0;

  const double busy = steps * (area * depth * work.multiply + reads * work.read +
                               vectors * (work.move + uneven * work.uneven + narrow * work.narrow)) +
                      area * (shape.k_slices + is_split) * work.finish;
  const double in_step = area * depth * chain.multiply + reads * chain.read +
                         vectors * (chain.move + uneven * chain.uneven) + padded * chain.pad + loads * chain.load;
  const double waiting = steps * (chain.step + in_step / threads) + area / threads * chain.finish +
                         is_split * (chain.join + tiling.split_k * area * chain.join_part);

  const double held = std::min(estimate_registers(traits, tiling), 255.0);
  const double by_memory = unit.shared_bytes / (16.0 * tiling.shared_vectors() + unit.reserved_shared_bytes);
  const double resident =
      std::max(1.0, std::floor(std::min({unit.registers / (held * threads), by_memory, unit.threads / threads})));

  const double share = static_cast<double>(traits.blocks(shape) * tiling.split_k) / static_cast<double>(traits.units);
  return cycles_in_rounds({waiting, busy, resident, share}, overlap, even);
}

double cycles_in_rounds(const UnitLoad& load, double overlap, double even) {
  const auto round_of = [&](double workgroups) {
    return std::pow(std::pow(load.waiting, overlap) + std::pow(workgroups * load.busy, overlap), 1 / overlap);
  };
  const double full_rounds = std::floor((std::ceil(load.share) - 1) / load.resident);
  const double left_over = load.share - full_rounds * load.resident;
  if (full_rounds <= 0) return round_of(std::ceil(load.share));
  const double full = round_of(load.resident);
  return full_rounds * full + std::lerp(round_of(std::ceil(left_over)), left_over / load.resident * full, even);
}

}  // namespace pumice::kernels

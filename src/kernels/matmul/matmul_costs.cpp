#include "kernels/matmul/matmul_costs.h"

#include <algorithm>
#include <cmath>

#include "base/integer.h"

namespace pumice::kernels {
namespace {

/// Fitted to timings of about 30 tilings for each matmul of the benchmark networks, on an H200.
struct Costs {
  /// Cycles in which a unit is busy, whatever else runs on it.
  struct Work {
    double multiply, read;  ///< For each product, and each element read from shared memory.
    double move;            ///< For each vector staged.
    double uneven, narrow;  ///< More, if a thread's vectors are at different depths; if lines are under 128 bytes.
    double finish;          ///< For each sum.
  } work;
  /// Cycles in one thread's chain of waits.
  struct Chain {
    double step;
    double multiply, read, move, uneven, finish;
    double pad, load;        ///< More for each vector that may be padding, and each load in it beyond the first.
    double join, join_part;  ///< Of split-K: once, and for each partial sum.
  } chain;
  struct Registers {
    double least, sum, vector, load, pad, read;
  } registers;
  double overlap;  ///< The norm in which work and chain add up.
  double even;     ///< How far units share out a last, partial round of workgroups.
};

constexpr Costs register_costs{
    .work = {.multiply = 0.0112, .read = 0.00548, .move = 0.222, .uneven = 0.164, .narrow = 0.372, .finish = 0.0669},
    .chain = {.step = 91.5,
              .multiply = 0.414,
              .read = 2.76,
              .move = 107,
              .uneven = 21.3,
              .finish = 373,
              .pad = 78.1,
              .load = 60,
              .join = 4100,
              .join_part = 0.11},
    .registers = {.least = 60.1, .sum = 2.15, .vector = 4.85, .load = 0.91, .pad = 1.99, .read = -0.57},
    .overlap = 1.76,
    .even = 0.359};
constexpr Costs matrix_costs{
    .work = {.multiply = 0.0000145, .read = 0.0171, .move = 0.249, .uneven = 0.067, .narrow = 0.201, .finish = 0.343},
    .chain = {.step = 730,
              .multiply = 0.00361,
              .read = 0.0187,
              .move = 23.1,
              .uneven = 4.45,
              .finish = 80.4,
              .pad = 41.3,
              .load = 78,
              .join = 2730,
              .join_part = 0.35},
    .registers = {.least = 36.3, .sum = 1.45, .vector = 3.96, .load = 0.9, .pad = 2.76, .read = 0.63},
    .overlap = 1.48,
    .even = 0.044};

}  // namespace

MatmulTraits::MatmulTraits(const Problem& problem)
    : batch(problem.now(element_count({problem.node().shape.begin(), problem.node().shape.end() - 2}))),
      rows(problem.now(problem.node().shape[problem.node().rank() - 2])),
      columns(problem.now(problem.node().shape.back())),
      depth(problem.now(problem.operand(0).shape.back())),
      units(problem.compute_units()),
      left_is_padded(describe_operand(problem, 0).is_padded),
      left_loads_of_4(loads_in_vector(problem, 0, true, 4)),
      left_loads_of_8(loads_in_vector(problem, 0, true, 8)) {}

int64_t MatmulTraits::blocks(const ProductShape& shape) const {
  return batch * divide_up(rows, shape.rows) * divide_up(columns, shape.columns);
}

double estimate(const MatmulTraits& traits, const MatmulTiling& tiling) {
  const ProductShape& shape = tiling.product;
  const auto& [work, chain, registers, overlap, even] = shape.matrix ? matrix_costs : register_costs;
  // Bytes cost as much as the halves or floats that would fill the same words.
  const double depth = tiling.left.depth / (shape.of_bytes ? (shape.matrix ? 2.0 : 4.0) : 1.0);
  const int line = tiling.left.depth / tiling.left.vector_width();
  const double threads = shape.threads();
  const double area = 1.0 * shape.rows * shape.columns;
  const double vectors = 1.0 * (shape.rows + shape.columns) * line;
  const double padded = traits.left_is_padded ? 1.0 * shape.rows * line : 0;
  const double loads = 1.0 * shape.rows * line * ((shape.matrix ? traits.left_loads_of_8 : traits.left_loads_of_4) - 1);
  const double reads = (1.0 * shape.rows * shape.column_workers + 1.0 * shape.columns * shape.row_workers) * depth;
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

  const double held =
      registers.least + (area * shape.k_slices * registers.sum + vectors * registers.vector + loads * registers.load +
                         padded * registers.pad + reads / depth * registers.read) /
                            threads;
  const double by_memory = unit_shared_bytes / (16.0 * tiling.shared_vectors() + reserved_shared_bytes);
  const double resident =
      std::max(1.0, std::floor(std::min({65536 / (std::min(held, 255.0) * threads), by_memory, 2048 / threads})));

  const auto round_of = [&, norm = overlap](double workgroups) {
    return std::pow(std::pow(waiting, norm) + std::pow(workgroups * busy, norm), 1 / norm);
  };
  const double share = static_cast<double>(traits.blocks(shape) * tiling.split_k) / static_cast<double>(traits.units);
  const double full_rounds = std::floor((std::ceil(share) - 1) / resident);
  const double left_over = share - full_rounds * resident;
  if (full_rounds <= 0) return round_of(std::ceil(share));
  const double full = round_of(resident);
  return full_rounds * full + std::lerp(round_of(std::ceil(left_over)), left_over / resident * full, even);
}

}  // namespace pumice::kernels

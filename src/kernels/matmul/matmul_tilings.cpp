#include "kernels/matmul/matmul_tilings.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/integer.h"
#include "base/order.h"
#include "kernels/matmul/half_sums.h"
#include "kernels/matmul/matmul_costs.h"
#include "kernels/matmul/split_k.h"

namespace pumice::kernels {
namespace {

struct Extent {
  int rows, columns;
};

/// The sums that one thread holds.
constexpr std::array<Extent, 3> thread_tiles{{{4, 4}, {8, 4}, {8, 8}}};
/// The matrices of sums that one subgroup holds.
constexpr std::array<Extent, 13> subgroup_tiles{
    {{1, 1}, {1, 2}, {2, 1}, {1, 3}, {2, 2}, {2, 3}, {3, 2}, {2, 4}, {4, 2}, {3, 3}, {4, 3}, {3, 4}, {4, 4}}};
/// How the subgroups of a workgroup lie side by side.
constexpr std::array<Extent, 9> subgroup_grids{
    {{1, 1}, {1, 2}, {2, 1}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}, {8, 1}}};

std::vector<ProductShape> register_shapes() {
  std::vector<ProductShape> shapes;
  for (const auto& [thread_rows, thread_columns] : thread_tiles) {
    for (const int rows : {16, 32, 64, 128}) {
      for (const int columns : {16, 32, 64, 128}) {
        for (const int k_slices : {1, 2, 4, 8})
          shapes.push_back({rows, columns, rows / thread_rows, columns / thread_columns, k_slices});
      }
    }
  }
  std::erase_if(shapes, [](const ProductShape& shape) {
    return shape.row_workers * shape.column_workers < 16 || shape.threads() < 64;
  });
  return shapes;
}

std::vector<ProductShape> matrix_shapes(MatrixShape matrix, int subgroup_size) {
  std::vector<ProductShape> shapes;
  for (const auto& [down, across] : subgroup_tiles) {
    for (const auto& [row_workers, column_workers] : subgroup_grids) {
      for (const int k_slices : {1, 2, 4, 8}) {
        const int workers = row_workers * column_workers * k_slices;
        if (workers < 4 || workers > 8) continue;
        shapes.push_back({down * row_workers * matrix.m, across * column_workers * matrix.n, row_workers,
                          column_workers, k_slices, matrix, subgroup_size});
      }
    }
  }
  // Beyond these, sums crowd the tiles in flight out of the registers.
  std::erase_if(shapes, [&](const ProductShape& shape) { return shape.rows > 8 * matrix.m; });
  return shapes;
}

/// One workgroup-wide matrix. Larger ones than these take two to four times as long on an H100.
std::vector<ProductShape> direct_shapes() {
  std::vector<ProductShape> shapes;
  for (const auto& [rows, columns] : {std::pair(32, 64), {64, 64}}) {
    for (const int depth : {32, 64, 128})
      shapes.push_back({rows, columns, 1, 1, 1, MatrixShape{rows, columns, depth}, 128, true});
  }
  return shapes;
}

/// Chooses the passes, and tells whether the tiling then fits the device.
bool fit_to_device(const Capabilities& capabilities, int64_t workgroups_on_unit, MatmulTiling& tiling) {
  const ProductShape& shape = tiling.product;
  if (shape.threads() > static_cast<int>(std::min(capabilities.max_threads, 256U))) return false;
  const int vectors = (shape.rows + shape.columns) * tiling.left.depth / tiling.left.vector_width();
  if (vectors > (capabilities.family.compiles_slowly ? 4 : 16) * shape.threads()) return false;
  // A software driver spends longer compiling a large block than running it.
  if (capabilities.family.compiles_slowly && shape.row_units() * shape.column_units() > 2) return false;
  const GpuFamily::Unit& unit = capabilities.family.unit;
  const int most = static_cast<int>(capabilities.max_shared_bytes) / 16;
  // Staged sums take more memory than the tiles only where that keeps no other workgroup off the unit.
  const auto sharers = static_cast<int>(std::clamp<int64_t>(workgroups_on_unit, 1, 512 / shape.threads() + 1));
  const int wanted = std::min(most, std::max((unit.shared_bytes / sharers - unit.reserved_shared_bytes) / 16,
                                             tiling.left.vectors() + tiling.right.vectors() + 1));
  for (tiling.staging_passes = 1; tiling.staging_passes < shape.row_units(); ++tiling.staging_passes) {
    if (shape.row_units() % tiling.staging_passes == 0 && tiling.shared_vectors() <= wanted) break;
  }
  return tiling.shared_vectors() <= most;
}

/// Whether tiles of this depth can serve, and could beat those of every other depth.
bool is_worth_trying(const MatmulTraits& traits, const ProductShape& shape, int depth) {
  const int unit = shape.depth_unit() * shape.k_slices;
  // Tensor loads take one matrix at a time, and nothing zeroes what lies beyond the depth.
  if (shape.direct && (depth != unit || traits.depth % depth != 0)) return false;
  if (depth % unit != 0) return false;
  if (shape.of_halves && depth / shape.k_slices > 2 * longest_half_run) return false;
  const bool is_half_empty = depth > unit && depth > 16 && depth >= 2 * traits.depth;
  // Multiples of 3 share out unevenly among threads. They pay only where they spare padding, as under a 3x3 window.
  const bool power_of_two_fits = depth == 48 && traits.depth % 32 == 0 && shape.matrix;
  const bool adds_padding = depth % 3 == 0 && round_up(traits.depth, depth) > round_up(traits.depth, depth / 3);
  return !is_half_empty && !power_of_two_fits && !adds_padding;
}

/// NVIDIA's compiler makes do with the 255 that it has. The fitted estimate starts at about 60, so where there are
/// fewer than 128, the sums and the vectors in flight are counted instead.
bool fits_registers(const MatmulTraits& traits, const MatmulTiling& tiling) {
  const GpuFamily& family = traits.family;
  if (!family.has_few_registers())
    return !family.has_register_budget() || estimate_registers(traits, tiling) <= family.registers;
  const ProductShape& shape = tiling.product;
  const int sums = shape.rows * shape.columns * shape.k_slices;
  const int staged = (shape.rows + shape.columns) * tiling.left.depth / tiling.left.vector_width() * 4;
  return 2 * (sums + staged) <= family.registers * shape.threads();
}

/// Whether `split_k` workgroups can share a sum in tiles of this depth, with none of them idle.
bool can_split(const Problem& problem, const MatmulTraits& traits, int depth, int split_k) {
  const int64_t steps = divide_up(traits.depth, depth);
  return split_k == 1 || (can_split_k(problem.capabilities) && divide_up(steps, split_k) * (split_k - 1) < steps);
}

using Scored = std::pair<double, MatmulTiling>;

std::vector<Scored> ranked(const Problem& problem, const MatmulTraits& traits, const std::vector<ProductShape>& shapes,
                           size_t count) {
  std::vector<Scored> scored;
  for (const ProductShape& shape : shapes) {
    const int64_t blocks = traits.blocks(shape);
    for (const int depth : {8, 16, 32, 48, 64, 96, 128, 192, 256}) {
      if (!is_worth_trying(traits, shape, depth)) continue;
      MatmulTiling tiling{shape, shape.left_tile(depth, runs_along_depth(problem, 0, true)),
                          shape.right_tile(depth, runs_along_depth(problem, 1, false))};
      for (const int split_k : {1, 2, 3, 4, 6, 8, 9, 12, 16, 32}) {
        if (!can_split(problem, traits, depth, split_k) ||
            (split_k > 1 && blocks * split_k > 4 * problem.compute_units()))
          continue;
        tiling.split_k = split_k;
        if (fits_registers(traits, tiling) &&
            fit_to_device(problem.capabilities, divide_up(blocks * split_k, traits.units), tiling))
          scored.emplace_back(estimate(traits, tiling), tiling);
      }
    }
  }
  sort_by(scored, &Scored::first);
  // Near duplicates teach a tuner little, so each block size appears a few times at most.
  std::vector<Scored> best;
  for (const auto& [cycles, tiling] : scored) {
    const ProductShape& shape = tiling.product;
    const auto near_duplicates = std::count_if(best.begin(), best.end(), [&](const Scored& other) {
      return other.second.product.rows == shape.rows && other.second.product.columns == shape.columns;
    });
    if (near_duplicates < (shape.direct ? 2 : 3)) best.emplace_back(cycles, tiling);
    if (best.size() == count) break;
  }
  return best;
}

/// For a family that is not expected to stage its tiles: a few from small to large, in case its record is wrong. They
/// are the same for all problems, so that what a calibration finds for one carries over to others.
std::vector<Scored> ranked_spread(const Problem& problem, const MatmulTraits& traits) {
  struct Block {
    int rows, columns, depth, k_slices;
    int split_k = 1;
    int thread_rows = 4;
  };
  constexpr std::array<Block, 11> blocks{{{16, 16, 64, 8},
                                          {16, 16, 64, 8, 4},
                                          {16, 16, 128, 8},
                                          {16, 32, 32, 4},
                                          {16, 32, 64, 4},
                                          {16, 32, 64, 8},
                                          {32, 32, 32, 2},
                                          {32, 32, 64, 4, 4},
                                          {32, 64, 32, 4, 1, 8},
                                          {64, 32, 8, 1},
                                          {64, 64, 16, 1}}};
  constexpr int64_t most_split_blocks = 256;
  std::vector<Scored> scored;
  for (const auto& [rows, columns, depth, k_slices, split_k, thread_rows] : blocks) {
    const ProductShape shape{rows, columns, rows / thread_rows, columns / 4, k_slices};
    if (!can_split(problem, traits, depth, split_k) || (split_k > 1 && traits.blocks(shape) > most_split_blocks))
      continue;
    MatmulTiling tiling{shape, shape.left_tile(depth, runs_along_depth(problem, 0, true)),
                        shape.right_tile(depth, runs_along_depth(problem, 1, false))};
    tiling.split_k = split_k;
    if (fit_to_device(problem.capabilities, 1, tiling)) scored.emplace_back(estimate(traits, tiling), tiling);
  }
  sort_by(scored, &Scored::first);
  return scored;
}

std::vector<Scored> ranked_for_bytes(const Problem& problem, const MatmulTraits& traits) {
  const Capabilities& capabilities = problem.capabilities;
  if (!describe_operand(problem, 0).holds_bytes || !describe_operand(problem, 1).holds_bytes ||
      problem.operand(0).shape.back().divisor() % 4 != 0)
    return {};
  // Sums of more products could leave 32 bits.
  if (traits.depth > 65536) return {};
  std::vector<Scored> scored;
  const auto add = [&](std::vector<ProductShape> shapes) {
    for (ProductShape& shape : shapes) shape.of_bytes = true;
    for (const Scored& item : ranked(problem, traits, shapes, scored.empty() ? 12 : 3)) scored.push_back(item);
  };
  if (capabilities.matrix && capabilities.byte_matrix)
    add(matrix_shapes(*capabilities.byte_matrix, static_cast<int>(capabilities.subgroup_size)));
  // Matrices of halves are faster than dot products, and as exact on bytes.
  if (capabilities.integer_dot && !usable_matrices(problem)) add(register_shapes());
  return scored;
}

bool can_load_directly(const Problem& problem) {
  const auto is_plain = [&](int operand) { return describe_operand(problem, operand).plain_halves.has_value(); };
  // No allocation may span bindings.
  return problem.capabilities.matrix2 &&
         problem.capabilities.max_binding_bytes >= problem.capabilities.max_buffer_bytes &&
         problem.capabilities.storage_16bit && is_plain(0) && is_plain(1);
}

}  // namespace

std::string MatmulTiling::name() const {
  if (product.direct)
    return fmt::format("coopmat2 {}x{}x{} threads {} split {}", product.rows, product.columns, left.depth,
                       product.threads(), split_k);
  return fmt::format("{}{} {}x{}x{} by {}x{}x{} split {}",
                     product.of_bytes ? "int8 " : (product.of_halves ? "fp16 " : ""),
                     product.matrix ? "coopmat" : "portable", product.rows, product.columns, left.depth,
                     product.row_workers, product.column_workers, product.k_slices, split_k);
}

std::optional<MatrixShape> usable_matrices(const Problem& problem) {
  const DType dtype = problem.node().dtype;
  return dtype == DType::f16 || (dtype == DType::f32 && problem.half_precision) ? problem.capabilities.matrix
                                                                                : std::nullopt;
}

std::vector<MatmulTiling> matmul_tilings(const Problem& problem) {
  const MatmulTraits traits(problem, problem.family());
  std::vector<Scored> scored = ranked_for_bytes(problem, traits);
  if (const auto matrix = usable_matrices(problem)) {
    const auto subgroup_size = static_cast<int>(problem.capabilities.subgroup_size);
    for (const Scored& item : ranked(problem, traits, matrix_shapes(*matrix, subgroup_size), scored.empty() ? 18 : 3))
      scored.push_back(item);
    // At their best these tie with the staged tiles, so they are left to tuning.
    if (can_load_directly(problem)) {
      for (const Scored& direct : ranked(problem, traits, direct_shapes(), 3)) scored.push_back(direct);
    }
  }
  if (scored.empty() && may_sum_halves(problem) && runs_along_depth(problem, 0, true) &&
      runs_along_depth(problem, 1, false)) {
    std::vector<ProductShape> shapes = register_shapes();
    for (ProductShape& shape : shapes) shape.of_halves = true;
    scored = ranked(problem, traits, shapes, problem.family().stages_tiles ? 16 : 3);
  }
  const bool has_favourite = std::ranges::any_of(
      scored, [&](const Scored& item) { return !item.second.product.matrix || problem.family().prefers_matrices; });
  const std::vector<Scored> portable = problem.family().stages_tiles
                                           ? ranked(problem, traits, register_shapes(), has_favourite ? 1 : 24)
                                           : ranked_spread(problem, traits);
  scored.insert(scored.end(), portable.begin(), portable.end());
  std::vector<MatmulTiling> tilings;
  tilings.reserve(scored.size());
  for (const auto& [cycles, tiling] : scored) tilings.push_back(tiling);
  return tilings;
}

}  // namespace pumice::kernels

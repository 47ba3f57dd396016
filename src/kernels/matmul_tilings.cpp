#include "kernels/matmul_tilings.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/integer.h"
#include "kernels/arrival.h"

namespace pumice::kernels {
namespace {

struct Sizes {
  int64_t batch, rows, columns, depth;
};

std::vector<ProductShape> register_shapes() {
  std::vector<ProductShape> shapes;
  for (const auto& [thread_rows, thread_columns] : {std::pair(4, 4), {8, 4}, {8, 8}}) {
    for (const int rows : {16, 32, 64, 128}) {
      for (const int columns : {16, 32, 64, 128}) {
        for (const int slices : {1, 2, 4, 8})
          shapes.push_back({rows, columns, rows / thread_rows, columns / thread_columns, slices});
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
  for (const auto& [down, across] : {std::pair(1, 1), {1, 2}, {2, 1}, {1, 3}, {2, 2}, {2, 3}, {2, 4}, {4, 2}, {4, 4}}) {
    for (const auto& [row_workers, column_workers] :
         {std::pair(1, 1), {1, 2}, {2, 1}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}, {8, 1}}) {
      for (const int slices : {1, 2, 4, 8}) {
        const int workers = row_workers * column_workers * slices;
        if (workers < 4 || workers > 8) continue;
        shapes.push_back({down * row_workers * matrix.m, across * column_workers * matrix.n, row_workers,
                          column_workers, slices, matrix, subgroup_size});
      }
    }
  }
  // Beyond these, sums crowd the tiles in flight out of the registers.
  std::erase_if(shapes, [&](const ProductShape& shape) { return shape.rows > 8 * matrix.m; });
  return shapes;
}

/// One workgroup-wide fragment. Larger ones than these take two to four times as long on an H100.
std::vector<ProductShape> direct_shapes() {
  std::vector<ProductShape> shapes;
  for (const auto& [rows, columns] : {std::pair(32, 64), {64, 64}}) {
    for (const int depth : {32, 64, 128})
      shapes.push_back({rows, columns, 1, 1, 1, MatrixShape{rows, columns, depth}, 128, true});
  }
  return shapes;
}

/// Cycles for each unit of work, fitted to timings of the benchmark networks' matmuls on an H100.
struct Costs {
  double wait;                                       ///< For each step, whatever its size.
  double multiply, read, move;                       ///< A unit's: a product, a read of shared memory, a vector staged.
  double thread_multiply, thread_read, thread_move;  ///< The same, as they lengthen one thread's chain.
  double uneven;                                     ///< More for each vector if a thread's are at different depths.
  double finish, thread_finish;                      ///< For each sum.
  double join, join_part;                            ///< Of a split: once, and for each partial sum.
  double regs_base, regs_sum, regs_move;             ///< Registers: at least, for a sum, for a vector in flight.
  double even;                                       ///< How far units share out a last, partial round of workgroups.
};
constexpr Costs register_costs{.wait = 391,
                               .multiply = 0.0065,
                               .read = 0.0001,
                               .move = 0.26,
                               .thread_multiply = 0.0566,
                               .thread_read = 0.0315,
                               .thread_move = 80.3,
                               .uneven = 12.2,
                               .finish = 0.0964,
                               .thread_finish = 386,
                               .join = 4940,
                               .join_part = 0.144,
                               .regs_base = 63.1,
                               .regs_sum = 1.29,
                               .regs_move = 7.49,
                               .even = 0.296};
constexpr Costs matrix_costs{.wait = 770,
                             .multiply = 0.00152,
                             .read = 0.000476,
                             .move = 0.189,
                             .thread_multiply = 0.0201,
                             .thread_read = 0.754,
                             .thread_move = 45.6,
                             .uneven = 9.69,
                             .finish = 0.237,
                             .thread_finish = 49.9,
                             .join = 4000,
                             .join_part = 0.237,
                             .regs_base = 21.8,
                             .regs_sum = 2.1,
                             .regs_move = 6.46,
                             .even = 0.009};

/// Grows with the time: the chain of waits in one workgroup, against the work of all those on the busiest unit.
double estimate(const Problem& problem, const Sizes& sizes, const MatmulTiling& tiling) {
  const ProductShape& shape = tiling.product;
  const Costs& costs = shape.matrix ? matrix_costs : register_costs;
  // Bytes cost as much as the halves or floats that would fill the same words.
  const double depth = tiling.left.depth / (shape.of_bytes ? (shape.matrix ? 2.0 : 4.0) : 1.0);
  const double threads = shape.threads();
  const double area = 1.0 * shape.rows * shape.columns;
  const double vectors = 1.0 * (shape.rows + shape.columns) * tiling.left.depth / tiling.left.lanes();
  const double reads = (1.0 * shape.rows * shape.column_workers + 1.0 * shape.columns * shape.row_workers) * depth;
  const auto steps = static_cast<double>(divide_up(divide_up(sizes.depth, tiling.left.depth), tiling.split));
  const double uneven = shape.threads() % (tiling.left.depth / tiling.left.lanes()) != 0 ? costs.uneven : 0;
  const double splits = tiling.split > 1 ? 1 : 0;
  const double work =
      steps * (area * depth * costs.multiply + reads * costs.read + vectors * (costs.move + uneven / 128)) +
      area * (shape.slices + splits) * costs.finish;
  const double chain = steps * (costs.wait + (area * depth * costs.thread_multiply + reads * costs.thread_read +
                                              vectors * (costs.thread_move + uneven)) /
                                                 threads) +
                       area / threads * costs.thread_finish +
                       splits * (costs.join + tiling.split * area * costs.join_part);

  const double registers =
      std::min(255.0, costs.regs_base + (area * shape.slices * costs.regs_sum + vectors * costs.regs_move) / threads);
  const double resident = std::max(
      1.0,
      std::floor(std::min({65536 / (registers * threads), 220000 / (16.0 * tiling.shared_vectors()), 2048 / threads})));
  const auto blocks =
      static_cast<double>(sizes.batch * divide_up(sizes.rows, shape.rows) * divide_up(sizes.columns, shape.columns));
  const double share = blocks * tiling.split / static_cast<double>(problem.compute_units());
  const double latency = std::ceil(std::ceil(share) / resident) * chain;
  const double throughput = std::lerp(std::ceil(share), std::max(share, 1.0), costs.even) * work;
  return latency * std::sqrt(latency) + throughput * std::sqrt(throughput);
}

/// The tiling with the fewest passes that fits the device, if any does.
bool fit_to_device(const Capabilities& capabilities, MatmulTiling& tiling) {
  const ProductShape& shape = tiling.product;
  if (shape.threads() > static_cast<int>(std::min(capabilities.max_threads, 256U))) return false;
  const int vectors = (shape.rows + shape.columns) * tiling.left.depth / tiling.left.lanes();
  if (vectors > (capabilities.is_software ? 4 : 12) * shape.threads()) return false;
  // A software driver spends longer compiling a large block than running it.
  if (capabilities.is_software && shape.row_units() * shape.column_units() > 2) return false;
  for (tiling.spill_passes = 1; shape.row_units() % tiling.spill_passes == 0; tiling.spill_passes *= 2) {
    if (tiling.shared_vectors() * 16 <= static_cast<int>(capabilities.max_shared_bytes)) return true;
  }
  return false;
}

using Scored = std::pair<double, MatmulTiling>;

std::vector<Scored> ranked(const Problem& problem, const Sizes& sizes, const std::vector<ProductShape>& shapes,
                           size_t count) {
  std::vector<Scored> scored;
  for (const ProductShape& shape : shapes) {
    const int unit = shape.depth_unit() * shape.slices;
    const int64_t blocks = sizes.batch * divide_up(sizes.rows, shape.rows) * divide_up(sizes.columns, shape.columns);
    for (const int depth : {8, 16, 32, 48, 64, 96, 128, 192, 256}) {
      if (shape.direct && (depth != unit || sizes.depth % depth != 0)) continue;
      if (depth % unit != 0 || (depth > unit && depth >= 2 * sizes.depth && depth > 16)) continue;
      if (depth == 48 && sizes.depth % 32 == 0 && shape.matrix) continue;
      if (depth % 3 == 0 && round_up(sizes.depth, depth) > round_up(sizes.depth, depth / 3)) continue;
      MatmulTiling tiling{shape, shape.left_tile(depth, runs_along_depth(problem, 0, true)),
                          shape.right_tile(depth, runs_along_depth(problem, 1, false))};
      const int64_t steps = divide_up(sizes.depth, depth);
      for (const int split : {1, 2, 3, 4, 6, 8, 9, 12, 16, 32}) {
        const bool none_idle = split == 1 || divide_up(steps, split) * (split - 1) < steps;
        if (split > 1 &&
            (!may_split(problem.capabilities) || !none_idle || blocks * split > 4 * problem.compute_units()))
          continue;
        tiling.split = split;
        if (fit_to_device(problem.capabilities, tiling)) scored.emplace_back(estimate(problem, sizes, tiling), tiling);
      }
    }
  }
  std::stable_sort(scored.begin(), scored.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  // Near twins teach a tuner little, so each block size appears a few times at most.
  std::vector<Scored> best;
  for (const auto& [cycles, tiling] : scored) {
    const ProductShape& shape = tiling.product;
    const auto twins = std::count_if(best.begin(), best.end(), [&](const Scored& other) {
      return other.second.product.rows == shape.rows && other.second.product.columns == shape.columns;
    });
    if (twins < (shape.direct ? 2 : 3)) best.emplace_back(cycles, tiling);
    if (best.size() == count) break;
  }
  return best;
}

std::vector<Scored> ranked_for_bytes(const Problem& problem, const Sizes& sizes) {
  const Capabilities& capabilities = problem.capabilities;
  if (!problem.holds_bytes(0) || !problem.holds_bytes(1) || problem.operand(0).shape.back().divisor() % 4 != 0)
    return {};
  // Sums of more products could leave 32 bits.
  if (sizes.depth > 65536) return {};
  std::vector<Scored> scored;
  const auto add = [&](std::vector<ProductShape> shapes) {
    for (ProductShape& shape : shapes) shape.of_bytes = true;
    for (const Scored& item : ranked(problem, sizes, shapes, scored.empty() ? 12 : 3)) scored.push_back(item);
  };
  if (capabilities.matrix && capabilities.byte_matrix)
    add(matrix_shapes(*capabilities.byte_matrix, static_cast<int>(capabilities.subgroup_size)));
  // Matrices of halves are faster than dot products, and as exact on bytes.
  if (capabilities.integer_dot && !usable_matrices(problem)) add(register_shapes());
  return scored;
}

bool can_load_directly(const Problem& problem) {
  const auto is_plain = [&](int operand) { return problem.plain_halves(operand).has_value(); };
  // No allocation may span bindings.
  return problem.capabilities.matrix2 &&
         problem.capabilities.max_binding_bytes >= problem.capabilities.max_buffer_bytes &&
         problem.capabilities.storage_16bit && is_plain(0) && is_plain(1);
}

}  // namespace

std::string MatmulTiling::name() const {
  if (product.direct)
    return fmt::format("coopmat2 {}x{}x{} threads {} split {}", product.rows, product.columns, left.depth,
                       product.threads(), split);
  return fmt::format("{}{} {}x{}x{} by {}x{}x{} split {}", product.of_bytes ? "int8 " : "",
                     product.matrix ? "coopmat" : "portable", product.rows, product.columns, left.depth,
                     product.row_workers, product.column_workers, product.slices, split);
}

std::optional<MatrixShape> usable_matrices(const Problem& problem) {
  const DType dtype = problem.node().dtype;
  return dtype == DType::f16 || (dtype == DType::f32 && problem.half_precision) ? problem.capabilities.matrix
                                                                                : std::nullopt;
}

std::vector<MatmulTiling> matmul_tilings(const Problem& problem) {
  const Shape& shape = problem.node().shape;
  const Sizes sizes{problem.now(element_count({shape.begin(), shape.end() - 2})), problem.now(shape[shape.size() - 2]),
                    problem.now(shape.back()), problem.now(problem.operand(0).shape.back())};
  std::vector<Scored> scored = ranked_for_bytes(problem, sizes);
  if (const auto matrix = usable_matrices(problem)) {
    const auto subgroup_size = static_cast<int>(problem.capabilities.subgroup_size);
    for (const Scored& item : ranked(problem, sizes, matrix_shapes(*matrix, subgroup_size), scored.empty() ? 18 : 3))
      scored.push_back(item);
    // At their best these tie with the staged tiles, so they are left to tuning.
    if (can_load_directly(problem)) {
      for (const Scored& direct : ranked(problem, sizes, direct_shapes(), 3)) scored.push_back(direct);
    }
  }
  for (const Scored& portable : ranked(problem, sizes, register_shapes(), scored.empty() ? 24 : 1))
    scored.push_back(portable);
  std::vector<MatmulTiling> tilings;
  tilings.reserve(scored.size());
  for (const auto& [cycles, tiling] : scored) tilings.push_back(tiling);
  return tilings;
}

}  // namespace pumice::kernels

#include "kernels/matmul_tilings.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/integer.h"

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
  return shapes;
}

/// Cycles, roughly. A step waits for memory once, unless other workgroups on its unit fill the wait.
double estimate(const Problem& problem, const Sizes& sizes, const MatmulTiling& tiling) {
  const ProductShape& shape = tiling.product;
  const double depth = tiling.left.depth;
  const double threads = shape.threads();
  const double area = 1.0 * shape.rows * shape.columns;
  const double vectors = (shape.rows + shape.columns) * depth / tiling.left.lanes();
  const double reads = (1.0 * shape.rows * shape.column_workers + 1.0 * shape.columns * shape.row_workers) * depth;
  const double multiply = shape.matrix ? area * depth / 1100 : area * depth / 100;
  const double shared = vectors / 8 + (shape.matrix ? reads / 64 : reads / 90);
  const double busy = std::max({multiply, shared, vectors * 16 / 45}) + 0.3 * (multiply + shared);
  const double alone = std::max(600.0, vectors * 16 / 45) * 0.8 + (multiply + shared) * (threads < 256 ? 1.1 : 0.9) +
                       vectors / threads * 25 + 80;

  const double registers = 40 + area * shape.slices / threads * (shape.matrix ? 1.3 : 1.8) + vectors / threads * 6;
  const double fit =
      std::floor(std::min({65536 / (registers * threads), 200000 / (16.0 * tiling.shared_vectors()), 2048 / threads}));
  const auto blocks =
      static_cast<double>(sizes.batch * divide_up(sizes.rows, shape.rows) * divide_up(sizes.columns, shape.columns));
  const double load = std::ceil(blocks * tiling.split / static_cast<double>(problem.compute_units()));
  const double together = std::clamp(load, 1.0, std::max(fit, 1.0));
  const auto steps = static_cast<double>(divide_up(divide_up(sizes.depth, tiling.left.depth), tiling.split));

  const double finish = area * (shape.slices / 12.0 + 0.05) + (tiling.split > 1 ? area / 8 : 0);
  const double latency =
      500 + steps * alone + finish + area / threads * 12 + (tiling.split > 1 ? 2000 + tiling.split * area / 12 : 0);
  const double work = steps * busy + finish;
  return std::ceil(load / together) * latency * (registers > 230 ? 2 : 1) +
         (load - std::ceil(load / together)) * work * 0.75;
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

std::vector<MatmulTiling> ranked(const Problem& problem, const Sizes& sizes, const std::vector<ProductShape>& shapes,
                                 size_t count) {
  // Partial sums take two more bindings, and pay only where the chip is known to be large.
  const bool may_split = problem.capabilities.max_storage_buffers >= 8 && problem.capabilities.compute_units != 0;
  std::vector<std::pair<double, MatmulTiling>> scored;
  for (const ProductShape& shape : shapes) {
    const int unit = (shape.matrix ? shape.matrix->k : 4) * shape.slices;
    const int64_t blocks = sizes.batch * divide_up(sizes.rows, shape.rows) * divide_up(sizes.columns, shape.columns);
    for (const int depth : {8, 16, 32, 48, 64, 96, 128, 192, 256}) {
      if (depth % unit != 0 || (depth > unit && depth >= 2 * sizes.depth && depth > 16)) continue;
      if (depth % 3 == 0 && round_up(sizes.depth, depth) > round_up(sizes.depth, depth / 3)) continue;
      MatmulTiling tiling{shape, shape.left_tile(depth, runs_along_depth(problem, 0, true)),
                          shape.right_tile(depth, runs_along_depth(problem, 1, false))};
      const int64_t steps = divide_up(sizes.depth, depth);
      for (const int split : {1, 2, 3, 4, 6, 8, 9, 12, 16, 32}) {
        const bool none_idle = split == 1 || divide_up(steps, split) * (split - 1) < steps;
        if (split > 1 && (!may_split || !none_idle || blocks * split > 4 * problem.compute_units())) continue;
        tiling.split = split;
        if (fit_to_device(problem.capabilities, tiling)) scored.emplace_back(estimate(problem, sizes, tiling), tiling);
      }
    }
  }
  std::stable_sort(scored.begin(), scored.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  // Near twins teach a tuner little, so each block size appears a few times at most.
  std::vector<MatmulTiling> best;
  for (const auto& [cycles, tiling] : scored) {
    const ProductShape& shape = tiling.product;
    const auto twins = std::count_if(best.begin(), best.end(), [&](const MatmulTiling& other) {
      return other.product.rows == shape.rows && other.product.columns == shape.columns;
    });
    if (best.size() < count && twins < 4) best.push_back(tiling);
  }
  return best;
}

}  // namespace

std::string MatmulTiling::name() const {
  return fmt::format("{} {}x{}x{} by {}x{}x{} split {}", product.matrix ? "coopmat" : "portable", product.rows,
                     product.columns, left.depth, product.row_workers, product.column_workers, product.slices, split);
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
  constexpr size_t most_tilings = 24;
  std::vector<MatmulTiling> tilings;
  if (const auto matrix = usable_matrices(problem)) {
    tilings = ranked(problem, sizes, matrix_shapes(*matrix, static_cast<int>(problem.capabilities.subgroup_size)),
                     most_tilings - 1);
  }
  for (const MatmulTiling& tiling : ranked(problem, sizes, register_shapes(), tilings.empty() ? most_tilings : 1))
    tilings.push_back(tiling);
  return tilings;
}

}  // namespace pumice::kernels

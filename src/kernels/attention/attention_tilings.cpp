// Which tilings of attention are offered, and in what order.
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/integer.h"
#include "kernels/attention/attention.h"
#include "kernels/matmul/matmul_tilings.h"
#include "kernels/rows/team.h"

namespace pumice::kernels {
namespace {

/// Blocks of scores, and how their workers are arranged.
std::vector<ProductShape> score_shapes(const Problem& problem) {
  std::vector<ProductShape> shapes;
  if (const auto matrix = usable_matrices(problem)) {
    const auto size = static_cast<int>(problem.capabilities.subgroup_size);
    for (const auto& [down, across, row_workers, column_workers] : {std::array{1, 4, 1, 4},
                                                                    {1, 8, 1, 4},
                                                                    {2, 4, 2, 2},
                                                                    {2, 4, 2, 4},
                                                                    {4, 4, 2, 2},
                                                                    {4, 4, 4, 2},
                                                                    {4, 2, 4, 1},
                                                                    {2, 2, 2, 2}}) {
      shapes.push_back({down * matrix->m, across * matrix->n, row_workers, column_workers, 1, matrix, size});
    }
  }
  for (const auto& [rows, columns, row_workers, column_workers] : {std::array{64, 32, 16, 8},
                                                                   {32, 64, 8, 16},
                                                                   {32, 32, 16, 8},
                                                                   {16, 64, 8, 16},
                                                                   {16, 32, 16, 8},
                                                                   {16, 16, 16, 4}}) {
    shapes.push_back({rows, columns, row_workers, column_workers});
  }
  return shapes;
}

/// The tiling with the widest chunks of the head that fits the device.
std::optional<AttentionTiling> fitted(const Problem& problem, const ProductShape& scores, bool in_matrices) {
  const Capabilities& capabilities = problem.capabilities;
  if (scores.threads() > static_cast<int>(capabilities.max_threads)) return std::nullopt;
  // A software driver spends longer compiling a large block than running it.
  if (capabilities.is_software && scores.row_units() * scores.column_units() > 2) return std::nullopt;
  const int depth_unit = scores.matrix ? scores.matrix->k : 4;
  const int column_unit = scores.column_unit() * scores.column_workers;
  if (scores.columns % depth_unit != 0) return std::nullopt;
  const auto chunk = [](const Expr& size, int most, int unit) {
    const int64_t whole = size.is_constant() ? std::max<int64_t>(size.value(), 1) : most;
    return static_cast<int>(round_up(divide_up(whole, divide_up(whole, most)), unit));
  };
  for (const auto& [most_depth, most_columns] : {std::pair(128, 128), {64, 128}, {64, 64}, {32, 64}, {32, 32}}) {
    AttentionTiling tiling{scores, scores};
    tiling.result.columns = chunk(problem.node().shape.back(), most_columns, column_unit);
    const int depth = chunk(problem.operand(0).shape.back(), most_depth, depth_unit);
    tiling.queries = scores.left_tile(depth, scores.row_unit() < 4 || runs_along_depth(problem, 0, true));
    tiling.keys = scores.right_tile(depth, runs_along_depth(problem, 1, true));
    tiling.weights = scores.left_tile(scores.columns, true);
    tiling.values = tiling.result.right_tile(scores.columns, runs_along_depth(problem, 2, false));
    tiling.shuffles = can_shuffle(capabilities, scores.threads());
    tiling.in_matrices = in_matrices;
    tiling.result_passes = in_matrices ? scores.row_units() : 1;
    const ThreadMap thread_map = tiling.score_thread_map();
    const bool team_in_subgroup = tiling.shuffles && thread_map.team <= static_cast<int>(capabilities.subgroup_size);
    const int team_bytes =
        team_in_subgroup || in_matrices ? 0 : 4 * std::max(scores.threads(), scores.rows * thread_map.team);
    if (tiling.shared_vectors() * 16 + team_bytes <= static_cast<int>(capabilities.max_shared_bytes)) return tiling;
  }
  return std::nullopt;
}

/// Cycles, roughly: the latency of one workgroup's blocks, and the work of the others on its unit.
double estimate(const Problem& problem, const AttentionTiling& tiling) {
  const ProductShape& scores = tiling.scores;
  const Shape& keys = problem.operand(1).shape;
  const auto blocks = static_cast<double>(divide_up(problem.now(keys[keys.size() - 2]), scores.columns));
  const auto chunks = static_cast<double>(divide_up(problem.now(keys.back()), tiling.keys.depth));
  const double load = std::ceil(static_cast<double>(problem.now(element_count(tiling.grid(problem)))) /
                                static_cast<double>(problem.compute_units()));
  const double area = 1.0 * scores.rows * scores.columns;
  const double width = chunks * tiling.keys.depth + tiling.result.columns;
  const double multiply = scores.matrix
                              ? area * width / 700
                              : area * width / 100 * (1 + 2.0 / scores.row_unit()) * (scores.rows >= 64 ? 0.85 : 1);
  const double work =
      multiply + area / (tiling.in_matrices ? 10 : 5) + scores.columns * width / 20 + 0.5 * scores.threads();
  return blocks * (600 * chunks + work * (128.0 / scores.threads() + 0.5) + (load - 1) * work);
}

/// Blocks in which each subgroup has whole rows of scores.
std::vector<ProductShape> row_wise_shapes(const Problem& problem) {
  const auto matrix = usable_matrices(problem);
  const Node& node = problem.node();
  if (!matrix || !problem.capabilities.matrix2 || matrix->n != matrix->k || node.inputs.size() > 3 ||
      !(node.as<op::Attention>()->scale > 0))
    return {};
  std::vector<ProductShape> shapes;
  for (const auto& [down, across, workers] : {std::array{2, 4, 2}, {4, 4, 4}, {4, 8, 4}, {8, 4, 8}}) {
    shapes.push_back({down * matrix->m, across * matrix->n, workers, 1, 1, matrix,
                      static_cast<int>(problem.capabilities.subgroup_size)});
  }
  return shapes;
}

}  // namespace

Shape AttentionTiling::grid(const Problem& problem) const { return block_grid(problem.node().shape, result); }

std::string AttentionTiling::name() const {
  const char* tier = scores.matrix ? "coopmat" : "portable";
  return fmt::format("{} {}x{} by {}x{}", in_matrices ? "coopmat2" : tier, scores.rows, scores.columns,
                     scores.row_workers, scores.column_workers);
}

std::vector<AttentionTiling> attention_tilings(const Problem& problem) {
  std::vector<AttentionTiling> tilings;
  for (const bool in_matrices : {false, true}) {
    for (const ProductShape& scores : in_matrices ? row_wise_shapes(problem) : score_shapes(problem)) {
      if (const auto tiling = fitted(problem, scores, in_matrices)) tilings.push_back(*tiling);
    }
  }
  std::stable_sort(tilings.begin(), tilings.end(),
                   [&](const auto& a, const auto& b) { return estimate(problem, a) < estimate(problem, b); });
  return tilings;
}

}  // namespace pumice::kernels

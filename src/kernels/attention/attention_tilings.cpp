// Which tilings of attention are offered, and in what order.
#include <array>
#include <cmath>
#include <tuple>

#include "base/error.h"
#include "base/integer.h"
#include "base/order.h"
#include "kernels/attention/attention.h"
#include "kernels/matmul/matmul_tilings.h"
#include "kernels/rows/team.h"

namespace pumice::kernels {
namespace {

/// A block of scores, and the grid of workers that shares it. Its sizes count matrices in the matrix tiers.
struct ScoreBlock {
  int queries, keys;
  int query_workers, key_workers;
};

// clang-format off
constexpr std::array<ScoreBlock, 8> matrix_blocks{{
    // Few queries a workgroup, so that a short sequence still fills the chip.
    {.queries = 1, .keys = 4, .query_workers = 1, .key_workers = 4},
    {.queries = 1, .keys = 8, .query_workers = 1, .key_workers = 4},
    {.queries = 2, .keys = 4, .query_workers = 2, .key_workers = 2},
    {.queries = 2, .keys = 4, .query_workers = 2, .key_workers = 4},
    // Many queries, which read the keys less often.
    {.queries = 4, .keys = 4, .query_workers = 2, .key_workers = 2},
    {.queries = 4, .keys = 4, .query_workers = 4, .key_workers = 2},
    // Few keys at a time, for wide heads or little shared memory.
    {.queries = 4, .keys = 2, .query_workers = 4, .key_workers = 1},
    {.queries = 2, .keys = 2, .query_workers = 2, .key_workers = 2},
}};
/// From 4x4 scores a thread down to 1x4.
constexpr std::array<ScoreBlock, 6> register_blocks{{
    {.queries = 64, .keys = 32, .query_workers = 16, .key_workers = 8},
    {.queries = 32, .keys = 64, .query_workers = 8, .key_workers = 16},
    {.queries = 32, .keys = 32, .query_workers = 16, .key_workers = 8},
    {.queries = 16, .keys = 64, .query_workers = 8, .key_workers = 16},
    {.queries = 16, .keys = 32, .query_workers = 16, .key_workers = 8},
    {.queries = 16, .keys = 16, .query_workers = 16, .key_workers = 4},
}};
/// Each subgroup has whole rows of scores, which coopmat2 can reduce in place.
constexpr std::array<ScoreBlock, 4> row_wise_blocks{{
    {.queries = 2, .keys = 4, .query_workers = 2, .key_workers = 1},
    {.queries = 4, .keys = 4, .query_workers = 4, .key_workers = 1},
    {.queries = 4, .keys = 8, .query_workers = 4, .key_workers = 1},
    {.queries = 8, .keys = 4, .query_workers = 8, .key_workers = 1},
}};
// clang-format on

ProductShape on_matrices(const Problem& problem, const ScoreBlock& block, const MatrixShape& matrix) {
  return {.rows = block.queries * matrix.m,
          .columns = block.keys * matrix.n,
          .row_workers = block.query_workers,
          .column_workers = block.key_workers,
          .matrix = matrix,
          .worker_threads = static_cast<int>(problem.capabilities.subgroup_size)};
}

std::vector<ProductShape> score_shapes(const Problem& problem) {
  std::vector<ProductShape> shapes;
  if (const auto matrix = usable_matrices(problem)) {
    for (const ScoreBlock& block : matrix_blocks) shapes.push_back(on_matrices(problem, block, *matrix));
  }
  for (const ScoreBlock& block : register_blocks)
    shapes.push_back({block.queries, block.keys, block.query_workers, block.key_workers});
  return shapes;
}

/// Counts the sums of both products, and the vectors of one tile on their way to shared memory.
bool fits_registers(const GpuFamily& family, const AttentionTiling& tiling) {
  if (!family.has_few_registers()) return true;
  const ProductShape& scores = tiling.scores;
  const int sums = scores.rows * (scores.columns + tiling.result.columns);
  const int staged = scores.columns * std::max(tiling.keys.depth, tiling.result.columns);
  return (2 * sums + staged) / scores.threads() + 16 <= family.registers;
}

/// The tiling with the widest chunks of the head that fits the device.
std::optional<AttentionTiling> fitted(const Problem& problem, const ProductShape& scores, bool in_matrices) {
  const Capabilities& capabilities = problem.capabilities;
  if (scores.threads() > static_cast<int>(capabilities.max_threads)) return std::nullopt;
  // A software driver spends longer compiling a large block than running it.
  if (capabilities.family.compiles_slowly && scores.row_units() * scores.column_units() > 2) return std::nullopt;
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
    const int depth = chunk(problem.operand(op::Attention::queries).shape.back(), most_depth, depth_unit);
    tiling.queries =
        scores.left_tile(depth, scores.row_unit() < 4 || runs_along_depth(problem, op::Attention::queries, true));
    tiling.keys = scores.right_tile(depth, runs_along_depth(problem, op::Attention::keys, true));
    tiling.weights = scores.left_tile(scores.columns, true);
    tiling.values = tiling.result.right_tile(scores.columns, runs_along_depth(problem, op::Attention::values, false));
    tiling.shuffles = can_shuffle(capabilities, scores.threads());
    tiling.in_matrices = in_matrices;
    tiling.result_passes = in_matrices ? scores.row_units() : 1;
    const ThreadMap thread_map = tiling.score_thread_map();
    const bool team_in_subgroup = tiling.shuffles && thread_map.team <= static_cast<int>(capabilities.subgroup_size);
    const int team_bytes =
        team_in_subgroup || in_matrices ? 0 : 4 * std::max(scores.threads(), scores.rows * thread_map.team);
    if (!fits_registers(problem.family(), tiling) && most_columns > 32) continue;
    if (tiling.shared_vectors() * 16 + team_bytes <= static_cast<int>(capabilities.max_shared_bytes)) return tiling;
  }
  return std::nullopt;
}

/// Cycles, roughly: the latency of one workgroup's blocks, and the work of the others on its unit.
double estimate(const Problem& problem, const AttentionTiling& tiling) {
  const ProductShape& scores = tiling.scores;
  const Shape& keys = problem.operand(op::Attention::keys).shape;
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

std::vector<ProductShape> row_wise_shapes(const Problem& problem) {
  const auto matrix = usable_matrices(problem);
  const Node& node = problem.node();
  if (!matrix || !problem.capabilities.matrix2 || matrix->n != matrix->k || node.as<op::Attention>()->has_mask ||
      !(node.as<op::Attention>()->scale > 0))
    return {};
  std::vector<ProductShape> shapes;
  for (const ScoreBlock& block : row_wise_blocks) shapes.push_back(on_matrices(problem, block, *matrix));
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
  sort_by(tilings, [&](const AttentionTiling& tiling) { return estimate(problem, tiling); });
  sort_by(tilings, [&](const AttentionTiling& tiling) {
    const bool is_untrusted = tiling.scores.matrix && !problem.family().prefers_matrices;
    return (is_untrusted ? 2 : 0) + (fits_registers(problem.family(), tiling) ? 0 : 1);
  });
  return tilings;
}

}  // namespace pumice::kernels

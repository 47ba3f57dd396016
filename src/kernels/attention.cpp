// Attention with an online softmax. A workgroup takes a block of queries through all keys, and no score is ever stored.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/integer.h"
#include "kernels/kernel.h"
#include "kernels/matmul_tilings.h"
#include "kernels/team.h"

namespace pumice::kernels {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

struct AttentionTiling {
  ProductShape scores, result;
  TileShape queries, keys, weights, values;
  bool shuffles = false;

  // Shared memory, in order. The weights take the place of the keys that they came from.
  int keys_base() const { return queries.vectors(); }
  int values_base() const { return keys_base() + std::max(keys.vectors(), weights.vectors()); }
  int spill_base() const { return values_base() + values.vectors(); }
  int scale_base() const { return std::max(spill_base() + scores.spill_vectors(1), result.spill_vectors(1)); }
  int shared_vectors() const { return scale_base() + Product::scale_vectors(result); }
};

/// [batch..., blocks of queries, blocks of the result's columns]
Shape block_grid(const Problem& problem, const AttentionTiling& tiling) {
  Shape grid = problem.node().shape;
  grid[grid.size() - 2] = ceil_div(grid[grid.size() - 2], tiling.result.rows);
  grid.back() = ceil_div(grid.back(), tiling.result.columns);
  return grid;
}

class AttentionWriter {
 public:
  AttentionWriter(Context& context, const AttentionTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        tiling_(tiling),
        node_(context.problem().node()),
        query_count_(node_.shape[node_.rank() - 2]),
        key_count_(context.problem().operand(1).shape[node_.rank() - 2]),
        memory_(shader_, tiling.shared_vectors(), 4),
        queries_(context, memory_, 0, tiling.queries),
        keys_(context, memory_, tiling.keys_base(), tiling.keys),
        weights_(context, memory_, tiling.keys_base(), tiling.weights),
        values_(context, memory_, tiling.values_base(), tiling.values),
        result_(Product::make(context, tiling.result, memory_)),
        handout_(handout_for(tiling.scores, tiling.weights.lanes(), 4, 1, tiling.spill_base())),
        team_(context, handout_.team, 1, tiling.shuffles) {
    const Shape grid = block_grid(context.problem(), tiling);
    batch_ = unflatten(context.group(), grid);
    for (size_t d = 0; d < grid.size(); ++d) batch_[d] = shader_.index(shader_.value(batch_[d]), grid[d]);
    first_query_ = batch_[grid.size() - 2] * tiling.result.rows;
    first_column_ = batch_.back() * tiling.result.columns;
    batch_.resize(grid.size() - 2);
    for (const Piece& piece : Product::make(context, tiling.scores, memory_)->places(handout_)) {
      if (!rows_.empty() && rows_.back() == piece.row) continue;
      rows_.push_back(piece.row);
      peaks_.emplace_back(shader_.f32(minus_infinity));
      totals_.emplace_back(shader_.f32(0));
    }
  }

  void write() {
    const int block = tiling_.scores.columns;
    const Expr seen =
        node_.as<op::Attention>()->causal ? min(key_count_, first_query_ + tiling_.result.rows) : key_count_;
    const Expr blocks = ceil_div(seen, block);
    const Expr chunks = ceil_div(context_.problem().operand(0).shape.back(), tiling_.queries.depth);
    queries_.prefetch(queries_at(0));
    prefetch(0);
    stage(0, true);
    shader_.repeat(blocks, [&](const Expr& number) {
      const Expr first_key = number * block;
      prefetch(first_key + block);
      std::vector<Piece> scores = multiply_scores(first_key, chunks);
      result_->scale_rows(rows_, weigh(scores, first_key), handout_, tiling_.scale_base());
      result_->accumulate(weights_, values_);
      shader_.barrier();
      stage(first_key + block, chunks != 1);
    });
    finish();
  }

 private:
  TileWindow queries_at(const Expr& depth) const { return {0, batch_, true, first_query_, depth}; }
  TileWindow keys_at(const Expr& first_key, const Expr& depth) const { return {1, batch_, true, first_key, depth}; }
  TileWindow values_at(const Expr& first_key) const { return {2, batch_, false, first_column_, first_key}; }

  Index index(const Expr& row, const Expr& column) const {
    Index result = batch_;
    result.insert(result.end(), {context_.clamped(first_query_ + row, query_count_), column});
    return result;
  }

  void prefetch(const Expr& first_key) const {
    keys_.prefetch(keys_at(first_key, 0));
    values_.prefetch(values_at(first_key));
  }

  void stage(const Expr& first_key, bool with_queries) const {
    if (with_queries) queries_.stage(queries_at(0));
    keys_.stage(keys_at(first_key, 0));
    values_.stage(values_at(first_key));
    shader_.barrier();
  }

  /// Leaves the keys' memory free.
  std::vector<Piece> multiply_scores(const Expr& first_key, const Expr& chunks) {
    const std::unique_ptr<Product> product = Product::make(context_, tiling_.scores, memory_);
    product->accumulate(queries_, keys_);
    shader_.repeat(chunks - 1, [&](const Expr& chunk) {
      shader_.barrier();
      queries_.stage(queries_at((chunk + 1) * tiling_.queries.depth));
      keys_.stage(keys_at(first_key, (chunk + 1) * tiling_.queries.depth));
      shader_.barrier();
      product->accumulate(queries_, keys_);
    });
    if (!tiling_.scores.spills()) shader_.barrier();
    return product->collect(handout_);
  }

  void scale_and_mask(Piece& piece, const Expr& first_key) const {
    const op::Attention& op = *node_.as<op::Attention>();
    const auto lanes = static_cast<int>(piece.values.size());
    for (int lane = 0; lane < lanes; ++lane) {
      const Expr key = first_key + piece.column + lane;
      F32 score = piece.values[lane] * static_cast<float>(op.scale);
      if (node_.inputs.size() == 4) {
        const Expr at = key_count_.divisor() % lanes == 0
                            ? context_.clamped(key / lanes, key_count_ / lanes) * lanes + lane
                            : context_.clamped(key, key_count_);
        score = score + context_.load(3, index(piece.row, at)).real();
      }
      Bool visible = shader_.less(key, key_count_);
      if (op.causal) visible = visible && shader_.non_negative(first_query_ + piece.row - key);
      piece.values[lane] = select(visible, score, minus_infinity);
    }
  }

  /// Turns scores into the tile of weights. Returns the factor by which each row's earlier sums must shrink.
  std::vector<F32> weigh(std::vector<Piece>& scores, const Expr& first_key) {
    const size_t in_row = scores.size() / rows_.size();
    Team::Values peaks;
    for (const shader::Variable<float>& peak : peaks_) peaks.push_back(Element::of(peak.get()));
    for (size_t i = 0; i < scores.size(); ++i) {
      scale_and_mask(scores[i], first_key);
      for (const F32 score : scores[i].values) peaks[i / in_row] = Element::of(max(peaks[i / in_row].real(), score));
    }
    // A NaN may be lost here, but it reaches the result through its own weight.
    peaks = team_.reduce(peaks, [](Team::Values a, const Team::Values& b) {
      for (size_t i = 0; i < a.size(); ++i) a[i] = Element::of(max(a[i].real(), b[i].real()));
      return a;
    });
    std::vector<F32> factors;
    for (size_t row = 0; row < rows_.size(); ++row) {
      const F32 peak = peaks[row].real();
      const F32 shift = select(peak != minus_infinity, peak, 0.0F);
      factors.push_back(call(shader::Builtin::exp, peaks_[row].get() - shift));
      F32 total = totals_[row].get() * factors.back();
      for (Piece& piece : std::span(scores).subspan(row * in_row, in_row)) {
        for (F32& value : piece.values) {
          value = call(shader::Builtin::exp, value - shift);
          total = total + value;
        }
        shader_.when(piece.real, [&] { weights_.put(piece.row, piece.column, piece.values); });
      }
      peaks_[row].set(peak);
      totals_[row].set(total);
    }
    return factors;
  }

  void finish() {
    std::vector<F32> factors;
    for (const shader::Variable<float>& total : totals_) factors.push_back(total.get());
    factors = team_.reduce(factors, Combine::sum);
    for (F32& total : factors) total = select(total != 0.0F, shader_.f32(1) / total, 0.0F);
    result_->scale_rows(rows_, factors, handout_, tiling_.scale_base());
    const Expr& columns = node_.shape.back();
    for (const Piece& piece : result_->collect(handout_for(tiling_.result, 8, 4, 1, 0))) {
      auto together = static_cast<int>(piece.values.size());
      while (columns.divisor() % together != 0) together /= 2;
      for (int first = 0; first < static_cast<int>(piece.values.size()); first += together) {
        const Expr column = first_column_ + piece.column + first;
        shader_.when(
            piece.real && shader_.less(first_query_ + piece.row, query_count_) && shader_.less(column, columns), [&] {
              std::vector<Index> indices;
              std::vector<Element> values;
              for (int lane = 0; lane < together; ++lane) {
                indices.push_back(
                    index(piece.row, context_.clamped(column / together, columns / together) * together + lane));
                values.push_back(convert(Element::of(piece.values[first + lane]), node_.dtype));
              }
              context_.store(indices, values);
            });
      }
    }
  }

  Context& context_;
  Shader& shader_;
  const AttentionTiling& tiling_;
  const Node& node_;
  Expr query_count_, key_count_;
  shader::Shared memory_;
  Tile queries_, keys_, weights_, values_;
  std::unique_ptr<Product> result_;
  Handout handout_;
  Team team_;
  Index batch_;
  Expr first_query_, first_column_;
  std::vector<Expr> rows_;
  std::vector<shader::Variable<float>> peaks_, totals_;
};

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
std::optional<AttentionTiling> fitted(const Problem& problem, const ProductShape& scores) {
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
    const Handout handout = handout_for(scores, tiling.weights.lanes(), 4, 1, 0);
    const bool team_in_subgroup = tiling.shuffles && handout.team <= static_cast<int>(capabilities.subgroup_size);
    const int team_bytes = team_in_subgroup ? 0 : 4 * std::max(scores.threads(), scores.rows * handout.team);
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
  const double load = std::ceil(static_cast<double>(problem.now(element_count(block_grid(problem, tiling)))) /
                                static_cast<double>(problem.compute_units()));
  const double area = 1.0 * scores.rows * scores.columns;
  const double width = chunks * tiling.keys.depth + tiling.result.columns;
  const double multiply = scores.matrix ? area * width / 700 : area * width / 100 * (1 + 2.0 / scores.row_unit());
  const double work = multiply + area / 5 + scores.columns * width / 20;
  return blocks * (600 * chunks + work * (128.0 / scores.threads() + 0.5) + (load - 1) * work);
}

}  // namespace

std::vector<Recipe> attention_recipes(const Problem& problem) {
  std::vector<std::pair<double, AttentionTiling>> ranked;
  for (const ProductShape& scores : score_shapes(problem)) {
    if (const auto tiling = fitted(problem, scores)) ranked.emplace_back(estimate(problem, *tiling), *tiling);
  }
  std::stable_sort(ranked.begin(), ranked.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  const Shape& keys = problem.operand(1).shape;
  const double flops =
      2.0 * static_cast<double>(problem.now(keys[keys.size() - 2])) *
      static_cast<double>(problem.now(element_count(problem.node().shape) + element_count(problem.operand(0).shape)));
  std::vector<Recipe> recipes;
  for (const auto& [cycles, tiling] : ranked) {
    const ProductShape& scores = tiling.scores;
    Stage stage{static_cast<uint32_t>(scores.threads()), element_count(block_grid(problem, tiling)),
                [tiling = tiling](Context& context) { AttentionWriter(context, tiling).write(); }};
    stage.uses_matrices = scores.matrix.has_value();
    stage.uses_subgroups = stage.uses_matrices || tiling.shuffles;
    recipes.push_back({fmt::format("{} {}x{} by {}x{}", scores.matrix ? "coopmat" : "portable", scores.rows,
                                   scores.columns, scores.row_workers, scores.column_workers),
                       {std::move(stage)},
                       {},
                       flops});
  }
  return recipes;
}

}  // namespace pumice::kernels

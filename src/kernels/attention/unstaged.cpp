// Flash attention for GPUs with few registers and little shared memory. Queries, keys and values are read straight from
// memory, and only a block's softmax weights pass between threads. It uses no subgroup operation.
#include "base/error.h"
#include "kernels/attention/attention.h"
#include "kernels/kernel.h"

namespace pumice::kernels {
namespace {

constexpr int threads = 64;
constexpr int keys_in_thread = 4;

struct Tiling {
  int rows;     ///< The queries of one thread.
  int columns;  ///< Its columns of the result.
  int team;     ///< The threads that share those queries.
  int step;     ///< The depth that one round of the scores' loop takes.

  int block_rows() const { return rows * (threads / team); }
  int block_keys() const { return keys_in_thread * team; }
  Shape grid(const Problem& problem) const {
    Shape grid = problem.node().shape;
    grid[grid.size() - 2] = ceil_div(grid[grid.size() - 2], block_rows());
    grid.back() = ceil_div(grid.back(), columns * team);
    return grid;
  }
};

using Variables = std::vector<shader::Variable<float>>;

class UnstagedAttentionWriter {
 public:
  UnstagedAttentionWriter(Context& context, const Tiling& tiling)
      : context_(context),
        shader_(context.shader()),
        tiling_(tiling),
        op_(*context.problem().node().as<op::Attention>()),
        weights_(shader_, int64_t{threads} * keys_in_thread, tiling.rows),
        exchange_(shader_, threads, tiling.rows),
        batch_(context.unravel(context.group(), tiling.grid(context.problem()))),
        member_(context.thread() % tiling.team),
        team_start_(context.thread() - member_),
        sums_(filled(tiling.rows * tiling.columns, 0)),
        peaks_(filled(tiling.rows, lowest_score)),
        totals_(filled(tiling.rows, 0)) {
    first_column_ = (batch_.back() * tiling.team + member_) * tiling.columns;
    batch_.pop_back();
    block_start_ = batch_.back() * tiling.block_rows();
    batch_.pop_back();
    first_row_ = block_start_ + context.thread() / tiling.team * tiling.rows;
  }

  void write() {
    const Expr keys = keys_in_sight(context_, batch_, block_start_, tiling_.block_rows());
    shader_.repeat(
        ceil_div(keys, tiling_.block_keys()),
        [&](const Expr& number) {
          const Expr first_key = number * tiling_.block_keys();
          weigh(scores(first_key + member_ * keys_in_thread));
          add_values(first_key, min(size_of(op::Attention::keys, 0) - first_key, tiling_.block_keys()));
        },
        shader::Unroll::never);
    store(across_team(values_of(totals_), [](F32 a, F32 b) { return a + b; }));
  }

 private:
  Variables filled(int count, float value) const {
    Variables variables;
    variables.reserve(count);
    for (int i = 0; i < count; ++i) variables.emplace_back(shader_.f32(value));
    return variables;
  }

  static std::vector<F32> values_of(const Variables& variables) {
    std::vector<F32> values;
    values.reserve(variables.size());
    for (const shader::Variable<float>& variable : variables) values.push_back(variable.get());
    return values;
  }

  static std::vector<U32> words_of(const std::vector<F32>& values) {
    std::vector<U32> words;
    words.reserve(values.size());
    for (const F32 value : values) words.push_back(shader::bitcast<uint32_t>(value));
    return words;
  }

  /// Of an operand's two last dimensions.
  const Expr& size_of(int operand, size_t which) const {
    return context_.problem().operand(operand).shape[batch_.size() + which];
  }

  Index index(const Expr& row, const Expr& column) const {
    Index result = batch_;
    result.insert(result.end(), {row, column});
    return result;
  }

  Expr row(int i) const {
    return context_.clamped_component(first_row_, i, tiling_.rows, size_of(op::Attention::queries, 0));
  }
  Expr key(const Expr& first, int j) const {
    return context_.clamped_component(first, j, keys_in_thread, size_of(op::Attention::keys, 0));
  }

  int columns_together() const {
    int together = 4;
    while (size_of(op::Attention::values, 1).divisor() % together != 0) together /= 2;
    return together;
  }

  Expr column(int j) const {
    const int together = columns_together();
    return context_.clamped_component(first_column_ + j / together * together, j % together, together,
                                      size_of(op::Attention::values, 1));
  }

  /// Scaled and masked, row by row. They are summed in float32, since the softmax magnifies their errors.
  std::vector<F32> scores(const Expr& first_key) {
    const Variables sums = filled(tiling_.rows * keys_in_thread, 0);
    shader_.repeat(
        size_of(op::Attention::keys, 1) / tiling_.step,
        [&](const Expr& round) {
          std::vector<F32> values = values_of(sums);
          for (int k = 0; k < tiling_.step; ++k) {
            const Expr depth = round * tiling_.step + k;
            for (size_t at = 0; at < values.size(); ++at) {
              const F32 query =
                  context_.load(op::Attention::queries, index(row(static_cast<int>(at) / keys_in_thread), depth)).f32();
              values[at] = fma(
                  query,
                  context_
                      .load(op::Attention::keys, index(key(first_key, static_cast<int>(at) % keys_in_thread), depth))
                      .f32(),
                  values[at]);
            }
          }
          for (size_t at = 0; at < values.size(); ++at) sums[at].set(values[at]);
        },
        shader::Unroll::never);
    std::vector<F32> result;
    for (int i = 0; i < tiling_.rows; ++i) {
      for (int j = 0; j < keys_in_thread; ++j) {
        F32 score = sums[i * keys_in_thread + j].get() * static_cast<float>(op_.scale);
        if (op_.has_mask) score = masked(op_, score, load_mask(context_, index(row(i), key(first_key, j))));
        Bool visible = shader_.less(first_key + j, size_of(op::Attention::keys, 0));
        if (op_.causal) visible = visible && shader_.non_negative(first_row_ + i - first_key - j);
        result.push_back(select(visible, score, hidden_score));
      }
    }
    return result;
  }

  /// Combines a value for each row among the team, in a fixed order. A barrier must come before the next call.
  std::vector<F32> across_team(const std::vector<F32>& own, F32 (*join)(F32, F32)) {
    exchange_.store(shader_.value(context_.thread()), words_of(own));
    shader_.barrier();
    Variables joined;
    for (const U32 word : exchange_.load(shader_.value(team_start_))) joined.emplace_back(shader::bitcast<float>(word));
    shader_.repeat(
        tiling_.team - 1,
        [&](const Expr& other) {
          const std::vector<U32> words = exchange_.load(shader_.value(team_start_ + other + 1));
          for (int i = 0; i < tiling_.rows; ++i) joined[i].set(join(joined[i].get(), shader::bitcast<float>(words[i])));
        },
        shader::Unroll::never);
    return values_of(joined);
  }

  /// The online softmax: shrinks the sums so far, and shares the block's weights with the team.
  void weigh(const std::vector<F32>& scores) {
    std::vector<F32> peaks = values_of(peaks_);
    for (size_t at = 0; at < scores.size(); ++at)
      peaks[at / keys_in_thread] = max(peaks[at / keys_in_thread], scores[at]);
    // A NaN may be lost here, but it reaches the result through its own weight.
    peaks = across_team(peaks, [](F32 a, F32 b) { return max(a, b); });
    for (int i = 0; i < tiling_.rows; ++i) {
      const F32 factor = call(shader::Builtin::exp, peaks_[i].get() - peaks[i]);
      peaks_[i].set(peaks[i]);
      totals_[i].set(totals_[i].get() * factor);
      for (int j = 0; j < tiling_.columns; ++j)
        sums_[i * tiling_.columns + j].set(sums_[i * tiling_.columns + j].get() * factor);
    }
    for (int j = 0; j < keys_in_thread; ++j) {
      std::vector<F32> weights;
      for (int i = 0; i < tiling_.rows; ++i) {
        weights.push_back(call(shader::Builtin::exp, scores[i * keys_in_thread + j] - peaks[i]));
        totals_[i].set(totals_[i].get() + weights.back());
      }
      weights_.store(shader_.value(context_.thread() * keys_in_thread + j), words_of(weights));
    }
    shader_.barrier();
  }

  void add_values(const Expr& first_key, const Expr& count) {
    const auto add = [&](const Expr& first, int together) {
      std::vector<F32> sums = values_of(sums_);
      for (int k = 0; k < together; ++k) {
        const std::vector<U32> weights = weights_.load(shader_.value(team_start_ * keys_in_thread + first + k));
        for (int j = 0; j < tiling_.columns; ++j) {
          const F32 value = context_.load(op::Attention::values, index(first_key + first + k, column(j))).f32();
          for (int i = 0; i < tiling_.rows; ++i)
            sums[i * tiling_.columns + j] =
                fma(shader::bitcast<float>(weights[i]), value, sums[i * tiling_.columns + j]);
        }
      }
      for (size_t at = 0; at < sums.size(); ++at) sums_[at].set(sums[at]);
    };
    const int together = tiling_.columns > 4 ? 2 : tiling_.step;
    shader_.repeat(
        count / together, [&](const Expr& round) { add(round * together, together); }, shader::Unroll::never);
    if (size_of(op::Attention::keys, 0).divisor() % together == 0) return;
    shader_.repeat(
        count % together, [&](const Expr& left) { add(count - 1 - left, 1); }, shader::Unroll::never);
  }

  void store(const std::vector<F32>& totals) {
    const Node& node = context_.problem().node();
    const int together = columns_together();
    for (int i = 0; i < tiling_.rows; ++i) {
      const F32 factor = inverse_total(op_, totals[i]);
      for (int first = 0; first < tiling_.columns; first += together) {
        shader_.when(
            shader_.less(first_row_ + i, size_of(op::Attention::queries, 0)) &&
                shader_.less(first_column_ + first, node.shape.back()),
            [&] {
              std::vector<Index> indices;
              std::vector<Element> values;
              for (int j = first; j < first + together; ++j) {
                indices.push_back(index(row(i), column(j)));
                values.push_back(convert(Element::of(sums_[i * tiling_.columns + j].get() * factor), node.dtype));
              }
              context_.store(indices, values);
            });
      }
    }
  }

  Context& context_;
  Shader& shader_;
  const Tiling& tiling_;
  const op::Attention& op_;
  /// With a vector for each key of each team, and for each thread.
  shader::Shared weights_, exchange_;
  Index batch_;
  Expr member_, team_start_;
  Variables sums_, peaks_, totals_;
  Expr block_start_, first_row_, first_column_;
};

/// Calibrated against Mesa's compilers for Mali and Adreno.
double estimate_registers(const Problem& problem, const Tiling& tiling) {
  constexpr double overhead = 22;
  const int lines = tiling.rows + keys_in_thread;
  return overhead + tiling.rows * (1.5 * tiling.columns + keys_in_thread + 2) +
         lines * (1 + tiling.step * (problem.half_precision ? 0.5 : 1));
}

}  // namespace

std::vector<Recipe> unstaged_attention_recipes(const Problem& problem, double flops) {
  const int64_t head = problem.now(problem.node().shape.back());
  const int64_t depth_divisor = problem.operand(op::Attention::keys).shape.back().divisor();
  // A mask, or keys that are a part of a wider tensor, take a few more registers than the estimate.
  constexpr int margin = 4;
  std::vector<Recipe> recipes, crowded;
  for (const int rows : {4, 2}) {
    for (const int step : {4, 2, 1}) {
      Tiling tiling{rows, head > 64 ? 8 : 4, head > 32 ? 16 : 8, step};
      // A wide head takes a larger team where a thread cannot hold more columns.
      if (head > 64 && estimate_registers(problem, tiling) > problem.family().registers) tiling = {rows, 4, 32, step};
      const bool is_least = rows == 2 && step == 1;
      const double spare = problem.family().registers - estimate_registers(problem, tiling);
      if (!is_least && (depth_divisor % step != 0 || spare < 0)) continue;
      if (rows == 4 && step == 1) continue;
      Stage stage{threads, element_count(tiling.grid(problem)),
                  [tiling](Context& context) { UnstagedAttentionWriter(context, tiling).write(); }};
      std::vector<Recipe>& rank = is_least || spare >= margin ? recipes : crowded;
      rank.push_back(
          {fmt::format("unstaged {}x{}x{} by {}x{}", rows, tiling.columns, step, threads / tiling.team, tiling.team),
           {std::move(stage)},
           {},
           flops});
    }
  }
  std::ranges::move(crowded, std::back_inserter(recipes));
  return recipes;
}

}  // namespace pumice::kernels

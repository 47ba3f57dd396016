#include "kernels/fragments/attention.h"

#include <numbers>

#include "base/error.h"
#include "kernels/attention/attention.h"
#include "kernels/fragments/factor.h"
#include "kernels/fragments/sums.h"

namespace pumice::kernels {
namespace {

using Table = FragmentSums::Table;

class Writer {
 public:
  Writer(Context& context, const FragmentAttentionTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        op_(*context.problem().node().as<op::Attention>()),
        tiling_(tiling),
        memory_(shader_, tiling.shared_vectors, 4),
        batch_(context.unravel(context.group(), tiling.grid(context.problem()))),
        worker_(unflatten(context.thread() / tiling.subgroup_size, {tiling.key_slices, tiling.query_workers})),
        rows_(context.problem().capabilities, sum_rows, tiling.query_matrices, 1),
        head_(context.problem().capabilities, {MatrixUse::a, false}, tiling.head_matrices, 2),
        keys_(context.problem().capabilities, sum_columns, tiling.key_matrices, 2),
        features_(context.problem().capabilities, {MatrixUse::b, false}, tiling.value_matrices, 4),
        query_factor_(context, MatrixUse::a, rows_, head_, true),
        key_factor_(context, MatrixUse::b, keys_, head_, true, sharing(0)),
        value_factor_(context, MatrixUse::b, features_, keys_, false, sharing(tiling.head_matrices)),
        result_(context, rows_, features_) {
    batch_.pop_back();
    const Expr blocks = tiling.grid(context.problem())[batch_.size() - 1];
    // Later queries see more keys, and long work should start first.
    first_query_ = (op_.causal || op_.has_hint ? blocks - 1 - batch_.back() : batch_.back()) * tiling.queries();
    batch_.pop_back();
    for (size_t row = 0; row < result_.row_count(); ++row) {
      peaks_.emplace_back(shader_.f32(scales_late() ? lowest_product : lowest_score));
      totals_.emplace_back(shader_.f32(0));
    }
  }

  void write() {
    const TileWindow queries{op::Attention::queries, batch_, true, own_query(), 0};
    query_factor_.prefetch(queries);
    prefetch(0);
    query_factor_.stage(queries);
    stage(0);
    const auto advance = [&](const Expr& step, bool may_hide) {
      prefetch(step + 1);
      attend(step, may_hide);
      if (is_shared() && tiling_.buffers == 1) shader_.barrier();
      stage(step + 1);
    };
    const bool is_long = !op_.causal && !op_.has_hint && proves_less_equal(6 * tiling_.keys(), key_count());
    if (proves_less_equal(key_count(), tiling_.keys())) {
      attend(0, true);
    } else if (is_long && key_count().divisor() % tiling_.keys() != 0) {
      // A loop with no branch in it lets the driver overlap its multiplies with its exponentials.
      const Expr last = ceil_div(key_count(), tiling_.keys()) - 1;
      shader_.repeat(
          last, [&](const Expr& step) { advance(step, false); }, shader::Unroll::never);
      attend(last, true);
    } else {
      const Expr steps = ceil_div(keys_in_sight(context_, batch_, first_query_, tiling_.queries()), tiling_.keys());
      shader_.repeat(
          steps, [&](const Expr& step) { advance(step, true); }, shader::Unroll::never);
    }
    const Table sums = normalized();
    for (const Fragment& fragment : result_.collect(sums, {tiling_.key_slices, &memory_, tiling_.shared_vectors}))
      store_attended(context_, batch_, own_query(), 0, fragment);
  }

 private:
  const Expr& key_count() const { return context_.problem().operand(op::Attention::keys).shape[batch_.size()]; }
  Expr own_query() const { return first_query_ + worker_[1] * rows_.length(); }
  Expr first_key(const Expr& step) const { return step * tiling_.keys() + worker_[0] * keys_.length(); }
  bool is_shared() const { return tiling_.query_workers > 1; }
  Expr buffer_of(const Expr& step) const { return step % tiling_.buffers * tiling_.factor_vectors(); }
  /// Whether peaks are of the bare products, and the scale goes into the exponent with no multiply of its own.
  bool scales_late() const { return !op_.has_mask && op_.scale > 0 && op_.scale < 1024; }

  Sharing sharing(int matrices_before) const {
    if (!is_shared()) return {};
    return {&memory_, tiling_.query_workers, worker_[1],
            worker_[0] * (tiling_.factor_vectors() / tiling_.key_slices) +
                matrices_before * tiling_.key_matrices * tiling_.subgroup_size};
  }

  TileWindow keys_at(const Expr& step) const { return {op::Attention::keys, batch_, true, first_key(step), 0}; }
  TileWindow values_at(const Expr& step) const { return {op::Attention::values, batch_, false, 0, first_key(step)}; }

  void prefetch(const Expr& step) const {
    key_factor_.prefetch(keys_at(step));
    value_factor_.prefetch(values_at(step));
  }

  void stage(const Expr& step) const {
    key_factor_.stage(keys_at(step), buffer_of(step));
    value_factor_.stage(values_at(step), buffer_of(step));
    if (is_shared()) shader_.barrier();
  }

  /// The weight of a score beside the greatest.
  F32 weigh(F32 score, F32 peak) const {
    if (!scales_late()) return call(shader::Builtin::exp, score - peak);
    return call(shader::Builtin::exp2, (score - peak) * static_cast<float>(op_.scale * std::numbers::log2e));
  }

  /// Joins the values of the threads that share a row.
  F32 across_row(F32 value, Combine how) const {
    for (const uint32_t bit : keys_.thread_bits(sum_columns)) {
      const F32 other = shader::bitcast<float>(shader_.shuffle_xor(shader::bitcast<uint32_t>(value), bit));
      value = how == Combine::max ? max(value, other) : value + other;
    }
    return value;
  }

  Table load_masks(const FragmentSums& scores, const Expr& key) const {
    const Expr& query_count = context_.problem().node().shape[batch_.size()];
    Table masks(scores.row_count());
    for (size_t row = 0; row < masks.size(); ++row) {
      for (size_t column = 0; column < scores.column_count(); ++column) {
        const int component = static_cast<int>(column) % scores.run();
        Index index = batch_;
        index.insert(index.end(), {context_.clamped(own_query() + scores.row(row), query_count),
                                   context_.clamped_component(key + scores.column(column - component), component,
                                                              scores.run(), key_count())});
        masks[row].push_back(load_mask(context_, index));
      }
    }
    return masks;
  }

  void hide_unseen_keys(const FragmentSums& scores, const Expr& key) const {
    Bool whole = shader_.non_negative(key_count() - key - keys_.length());
    if (op_.causal) whole = whole && shader_.non_negative(own_query() + 1 - key - keys_.length());
    shader_.when(!whole, [&] {
      Table table = scores.get();
      for (size_t row = 0; row < table.size(); ++row) {
        for (size_t column = 0; column < table[row].size(); ++column) {
          Bool visible = shader_.less(key + scores.column(column), key_count());
          if (op_.causal)
            visible = visible && shader_.non_negative(own_query() + scores.row(row) - key - scores.column(column));
          table[row][column] = select(visible, table[row][column], scales_late() ? hidden_product : hidden_score);
        }
      }
      scores.set(table);
    });
  }

  Table scores_of(const FragmentSums& scores, const Expr& step, bool may_hide) const {
    const Table masks = op_.has_mask ? load_masks(scores, first_key(step)) : Table{};
    scores.accumulate([&](int i, int k) { return query_factor_.matrix(i, k); },
                      [&](int j, int k) { return key_factor_.matrix(j, k, buffer_of(step)); }, tiling_.head_matrices);
    if (!scales_late()) {
      Table table = scores.get();
      for (size_t row = 0; row < table.size(); ++row) {
        for (size_t column = 0; column < table[row].size(); ++column) {
          F32& score = table[row][column];
          score = score * static_cast<float>(op_.scale);
          if (op_.has_mask) score = masked(op_, score, masks[row][column]);
        }
      }
      scores.set(table);
    }
    if (may_hide) hide_unseen_keys(scores, first_key(step));
    return scores.get();
  }

  /// Totals are summed across threads only at the end.
  void attend(const Expr& step, bool may_hide) const {
    const FragmentSums scores(context_, rows_, keys_);
    Table weights = scores_of(scores, step, may_hide);
    Table sums = result_.get();
    for (size_t row = 0; row < weights.size(); ++row) {
      // A NaN may be lost here, but it reaches the result through its own weight.
      F32 peak = peaks_[row].get();
      for (const F32 score : weights[row]) peak = max(peak, score);
      peak = across_row(peak, Combine::max);
      const F32 shrink = weigh(peaks_[row].get(), peak);
      F32 total = totals_[row].get() * shrink;
      for (F32& score : weights[row]) {
        score = weigh(score, peak);
        total = total + score;
      }
      for (F32& sum : sums[row]) sum = sum * shrink;
      peaks_[row].set(peak);
      totals_[row].set(total);
    }
    result_.set(sums);
    result_.accumulate([&](int i, int k) { return scores.as_factor(weights, i, k); },
                       [&](int j, int k) { return value_factor_.matrix(j, k, buffer_of(step)); }, tiling_.key_matrices);
  }

  /// This slice's share of the result. It leaves shared memory free if there are several.
  Table normalized() const {
    std::vector<F32> own_peaks;
    std::vector<F32> own_totals;
    for (size_t row = 0; row < peaks_.size(); ++row) {
      own_peaks.push_back(peaks_[row].get());
      own_totals.push_back(across_row(totals_[row].get(), Combine::sum));
    }
    const int64_t threads = tiling_.threads();
    const int64_t in_slice = threads / tiling_.key_slices;
    const auto place = [&](size_t row, const Expr& thread) {
      return shader_.value(thread + threads * static_cast<int64_t>(row / 2));
    };
    if (tiling_.key_slices > 1) {
      if (is_shared()) shader_.barrier();
      for (size_t row = 0; row < peaks_.size(); row += 2) {
        std::vector<U32> words;
        for (const F32 value : {own_peaks[row], own_totals[row], own_peaks[row + 1], own_totals[row + 1]})
          words.push_back(shader::bitcast<uint32_t>(value));
        memory_.store(place(row, context_.thread()), words);
      }
      shader_.barrier();
    }
    Table sums = result_.get();
    for (size_t row = 0; row < sums.size(); ++row) {
      F32 factor = inverse_total(op_, own_totals[row]);
      if (tiling_.key_slices > 1) {
        std::vector<std::pair<F32, F32>> parts;
        F32 peak = own_peaks[row];
        for (int64_t slice = 0; slice < tiling_.key_slices; ++slice) {
          const std::vector<U32> words = memory_.load(place(row, context_.thread() % in_slice + slice * in_slice));
          parts.emplace_back(shader::bitcast<float>(words[row % 2 * 2]),
                             shader::bitcast<float>(words[row % 2 * 2 + 1]));
          peak = max(peak, parts.back().first);
        }
        F32 total = shader_.f32(0);
        for (const auto& [their_peak, their_total] : parts) total = fma(their_total, weigh(their_peak, peak), total);
        factor = weigh(own_peaks[row], peak) * inverse_total(op_, total);
      }
      for (F32& sum : sums[row]) sum = sum * factor;
    }
    if (tiling_.key_slices > 1) shader_.barrier();
    return sums;
  }

  Context& context_;
  Shader& shader_;
  const op::Attention& op_;
  const FragmentAttentionTiling& tiling_;
  shader::Shared memory_;
  Index batch_;
  Index worker_;  ///< The subgroup's slice, and its place among that slice's.
  FragmentAxis rows_, head_, keys_, features_;
  FragmentFactor query_factor_, key_factor_, value_factor_;
  FragmentSums result_;
  Expr first_query_;
  std::vector<shader::Variable<float>> peaks_, totals_;
};

}  // namespace

std::vector<Recipe> fragment_attention_recipes(const Problem& problem, double flops) {
  std::vector<Recipe> recipes;
  for (const FragmentAttentionTiling& tiling : fragment_attention_tilings(problem)) {
    Stage stage{static_cast<uint32_t>(tiling.threads()), element_count(tiling.grid(problem)),
                [tiling](Context& context) { Writer(context, tiling).write(); }};
    stage.uses_subgroups = stage.uses_matrices = stage.knows_fragments = true;
    recipes.push_back({fmt::format("fragments {}x{} by {}x{}", tiling.queries(), tiling.keys(), tiling.query_workers,
                                   tiling.key_slices),
                       {std::move(stage)},
                       {},
                       flops});
  }
  return recipes;
}

}  // namespace pumice::kernels

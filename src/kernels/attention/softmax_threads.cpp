// The online softmax for any device: scores are handed to threads, and come back as a tile of weights.
#include "kernels/attention/attention.h"
#include "kernels/rows/team.h"

namespace pumice::kernels {
namespace {

class ThreadSoftmax final : public OnlineSoftmax {
 public:
  ThreadSoftmax(const AttentionBlock& block, Product& result)
      : block_(block),
        shader_(block.context.shader()),
        result_(result),
        weights_(block.context, block.memory, block.tiling.keys_base(), block.tiling.weights),
        thread_map_(block.tiling.score_thread_map()),
        team_(block.context, thread_map_.team, 1, block.tiling.shuffles) {
    for (const Fragment& fragment :
         Product::make(block.context, block.tiling.scores, block.memory)->places(thread_map_)) {
      if (!rows_.empty() && rows_.back() == fragment.row) continue;
      rows_.push_back(fragment.row);
      peaks_.emplace_back(shader_.f32(lowest_score));
      totals_.emplace_back(shader_.f32(0));
    }
  }

  void add(Product& scores, const Expr& first_key, const Tile& values) override {
    // The weights overwrite the keys. Staging the sums has its own barrier.
    if (!block_.tiling.scores.stages_sums()) shader_.barrier();
    std::vector<Fragment> fragments = scores.collect(thread_map_);
    for (Fragment& fragment : fragments) scale_and_mask(fragment, first_key);
    result_.scale_rows(rows_, weigh(fragments), thread_map_, block_.tiling.scale_base());
    result_.accumulate(weights_, values);
  }

  void normalize() override {
    std::vector<F32> factors;
    for (const shader::Variable<float>& total : totals_) factors.push_back(total.get());
    factors = team_.reduce(factors, Combine::sum);
    for (F32& total : factors) total = inverse_total(block_.op(), total);
    result_.scale_rows(rows_, factors, thread_map_, block_.tiling.scale_base());
  }

 private:
  void scale_and_mask(Fragment& fragment, const Expr& first_key) const {
    Context& context = block_.context;
    const auto vector_width = static_cast<int>(fragment.values.size());
    for (int component = 0; component < vector_width; ++component) {
      const Expr key = first_key + fragment.column + component;
      F32 score = fragment.values[component] * static_cast<float>(block_.op().scale);
      if (block_.op().has_mask) {
        score = masked(block_.op(), score,
                       load_mask(context, block_.index(fragment.row,
                                                       context.clamped_component(key - component, component,
                                                                                 vector_width, block_.key_count()))));
      }
      Bool visible = shader_.less(key, block_.key_count());
      if (block_.op().causal) visible = visible && shader_.non_negative(block_.first_query + fragment.row - key);
      fragment.values[component] = select(visible, score, hidden_score);
    }
  }

  /// Turns scores into the tile of weights. Returns the factor by which each row's earlier sums must shrink.
  std::vector<F32> weigh(std::vector<Fragment>& scores) {
    const size_t in_row = scores.size() / rows_.size();
    Team::Values peaks;
    for (const shader::Variable<float>& peak : peaks_) peaks.push_back(Element::of(peak.get()));
    for (size_t i = 0; i < scores.size(); ++i) {
      for (const F32 score : scores[i].values) peaks[i / in_row] = Element::of(max(peaks[i / in_row].f32(), score));
    }
    // A NaN may be lost here, but it reaches the result through its own weight.
    peaks = team_.reduce(peaks, [](Team::Values a, const Team::Values& b) {
      for (size_t i = 0; i < a.size(); ++i) a[i] = Element::of(max(a[i].f32(), b[i].f32()));
      return a;
    });
    std::vector<F32> factors;
    for (size_t row = 0; row < rows_.size(); ++row) {
      const F32 peak = peaks[row].f32();
      factors.push_back(call(shader::Builtin::exp, peaks_[row].get() - peak));
      F32 total = totals_[row].get() * factors.back();
      for (Fragment& fragment : std::span(scores).subspan(row * in_row, in_row)) {
        for (F32& value : fragment.values) {
          value = call(shader::Builtin::exp, value - peak);
          total = total + value;
        }
        shader_.when(fragment.valid, [&] { weights_.put(fragment.row, fragment.column, fragment.values); });
      }
      peaks_[row].set(peak);
      totals_[row].set(total);
    }
    return factors;
  }

  const AttentionBlock& block_;
  Shader& shader_;
  Product& result_;
  Tile weights_;
  ThreadMap thread_map_;
  Team team_;
  std::vector<Expr> rows_;
  std::vector<shader::Variable<float>> peaks_, totals_;
};

}  // namespace

std::unique_ptr<OnlineSoftmax> softmax_in_threads(const AttentionBlock& block, Product& result) {
  return std::make_unique<ThreadSoftmax>(block, result);
}

}  // namespace pumice::kernels

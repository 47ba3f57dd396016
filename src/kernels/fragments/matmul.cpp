#include "kernels/fragments/matmul.h"

#include <map>

#include "kernels/fragments/factor.h"
#include "kernels/fragments/sums.h"
#include "kernels/matmul/block.h"

namespace pumice::kernels {
namespace {

class FragmentWriter {
 public:
  FragmentWriter(Context& context, const FragmentTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        tiling_(tiling),
        memory_(shader_, tiling.shared_vectors, 4),
        block_(context, tiling.rows(), tiling.columns(), tiling.depth(), tiling.split_k),
        worker_(unflatten(context.thread() / tiling.subgroup_size,
                          {tiling.k_slices, tiling.row_workers, tiling.column_workers})),
        rows_(context.problem().capabilities, sum_rows, tiling.row_matrices, 1),
        columns_(context.problem().capabilities, sum_columns, tiling.column_matrices, 4),
        depth_(context.problem().capabilities, {MatrixUse::a, false}, tiling.depth_matrices, 2),
        left_(context, MatrixUse::a, rows_, depth_, true, sharing(true)),
        right_(context, MatrixUse::b, columns_, depth_, true, sharing(false)),
        sums_(context, rows_, columns_) {
    for (size_t piece = 0; context.fuses_norm() && piece < left_.pieces().size(); ++piece) {
      for (int element = 0; element < fragment_elements; ++element) {
        if (!moments_.contains(moments_key(piece, element)))
          moments_.emplace(moments_key(piece, element),
                           Moments{piece, shader::Variable(shader_.f32(0)), shader::Variable(shader_.f32(0))});
      }
    }
  }

  void write() {
    const int last_set = tiling_.runs_ahead ? run_ahead_to_last() : advance_to_last();
    const int norm_vectors = context_.fuses_norm() ? tiling_.norm_parts() * tiling_.rows() : 0;
    const Slices slices{tiling_.k_slices, &memory_, tiling_.shared_vectors - 1 - norm_vectors};
    block_.prefetch_epilogue(in_block(sums_.places(slices)), sums_.run());
    multiply(block_.steps() - 1, last_set);
    if (is_shared() && (tiling_.k_slices > 1 || context_.fuses_norm())) shader_.barrier();
    if (context_.fuses_norm()) publish_moments(slices.vectors);
    std::vector<Fragment> fragments = in_block(sums_.collect(sums_.get(), slices));
    if (context_.fuses_norm()) normalize(fragments, slices.vectors);
    block_.finish(std::move(fragments), memory_, tiling_.shared_vectors - 1);
  }

 private:
  /// Of the elements of one row that this thread has loaded.
  struct Moments {
    size_t piece;
    shader::Variable<float> sum, squares;
  };

  const Expr& slice() const { return worker_[0]; }
  Expr first_row() const { return worker_[1] * rows_.length(); }
  Expr first_column() const { return worker_[2] * columns_.length(); }
  bool is_shared() const { return tiling_.shares_left || tiling_.shares_right; }
  Expr buffer_of(const Expr& step) const {
    return step % tiling_.buffers * (tiling_.left_vectors() + tiling_.right_vectors());
  }

  Sharing sharing(bool is_left) const {
    if (!(is_left ? tiling_.shares_left : tiling_.shares_right)) return {};
    const int owners = is_left ? tiling_.row_workers : tiling_.column_workers;
    const int vectors = (is_left ? tiling_.left_vectors() : tiling_.right_vectors()) / owners / tiling_.k_slices;
    return {&memory_, is_left ? tiling_.column_workers : tiling_.row_workers, worker_[is_left ? 2 : 1],
            (slice() * owners + worker_[is_left ? 1 : 2]) * vectors + (is_left ? 0 : tiling_.left_vectors())};
  }

  TileWindow left_at(const Expr& step) const { return block_.left_at(step, first_row(), slice() * depth_.length()); }
  TileWindow right_at(const Expr& step) const {
    return block_.right_at(step, first_column(), slice() * depth_.length());
  }

  void prefetch(const Expr& step) const {
    left_.prefetch(left_at(step));
    right_.prefetch(right_at(step));
  }

  void load(const Expr& step, int set) const {
    const FragmentFactor::Observer add_moments = [&](size_t piece, int element, const Index& index, Bool valid) {
      const F32 x = select(valid, context_.load_norm_input(index), 0.0F);
      const Moments& moments = moments_.at(moments_key(piece, element));
      moments.sum.set(moments.sum.get() + x);
      moments.squares.set(fma(x, x, moments.squares.get()));
    };
    left_.load(left_at(step), set, context_.fuses_norm() ? add_moments : nullptr);
    right_.load(right_at(step), set);
  }

  void share(const Expr& step, int set) const {
    if (is_shared() && tiling_.buffers == 1 && step != 0) shader_.barrier();
    left_.share(set, buffer_of(step));
    right_.share(set, buffer_of(step));
  }

  void wait_for_shared() const {
    if (is_shared()) shader_.barrier();
  }

  void multiply(const Expr& step, int set) const {
    sums_.accumulate([&](int i, int k) { return left_.matrix(i, k, buffer_of(step), set); },
                     [&](int j, int k) { return right_.matrix(j, k, buffer_of(step), set); }, tiling_.depth_matrices);
  }

  /// The next factors travel to registers while the present ones are multiplied. Both of these leave the last step to
  /// do, and return the set of its factors.
  int advance_to_last() const {
    prefetch(0);
    load(0, 0);
    share(0, 0);
    wait_for_shared();
    const Expr count = block_.steps() - 1;
    shader_.repeat(
        count,
        [&](const Expr& step) {
          prefetch(step + 1);
          multiply(step, 0);
          load(step + 1, 0);
          share(step + 1, 0);
          wait_for_shared();
        },
        unrolling_for(count));
    return 0;
  }

  int run_ahead_to_last() const {
    const int64_t last = block_.steps().value() - 1;
    const auto advance = [&](const Expr& step, int set, bool loads) {
      multiply(step, set);
      share(step + 1, 1 - set);
      if (loads) load(step + 2, set);
      wait_for_shared();
    };
    load(0, 0);
    load(1, 1);
    share(0, 0);
    wait_for_shared();
    const int64_t rounds = (last - 1) / 2;
    shader_.repeat(
        rounds,
        [&](const Expr& round) {
          for (int set = 0; set < 2; ++set) advance(round * 2 + set, set, true);
        },
        shader::Unroll::never);
    for (int64_t step = 2 * rounds; step < last; ++step) advance(step, static_cast<int>(step % 2), step + 2 <= last);
    return static_cast<int>(last % 2);
  }

  std::vector<Fragment> in_block(std::vector<Fragment> fragments) const {
    for (Fragment& fragment : fragments) {
      fragment.row = fragment.row + first_row();
      fragment.column = fragment.column + first_column();
    }
    return fragments;
  }

  /// Pieces that are known to lie in the same rows have the same moments.
  std::pair<int64_t, int> moments_key(size_t piece, int element) const {
    return {tiling_.shares_left ? static_cast<int64_t>(piece) : left_.pieces()[piece].line_matrix.value(),
            rows_.of_element(left_.line_side(), element)};
  }

  void publish_moments(int base) const {
    const Expr lane = context_.thread() % tiling_.subgroup_size;
    for (const auto& [key, moments] : moments_) {
      std::vector<U32> words(4, shader_.u32(0));
      for (size_t which = 0; which < 2; ++which) {
        F32 total = (which == 0 ? moments.sum : moments.squares).get();
        for (const uint32_t bit : depth_.thread_bits(left_.depth_side()))
          total = total + shader::bitcast<float>(shader_.shuffle_xor(shader::bitcast<uint32_t>(total), bit));
        words[which] = shader::bitcast<uint32_t>(total);
      }
      const FragmentFactor::Piece& piece = left_.pieces()[moments.piece];
      const Expr row =
          first_row() + rows_.of_matrix(piece.line_matrix) + rows_.of_thread(left_.line_side(), lane) + key.second;
      const Expr part =
          slice() * (tiling_.norm_parts() / tiling_.k_slices) + (tiling_.shares_left ? piece.depth_matrix / 2 : 0);
      const Expr twins = depth_.of_thread(left_.depth_side(), lane) + (tiling_.shares_left ? 0 : worker_[2]);
      shader_.when(piece.is_own && shader_.less(twins, 1),
                   [&] { memory_.store(shader_.value(part * tiling_.rows() + row + base), words); });
    }
    // Joining the slices has a barrier of its own.
    if (tiling_.k_slices == 1) shader_.barrier();
  }

  void normalize(std::vector<Fragment>& fragments, int base) const {
    F32 factor;
    for (size_t i = 0; i < fragments.size(); ++i) {
      if (i == 0 || fragments[i].row != fragments[i - 1].row) {
        F32 sum = shader_.f32(0);
        F32 squares = sum;
        for (int part = 0; part < tiling_.norm_parts(); ++part) {
          const std::vector<U32> words = memory_.load(shader_.value(part * tiling_.rows() + fragments[i].row + base));
          sum = sum + shader::bitcast<float>(words[0]);
          squares = squares + shader::bitcast<float>(words[1]);
        }
        factor = context_.norm_factor(sum, squares);
      }
      for (F32& value : fragments[i].values) value = value * factor;
    }
  }

  Context& context_;
  Shader& shader_;
  const FragmentTiling& tiling_;
  shader::Shared memory_;
  MatmulBlock block_;
  Index worker_;  ///< The subgroup's slice, row and column.
  FragmentAxis rows_, columns_, depth_;
  FragmentFactor left_, right_;
  FragmentSums sums_;
  std::map<std::pair<int64_t, int>, Moments> moments_;
};

}  // namespace

std::vector<Recipe> fragment_recipes(const Problem& problem) {
  std::vector<Recipe> recipes;
  for (const FragmentTiling& tiling : fragment_tilings(problem)) {
    Stage stage{.threads = static_cast<uint32_t>(tiling.threads()),
                .body = [tiling](Context& context) { FragmentWriter(context, tiling).write(); }};
    stage.uses_subgroups = stage.uses_matrices = stage.knows_fragments = true;
    stage.fuses_norm = tiling.fuses_norm;
    recipes.push_back(
        MatmulBlock::recipe(problem, tiling.name(), stage, tiling.rows(), tiling.columns(), tiling.split_k));
  }
  return recipes;
}

}  // namespace pumice::kernels

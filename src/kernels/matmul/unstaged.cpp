#include "kernels/matmul/unstaged.h"

#include "kernels/access/context.h"
#include "kernels/matmul/half_sums.h"
#include "shader/halves.h"

namespace pumice::kernels {
namespace {

using shader::Halves;
using Arithmetic = UnstagedTiling::Arithmetic;

class UnstagedWriter {
 public:
  UnstagedWriter(Context& context, const UnstagedTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        tiling_(tiling),
        shape_(context.problem().node().shape),
        depth_count_(context.problem().operand(0).shape.back()),
        batch_(context.unravel(context.group(), tiling.grid(context.problem()))) {
    const int row_workers = tiling.threads / tiling.column_workers;
    first_column_ = (batch_.back() * tiling.column_workers + context.thread() % tiling.column_workers) * tiling.columns;
    batch_.pop_back();
    first_row_ = (batch_.back() * row_workers + context.thread() / tiling.column_workers) * tiling.rows;
    batch_.pop_back();
  }

  void write() {
    shader_.when(shader_.less(first_row_, row_count()) && shader_.less(first_column_, shape_.back()), [&] {
      place_tile();
      store(tiling_.multiplies_bytes() ? sum_bytes() : tiling_.sums_halves() ? sum_halves() : sum_floats());
    });
  }

 private:
  using Body = std::function<void(const Expr& depth)>;

  const Expr& row_count() const { return shape_[shape_.size() - 2]; }
  int sum_count() const { return tiling_.rows * tiling_.columns; }

  /// Whether the last tile of rows moves back to end with the result, and so overlaps the one before.
  bool overlaps() const {
    return row_count().divisor() % tiling_.rows != 0 && proves_less_equal(tiling_.rows, row_count());
  }

  /// Otherwise rows and columns beyond the result repeat its last, which takes an address for each.
  void place_tile() {
    for (int i = 0; i < tiling_.rows; ++i) {
      rows_.push_back(overlaps() ? min(first_row_, row_count() - tiling_.rows) + i
                                 : context_.clamped_component(first_row_, i, tiling_.rows, row_count()));
    }
    const int together = columns_together();
    for (int j = 0; j < tiling_.columns; ++j)
      columns_.push_back(
          context_.clamped_component(first_column_ + j / together * together, j % together, together, shape_.back()));
  }

  int columns_together() const {
    int together = tiling_.columns;
    while (shape_.back().divisor() % together != 0) together /= 2;
    return together;
  }

  Index index(const Expr& row, const Expr& column) const {
    Index result = batch_;
    result.insert(result.end(), {row, column});
    return result;
  }

  /// Calls `body` with the first depth of each run of `length`. A loop of its own for each period keeps divisions and
  /// padding tests out of the inner loops.
  void for_each_run(int64_t length, const Body& body) {
    const bool is_periodic = tiling_.period != 0;
    const Expr period = is_periodic ? tiling_.period : depth_count_;
    shader_.repeat(
        is_periodic ? ceil_div(depth_count_, period) : 1,
        [&](const Expr& outer) {
          shader_.repeat(
              ceil_div(period, length), [&](const Expr& inner) { body(outer * period + inner * length); },
              shader::Unroll::never);
        },
        shader::Unroll::never);
  }

  /// Element `k` of the step at `depth`, of a row of the left factor or a column of the right; 0 beyond the depth.
  F32 factor(int operand, const Expr& line, const Expr& depth, int k) const {
    const Expr at = context_.clamped_component(depth, k, tiling_.step, depth_count_);
    // A dynamic depth may be 0, but then no loop runs.
    const F32 value = context_.load(operand, operand == 0 ? index(line, at) : index(at, line)).f32();
    return select(shader_.less(depth + (depth_count_.divisor() % tiling_.step == 0 ? 0 : k), depth_count_), value,
                  0.0F);
  }

  template <class T>
  std::vector<shader::Variable<T>> zeros(int count) const {
    std::vector<shader::Variable<T>> variables;
    variables.reserve(count);
    for (int i = 0; i < count; ++i) variables.emplace_back(shader::Operand<T>(0).in(shader_));
    return variables;
  }

  static std::vector<F32> values_of(const std::vector<shader::Variable<float>>& sums) {
    std::vector<F32> values;
    values.reserve(sums.size());
    for (const shader::Variable<float>& sum : sums) values.push_back(sum.get());
    return values;
  }

  std::vector<F32> sum_floats() {
    const std::vector<shader::Variable<float>> sums = zeros<float>(sum_count());
    for_each_run(tiling_.step, [&](const Expr& depth) {
      std::vector<F32> values = values_of(sums);
      for (int k = 0; k < tiling_.step; ++k) {
        std::vector<F32> right;
        for (const Expr& column : columns_) right.push_back(factor(1, column, depth, k));
        for (int i = 0; i < tiling_.rows; ++i) {
          const F32 left = factor(0, rows_[i], depth, k);
          for (int j = 0; j < tiling_.columns; ++j)
            values[i * tiling_.columns + j] = fma(left, right[j], values[i * tiling_.columns + j]);
        }
      }
      for (int i = 0; i < sum_count(); ++i) sums[i].set(values[i]);
    });
    return values_of(sums);
  }

  Halves pair(F32 low, F32 high) const {
    const GpuFamily& family = context_.problem().family();
    return shader::as_halves(pack_rounded(family, low, high), family.has_half_registers);
  }

  void add_half_products(std::vector<Halves>& partial, const Expr& depth) const {
    const bool is_across = tiling_.arithmetic == Arithmetic::halves_across;
    const size_t in_row = partial.size() / tiling_.rows;
    for (int k = 0; k < tiling_.step; k += 2) {
      std::vector<Halves> left;
      for (const Expr& row : rows_) left.push_back(pair(factor(0, row, depth, k), factor(0, row, depth, k + 1)));
      for (int half = 0; half < (is_across ? 2 : 1); ++half) {
        for (size_t j = 0; j < in_row; ++j) {
          const Halves right = is_across ? pair(factor(1, columns_[2 * j], depth, k + half),
                                                factor(1, columns_[2 * j + 1], depth, k + half))
                                         : pair(factor(1, columns_[j], depth, k), factor(1, columns_[j], depth, k + 1));
          for (int i = 0; i < tiling_.rows; ++i)
            partial[i * in_row + j] = fma(is_across ? splat(left[i], half) : left[i], right, partial[i * in_row + j]);
        }
      }
    }
  }

  /// The longest run that the period is a whole number of. Without a period, the last run may end in zeros.
  int64_t half_run() const {
    const int longest = longest_half_run * (tiling_.arithmetic == Arithmetic::halves_along ? 2 : 1);
    const int64_t whole = tiling_.period != 0 ? tiling_.period : depth_count_.divisor();
    for (int length = longest; length >= (tiling_.period != 0 ? 1 : longest / 2); length -= tiling_.step) {
      if (whole % length == 0) return length;
    }
    return depth_count_.is_constant()
               ? std::min<int64_t>(longest, ceil_div(depth_count_, tiling_.step).value() * tiling_.step)
               : longest;
  }

  std::vector<F32> sum_halves() {
    const bool is_across = tiling_.arithmetic == Arithmetic::halves_across;
    const std::vector<shader::Variable<float>> sums = zeros<float>(sum_count());
    const int64_t run = std::max<int64_t>(half_run(), tiling_.step);
    for_each_run(run, [&](const Expr& first) {
      std::vector<shader::HalvesVariable> partial;
      for (int i = 0; i < sum_count() / (is_across ? 2 : 1); ++i) partial.emplace_back(shader::zero_halves(shader_));
      shader_.repeat(
          run / tiling_.step,
          [&](const Expr& number) {
            std::vector<Halves> values;
            values.reserve(partial.size());
            for (const shader::HalvesVariable& sum : partial) values.push_back(sum.get());
            add_half_products(values, first + number * tiling_.step);
            for (size_t i = 0; i < values.size(); ++i) partial[i].set(values[i]);
          },
          shader::Unroll::never);
      for (int i = 0; i < sum_count(); ++i) {
        const Halves both = partial[is_across ? i / 2 : i].get();
        sums[i].set(is_across ? sums[i].get() + widen(both, i % 2) : sums[i].get() + widen(both, 0) + widen(both, 1));
      }
    });
    return values_of(sums);
  }

  /// The depth is a whole number of steps.
  U32 four_bytes(int operand, const Expr& line, const Expr& depth) const {
    std::vector<Index> four;
    for (int k = 0; k < 4; ++k) four.push_back(operand == 0 ? index(line, depth + k) : index(depth + k, line));
    return context_.load_bytes(operand, four, shader_.boolean(true), Fetch::value);
  }

  std::vector<F32> sum_bytes() {
    constexpr uint32_t sign_bits = 0x80808080U;
    const bool is_mixed = tiling_.arithmetic == Arithmetic::mixed_bytes;
    const std::vector<shader::Variable<int32_t>> sums = zeros<int32_t>(sum_count());
    // What the offset of 128 adds to each sum of a row.
    const std::vector<shader::Variable<int32_t>> excess = zeros<int32_t>(tiling_.rows);
    for_each_run(tiling_.step, [&](const Expr& depth) {
      for (int k = 0; k < tiling_.step; k += 4) {
        for (int i = 0; i < tiling_.rows; ++i) {
          const U32 left = four_bytes(0, rows_[i], depth + k);
          if (is_mixed) excess[i].set(excess[i].get() + dot_mixed_bytes(left, shader_.u32(sign_bits)));
          for (int j = 0; j < tiling_.columns; ++j) {
            const U32 right = four_bytes(1, columns_[j], depth + k);
            const shader::Variable<int32_t>& sum = sums[i * tiling_.columns + j];
            sum.set(sum.get() + (is_mixed ? dot_mixed_bytes(left, right ^ sign_bits) : dot_bytes(left, right)));
          }
        }
      }
    });
    std::vector<F32> values;
    values.reserve(sums.size());
    for (int i = 0; i < sum_count(); ++i) values.push_back(to_float(sums[i].get() - excess[i / tiling_.columns].get()));
    return values;
  }

  /// A branch for each vector, so that the fused work of one alone is in registers at a time.
  void store(const std::vector<F32>& sums) {
    const int together = std::min(columns_together(), 4);
    for (int i = 0; i < tiling_.rows; ++i) {
      for (int first = 0; first < tiling_.columns; first += together) {
        const Bool is_own_row =
            overlaps() ? shader_.less(first_row_, rows_[i] + 1) : shader_.less(first_row_ + i, row_count());
        shader_.when(is_own_row && shader_.less(first_column_ + first, shape_.back()), [&] {
          std::vector<Index> indices;
          std::vector<Element> values;
          for (int j = first; j < first + together; ++j) {
            indices.push_back(index(rows_[i], columns_[j]));
            values.push_back(convert(Element::of(sums[i * tiling_.columns + j]), context_.problem().node().dtype));
          }
          context_.store(indices, values);
        });
      }
    }
  }

  Context& context_;
  Shader& shader_;
  const UnstagedTiling& tiling_;
  const Shape& shape_;
  const Expr& depth_count_;
  Index batch_;
  Expr first_row_, first_column_;
  Index rows_, columns_;
};

}  // namespace

std::vector<Recipe> unstaged_recipes(const Problem& problem) {
  std::vector<Recipe> recipes;
  for (const UnstagedTiling& tiling : unstaged_tilings(problem)) {
    Stage stage{static_cast<uint32_t>(tiling.threads), element_count(tiling.grid(problem)),
                [tiling](Context& context) { UnstagedWriter(context, tiling).write(); }};
    stage.reads_texels = tiling.reads_texels;
    recipes.push_back({tiling.name(), {std::move(stage)}});
  }
  return recipes;
}

}  // namespace pumice::kernels

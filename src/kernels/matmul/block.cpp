#include "kernels/matmul/block.h"

#include "kernels/matmul/split_k.h"

namespace pumice::kernels {
namespace {

constexpr int partial_sums = 0;
constexpr int split_counters = 1;

}  // namespace

MatmulBlock::MatmulBlock(Context& context, int rows, int columns, int depth, int split_k)
    : context_(context),
      shader_(context.shader()),
      shape_(context.problem().node().shape),
      rows_(rows),
      columns_(columns),
      depth_(depth),
      split_k_(split_k),
      block_(context.group() / split_k),
      part_(context.group() % split_k) {
  const Shape grid = block_grid(shape_, {rows, columns});
  batch_ = context.unravel(block_, grid);
  first_row_ = first_own_row_ = batch_[grid.size() - 2] * rows;
  first_column_ = batch_.back() * columns;
  batch_.resize(grid.size() - 2);
}

Recipe MatmulBlock::recipe(const Problem& problem, std::string name, Stage stage, int rows, int columns, int split_k) {
  const Expr blocks = element_count(block_grid(problem.node().shape, {rows, columns}));
  stage.groups = blocks * split_k;
  Recipe recipe{std::move(name), {std::move(stage)}};
  if (split_k > 1)
    recipe.temporaries = {{problem.now(blocks) * split_k * rows * columns * 4}, {problem.now(blocks) * 4, true}};
  return recipe;
}

Expr MatmulBlock::steps() const {
  return max(ceil_div(ceil_div(context_.problem().operand(0).shape.back(), depth_), split_k_), 1);
}

TileWindow MatmulBlock::left_at(const Expr& step, const Expr& row, const Expr& depth) const {
  return {0, batch_, true, first_row_ + row, (part_ * steps() + step) * depth_ + depth};
}

TileWindow MatmulBlock::right_at(const Expr& step, const Expr& column, const Expr& depth) const {
  return {1, batch_, false, first_column_ + column, (part_ * steps() + step) * depth_ + depth};
}

void MatmulBlock::stay_within_rows() {
  const Expr last_start = row_count() - rows_;
  if (proves_less_equal(0, last_start)) first_row_ = context_.clamped(first_row_, last_start + 1);
}

void MatmulBlock::finish(std::vector<Fragment> fragments, const shader::Shared& memory, int flag) const {
  if (split_k_ == 1) return store(fragments);
  publish(fragments);
  shader_.when(is_last_split(context_, split_counters, block_, split_k_, memory, flag), [&] {
    sum_parts(fragments);
    store(fragments);
  });
}

/// `vector_width` neighbours from `column` on, moved into range.
std::vector<Index> MatmulBlock::indices(const Expr& row, const Expr& column, int vector_width) const {
  std::vector<Index> result(vector_width, batch_);
  const Expr first =
      context_.clamped((first_column_ + column) / vector_width, shape_.back() / vector_width) * vector_width;
  for (int component = 0; component < vector_width; ++component) {
    result[component].insert(result[component].end(),
                             {context_.clamped(first_row_ + row, row_count()), first + component});
  }
  return result;
}

void MatmulBlock::prefetch_epilogue(const std::vector<Fragment>& fragments, int vector_width) const {
  if (fragments.size() * vector_width > 32 || shape_.back().divisor() % vector_width != 0) return;
  for (const Fragment& fragment : fragments) {
    for (const Index& index : indices(fragment.row, fragment.column, vector_width)) context_.prefetch_for_store(index);
  }
}

void MatmulBlock::store(const std::vector<Fragment>& fragments) const {
  for (const Fragment& fragment : fragments) {
    auto together = static_cast<int>(fragment.values.size());
    while (shape_.back().divisor() % together != 0) together /= 2;
    for (int first = 0; first < static_cast<int>(fragment.values.size()); first += together) {
      const std::vector<Index> at = indices(fragment.row, fragment.column + first, together);
      std::vector<Element> values;
      for (int component = 0; component < together; ++component)
        values.push_back(convert(Element::of(fragment.values[first + component]), context_.problem().node().dtype));
      const Bool inside = shader_.less(first_row_ + fragment.row, row_count()) &&
                          shader_.non_negative(first_row_ + fragment.row - first_own_row_) &&
                          shader_.less(first_column_ + fragment.column + first, shape_.back());
      // Outside the branch, the reads of all fragments can be in flight together.
      for (const Index& index : at) context_.prefetch_for_store(index);
      shader_.when(fragment.valid && inside, [&] { context_.store(at, values); });
    }
  }
}

U32 MatmulBlock::partial_position(const Expr& part, const Fragment& fragment, size_t component) const {
  return shader_.value((((block_ * split_k_ + part) * rows_ + fragment.row) * columns_ + fragment.column +
                        static_cast<int64_t>(component)) /
                       4);
}

void MatmulBlock::publish(const std::vector<Fragment>& fragments) const {
  const BufferView partials = context_.temporary(partial_sums, Usage::coherent);
  for (const Fragment& fragment : fragments) {
    shader_.when(fragment.valid, [&] {
      for (size_t first = 0; first < fragment.values.size(); first += 4) {
        std::vector<U32> words;
        for (size_t component = first; component < first + 4; ++component)
          words.push_back(shader::bitcast<uint32_t>(fragment.values[component]));
        partials.store(partial_position(part_, fragment, first), words);
      }
    });
  }
}

/// Adds the parts in their own order, whichever came last, so the bits never change.
void MatmulBlock::sum_parts(std::vector<Fragment>& fragments) const {
  const BufferView partials = context_.temporary(partial_sums, Usage::coherent);
  for (Fragment& fragment : fragments) {
    for (size_t first = 0; first < fragment.values.size(); first += 4) {
      for (int part = 0; part < split_k_; ++part) {
        size_t component = first;
        for (const U32 word : partials.load(partial_position(part, fragment, first), 4)) {
          F32& sum = fragment.values[component++];
          sum = part == 0 ? shader::bitcast<float>(word) : sum + shader::bitcast<float>(word);
        }
      }
    }
  }
}

}  // namespace pumice::kernels

// Matrix products, and through a sliding-window view of the left factor, convolutions.
#include "kernels/kernel.h"
#include "kernels/matmul/matmul_tilings.h"
#include "kernels/matmul/product_matrices.h"
#include "kernels/matmul/split_k.h"
#include "kernels/matmul/unstaged.h"

namespace pumice::kernels {
namespace {

constexpr int partial_sums = 0;
constexpr int split_counters = 1;

class MatmulWriter {
 public:
  MatmulWriter(Context& context, const MatmulTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        tiling_(tiling),
        shape_(context.problem().node().shape),
        memory_(shader_, tiling.shared_vectors(), 4),
        block_(context.group() / tiling.split_k),
        part_(context.group() % tiling.split_k) {
    const Shape grid = block_grid(shape_, tiling.product);
    batch_ = context.unravel(block_, grid);
    first_row_ = first_own_row_ = batch_[grid.size() - 2] * tiling.product.rows;
    first_column_ = batch_.back() * tiling.product.columns;
    batch_.resize(grid.size() - 2);
  }

  void write() {
    const ThreadMap thread_map = choose_thread_map();
    std::vector<Fragment> fragments =
        tiling_.product.direct ? multiply_directly(thread_map) : multiply_tiles(thread_map);
    if (tiling_.split_k == 1) return store(fragments);
    publish(fragments);
    shader_.when(
        is_last_split(context_, split_counters, block_, tiling_.split_k, memory_, tiling_.shared_vectors() - 1), [&] {
          sum_parts(fragments);
          store(fragments);
        });
  }

 private:
  const Expr& row_count() const { return shape_[shape_.size() - 2]; }
  const Expr& depth_count() const { return context_.problem().operand(0).shape.back(); }
  Expr steps() const { return max(ceil_div(ceil_div(depth_count(), tiling_.left.depth), tiling_.split_k), 1); }
  Expr depth_at(const Expr& step) const { return (part_ * steps() + step) * tiling_.left.depth; }
  TileWindow left_at(const Expr& step) const { return {0, batch_, true, first_row_, depth_at(step)}; }
  TileWindow right_at(const Expr& step) const { return {1, batch_, false, first_column_, depth_at(step)}; }

  std::vector<Fragment> multiply_tiles(const ThreadMap& thread_map) {
    const Tile left(context_, memory_, 0, tiling_.left);
    const Tile right(context_, memory_, tiling_.left.vectors(), tiling_.right);
    const std::unique_ptr<Product> product = Product::make(context_, tiling_.product, memory_);
    const auto stage = [&](const Expr& step) {
      left.stage(left_at(step));
      right.stage(right_at(step));
      shader_.barrier();
    };
    const auto prefetch = [&](const Expr& step) {
      left.prefetch(left_at(step));
      right.prefetch(right_at(step));
    };
    // The next tiles travel to registers while the present ones are multiplied.
    prefetch(0);
    stage(0);
    shader_.repeat(
        steps() - 1,
        [&](const Expr& step) {
          prefetch(step + 1);
          product->accumulate(left, right);
          shader_.barrier();
          stage(step + 1);
        },
        unrolling_for(steps() - 1));
    prefetch_epilogue(product->places(thread_map), thread_map.vector_width);
    product->accumulate(left, right);
    if (tiling_.product.stages_sums()) shader_.barrier();
    return product->collect(thread_map);
  }

  std::vector<Fragment> multiply_directly(const ThreadMap& thread_map) {
    // Loads that need no clamping are much faster, so the last block moves back into range.
    const Expr last_start = row_count() - tiling_.product.rows;
    if (proves_less_equal(0, last_start)) first_row_ = context_.clamped(first_row_, last_start + 1);
    MatrixProduct product(context_, tiling_.product, memory_);
    // The driver overlaps the loads of steps that are unrolled together.
    int unroll = steps().is_constant() ? 8 : 1;
    while (steps().divisor() % unroll != 0) --unroll;
    shader_.repeat(steps() / unroll, [&](const Expr& round) {
      for (int i = 0; i < unroll; ++i)
        product.accumulate_directly(left_at(round * unroll + i), right_at(round * unroll + i));
    });
    return product.collect(thread_map);
  }

  ThreadMap choose_thread_map() const {
    const Group& group = context_.problem().group;
    const ProductShape& product = tiling_.product;
    const bool rows_adjoin = group.result_strides[shape_.size() - 2] == 1 && group.result_strides.back() != 1;
    const bool wide = size_of(group.destination.dtype) == 2 && shape_.back().divisor() % 8 == 0 &&
                      product.rows / tiling_.staging_passes * product.columns >= 8 * product.threads();
    return thread_map_for(product, wide ? 8 : 4, rows_adjoin ? 1 : (wide ? 4 : 8), tiling_.staging_passes, 0);
  }

  /// `vector_width` neighbours from `column` on, moved into range.
  std::vector<Index> indices(const Expr& row, const Expr& column, int vector_width) const {
    std::vector<Index> result(vector_width, batch_);
    const Expr first =
        context_.clamped((first_column_ + column) / vector_width, shape_.back() / vector_width) * vector_width;
    for (int component = 0; component < vector_width; ++component) {
      result[component].insert(result[component].end(),
                               {context_.clamped(first_row_ + row, row_count()), first + component});
    }
    return result;
  }

  void prefetch_epilogue(const std::vector<Fragment>& fragments, int vector_width) {
    if (fragments.size() * vector_width > 32 || shape_.back().divisor() % vector_width != 0) return;
    for (const Fragment& fragment : fragments) {
      for (const Index& index : indices(fragment.row, fragment.column, vector_width))
        context_.prefetch_for_store(index);
    }
  }

  void store(const std::vector<Fragment>& fragments) {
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

  U32 partial_position(const Expr& part, const Fragment& fragment, size_t component) const {
    const ProductShape& product = tiling_.product;
    return shader_.value((((block_ * tiling_.split_k + part) * product.rows + fragment.row) * product.columns +
                          fragment.column + static_cast<int64_t>(component)) /
                         4);
  }

  void publish(const std::vector<Fragment>& fragments) {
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
  void sum_parts(std::vector<Fragment>& fragments) {
    const BufferView partials = context_.temporary(partial_sums, Usage::coherent);
    for (Fragment& fragment : fragments) {
      for (size_t first = 0; first < fragment.values.size(); first += 4) {
        for (int part = 0; part < tiling_.split_k; ++part) {
          size_t component = first;
          for (const U32 word : partials.load(partial_position(part, fragment, first), 4)) {
            F32& sum = fragment.values[component++];
            sum = part == 0 ? shader::bitcast<float>(word) : sum + shader::bitcast<float>(word);
          }
        }
      }
    }
  }

  Context& context_;
  Shader& shader_;
  const MatmulTiling& tiling_;
  const Shape& shape_;
  shader::Shared memory_;
  Expr block_, part_;
  Index batch_;
  Expr first_row_, first_own_row_, first_column_;
};

}  // namespace

std::vector<Recipe> matmul_recipes(const Problem& problem) {
  // Tiles would be mostly empty. This goes by the sizes in hand, so one model serves both a prompt and single tokens.
  const Shape& shape = problem.node().shape;
  if (std::min({problem.now(shape[shape.size() - 2]), problem.now(shape.back()),
                problem.now(problem.operand(0).shape.back())}) <= 2 ||
      !is_float(problem.node().dtype)) {
    return matvec_recipes(problem);
  }
  const double flops = 2.0 * static_cast<double>(problem.now(element_count(problem.node().shape))) *
                       static_cast<double>(problem.now(problem.operand(0).shape.back()));
  std::vector<Recipe> on_matrices;
  std::vector<Recipe> staged;
  for (const MatmulTiling& tiling : matmul_tilings(problem)) {
    const ProductShape& product = tiling.product;
    const Expr blocks = element_count(block_grid(problem.node().shape, product));
    Stage stage{static_cast<uint32_t>(product.threads()), blocks * tiling.split_k,
                [tiling](Context& context) { MatmulWriter(context, tiling).write(); }};
    stage.uses_subgroups = stage.uses_matrices = product.matrix.has_value();
    Recipe recipe{tiling.name(), {std::move(stage)}, {}, flops};
    if (tiling.split_k > 1) {
      recipe.temporaries = {{problem.now(blocks) * tiling.split_k * product.rows * product.columns * 4},
                            {problem.now(blocks) * 4, true}};
    }
    (product.matrix ? on_matrices : staged).push_back(std::move(recipe));
  }
  std::vector<Recipe> unstaged = unstaged_recipes(problem, flops);
  std::vector<std::vector<Recipe>*> order{&staged, &unstaged};
  if (!problem.family().stages_tiles) std::swap(order[0], order[1]);
  order.insert(problem.family().prefers_matrices ? order.begin() : order.end(), &on_matrices);
  std::vector<Recipe> recipes;
  for (std::vector<Recipe>* group : order) std::ranges::move(*group, std::back_inserter(recipes));
  return recipes;
}

}  // namespace pumice::kernels

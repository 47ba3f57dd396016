// Matrix products, and through a sliding-window view of the left factor, convolutions.
#include "kernels/fragments/matmul.h"

#include "kernels/kernel.h"
#include "kernels/matmul/block.h"
#include "kernels/matmul/matmul_tilings.h"
#include "kernels/matmul/product_matrices.h"
#include "kernels/matmul/unstaged.h"

namespace pumice::kernels {
namespace {

class MatmulWriter {
 public:
  MatmulWriter(Context& context, const MatmulTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        tiling_(tiling),
        shape_(context.problem().node().shape),
        memory_(shader_, tiling.shared_vectors(), 4),
        block_(context, tiling.product.rows, tiling.product.columns, tiling.left.depth, tiling.split_k) {}

  void write() {
    const ThreadMap thread_map = choose_thread_map();
    block_.finish(tiling_.product.direct ? multiply_directly(thread_map) : multiply_tiles(thread_map), memory_,
                  tiling_.shared_vectors() - 1);
  }

 private:
  std::vector<Fragment> multiply_tiles(const ThreadMap& thread_map) {
    const Tile left(context_, memory_, 0, tiling_.left);
    const Tile right(context_, memory_, tiling_.left.vectors(), tiling_.right);
    const std::unique_ptr<Product> product = Product::make(context_, tiling_.product, memory_);
    const auto stage = [&](const Expr& step) {
      left.stage(block_.left_at(step));
      right.stage(block_.right_at(step));
      shader_.barrier();
    };
    const auto prefetch = [&](const Expr& step) {
      left.prefetch(block_.left_at(step));
      right.prefetch(block_.right_at(step));
    };
    // The next tiles travel to registers while the present ones are multiplied.
    prefetch(0);
    stage(0);
    shader_.repeat(
        block_.steps() - 1,
        [&](const Expr& step) {
          prefetch(step + 1);
          product->accumulate(left, right);
          shader_.barrier();
          stage(step + 1);
        },
        unrolling_for(block_.steps() - 1));
    block_.prefetch_epilogue(product->places(thread_map), thread_map.vector_width);
    product->accumulate(left, right);
    if (tiling_.product.stages_sums()) shader_.barrier();
    return product->collect(thread_map);
  }

  std::vector<Fragment> multiply_directly(const ThreadMap& thread_map) {
    // Loads that need no clamping are much faster, so the last block moves back into range.
    block_.stay_within_rows();
    MatrixProduct product(context_, tiling_.product, memory_);
    // The driver overlaps the loads of steps that are unrolled together.
    int unroll = block_.steps().is_constant() ? 8 : 1;
    while (block_.steps().divisor() % unroll != 0) --unroll;
    shader_.repeat(block_.steps() / unroll, [&](const Expr& round) {
      for (int i = 0; i < unroll; ++i)
        product.accumulate_directly(block_.left_at(round * unroll + i), block_.right_at(round * unroll + i));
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

  Context& context_;
  Shader& shader_;
  const MatmulTiling& tiling_;
  const Shape& shape_;
  shader::Shared memory_;
  MatmulBlock block_;
};

/// Where the main loop is nearly all of the time, staged tiles win: they read whole cache lines of both factors.
bool is_long_and_wide(const Problem& problem, double flops) {
  return flops >= 5e7 * static_cast<double>(problem.compute_units()) &&
         problem.now(problem.node().shape.back()) >= 128 && problem.now(problem.operand(0).shape.back()) >= 512;
}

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
    Stage stage{.threads = static_cast<uint32_t>(product.threads()),
                .body = [tiling](Context& context) { MatmulWriter(context, tiling).write(); }};
    stage.uses_subgroups = stage.uses_matrices = product.matrix.has_value();
    (product.matrix ? on_matrices : staged)
        .push_back(MatmulBlock::recipe(problem, tiling.name(), std::move(stage), product.rows, product.columns,
                                       tiling.split_k));
  }
  std::vector<Recipe> fragments = fragment_recipes(problem);
  // Lavapipe takes five times as long to compile a product on fragments.
  const bool prefers_staged = problem.family().compiles_slowly || is_long_and_wide(problem, flops);
  on_matrices.insert(prefers_staged ? on_matrices.end() : on_matrices.begin(), fragments.begin(), fragments.end());
  std::vector<Recipe> unstaged = unstaged_recipes(problem);
  std::vector<std::vector<Recipe>*> order{&staged, &unstaged};
  if (!problem.family().stages_tiles) std::swap(order[0], order[1]);
  order.insert(problem.family().prefers_matrices ? order.begin() : order.end(), &on_matrices);
  std::vector<Recipe> recipes;
  for (std::vector<Recipe>* group : order) std::ranges::move(*group, std::back_inserter(recipes));
  for (Recipe& recipe : recipes) recipe.flops = flops;
  return recipes;
}

}  // namespace pumice::kernels

// Elementwise work, views, gathers and copies: each thread makes a few neighbouring elements of the result.
#include <algorithm>

#include "base/error.h"
#include "kernels/access/context.h"
#include "kernels/kernel.h"

namespace pumice::kernels {
namespace {

constexpr uint32_t threads = 128;

void write_pointwise(Context& context, int vector_width) {
  Shader& shader = context.shader();
  const Shape& shape = context.problem().node().shape;
  const std::vector<int> order = order_by_stride(context.problem().group.result_strides);
  const Expr vectors = element_count(shape) / vector_width;
  const Expr mine = context.group() * threads + context.thread();
  shader.when(shader.less(mine, vectors), [&] {
    const Expr first = shader.named(mine, vectors) * vector_width;
    std::vector<Index> indices(vector_width, Index(shape.size()));
    std::vector<Element> values;
    for (int component = 0; component < vector_width; ++component) {
      const Index ordered = unflatten(first + component, pick(shape, order));
      for (size_t d = 0; d < order.size(); ++d) indices[component][order[d]] = ordered[d];
      values.push_back(context.compute(indices[component]));
    }
    context.store(indices, values);
  });
}

}  // namespace

std::vector<Recipe> pointwise_recipes(const Problem& problem) {
  const Expr count = element_count(problem.node().shape);
  const auto bytes = static_cast<int>(size_of(problem.group.destination.dtype));
  // Wide vectors pay once the chip is full; before that, more threads finish sooner.
  const bool fills_chip = problem.now(count) >= problem.compute_units() * 4096;
  std::vector<Recipe> recipes;
  for (const int vector_width : {fills_chip && bytes < 4 ? 8 : 4, fills_chip && bytes < 4 ? 4 : 8, 2, 1}) {
    if (count.divisor() % vector_width != 0 || (vector_width == 8 && bytes >= 4)) continue;
    Stage stage{threads, ceil_div(count / vector_width, threads),
                [vector_width](Context& context) { write_pointwise(context, vector_width); }};
    recipes.push_back({fmt::format("lanes {}", vector_width), {std::move(stage)}});
  }
  return recipes;
}

}  // namespace pumice::kernels

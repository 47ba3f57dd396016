// Elementwise work, views, gathers and copies: each thread makes a few neighbouring elements of the result.
#include <algorithm>

#include "base/error.h"
#include "kernels/access/context.h"
#include "kernels/kernel.h"

namespace pumice::kernels {
namespace {

constexpr uint32_t threads = 128;

void write_pointwise(Context& context, int lanes) {
  Shader& shader = context.shader();
  const Shape& shape = context.problem().node().shape;
  const std::vector<int> order = order_by_step(context.problem().group.result_steps);
  const Expr vectors = element_count(shape) / lanes;
  const Expr mine = context.group() * threads + context.thread();
  shader.when(shader.less(mine, vectors), [&] {
    const Expr first = shader.named(mine, vectors) * lanes;
    std::vector<Index> indices(lanes, Index(shape.size()));
    std::vector<Element> values;
    for (int lane = 0; lane < lanes; ++lane) {
      const Index ordered = unflatten(first + lane, pick(shape, order));
      for (size_t d = 0; d < order.size(); ++d) indices[lane][order[d]] = ordered[d];
      values.push_back(context.compute(indices[lane]));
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
  for (const int lanes : {fills_chip && bytes < 4 ? 8 : 4, fills_chip && bytes < 4 ? 4 : 8, 2, 1}) {
    if (count.divisor() % lanes != 0 || (lanes == 8 && bytes >= 4)) continue;
    Stage stage{threads, ceil_div(count / lanes, threads),
                [lanes](Context& context) { write_pointwise(context, lanes); }};
    recipes.push_back({fmt::format("lanes {}", lanes), {std::move(stage)}});
  }
  return recipes;
}

}  // namespace pumice::kernels

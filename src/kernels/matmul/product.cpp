#include "kernels/matmul/product.h"

#include "kernels/matmul/product_matrices.h"

namespace pumice::kernels {

Shape block_grid(Shape result, const ProductShape& block) {
  result[result.size() - 2] = ceil_div(result[result.size() - 2], block.rows);
  result.back() = ceil_div(result.back(), block.columns);
  return result;
}

ThreadMap thread_map_for(const ProductShape& shape, int vector_width, int team, int passes, int base) {
  if (!shape.stages_sums()) return {4, shape.column_workers};
  const int rows = shape.rows / passes;
  const int fragments = shape.columns / vector_width;
  while (fragments % team != 0) team /= 2;
  while (team * rows < shape.threads() && fragments % (2 * team) == 0) team *= 2;
  return {vector_width, team, passes, base};
}

std::unique_ptr<Product> Product::make(Context& context, const ProductShape& shape, const shader::Shared& memory) {
  if (shape.matrix) return std::make_unique<MatrixProduct>(context, shape, memory);
  return make_register_product(context, shape, memory);
}

Product::Product(Context& context, const ProductShape& shape, const shader::Shared& memory)
    : context_(context), shape_(shape), memory_(memory) {
  const Index worker =
      unflatten(context.thread() / shape.worker_threads, {shape.k_slices, shape.row_workers, shape.column_workers});
  slice_ = worker[0];
  row_worker_ = worker[1];
  column_worker_ = worker[2];
}

std::vector<Fragment> Product::places(const ThreadMap& thread_map) const {
  Shader& shader = context_.shader();
  std::vector<Fragment> fragments;
  if (!shape_.stages_sums()) {
    for (int row = 0; row < shape_.rows / shape_.row_workers; ++row) {
      for (int unit = 0; unit < shape_.column_units(); ++unit) {
        fragments.push_back(
            {row_of(row / shape_.row_unit()) + row % shape_.row_unit(), column_of(unit), shader.boolean(true)});
      }
    }
    return fragments;
  }
  const int rows = shape_.rows / thread_map.passes;
  for (int pass = 0; pass < thread_map.passes; ++pass) {
    for (int first = 0; first < rows; first += shape_.threads() / thread_map.team) {
      const Expr row = context_.thread() / thread_map.team + first;
      for (int fragment = 0; fragment < shape_.columns / thread_map.vector_width; fragment += thread_map.team) {
        fragments.push_back({context_.clamped(row, rows) + pass * rows,
                             (context_.thread() % thread_map.team + fragment) * thread_map.vector_width,
                             shader.less(row, rows)});
      }
    }
  }
  return fragments;
}

std::vector<Fragment> Product::collect(const ThreadMap& thread_map) {
  Shader& shader = context_.shader();
  std::vector<Fragment> fragments = places(thread_map);
  if (!shape_.stages_sums()) {
    const std::vector<F32> sums = held();
    for (size_t i = 0; i < sums.size(); ++i) fragments[i / 4].values.push_back(sums[i]);
    return fragments;
  }
  const int rows = shape_.rows / thread_map.passes;
  const int units = shape_.row_units() / thread_map.passes;
  const size_t fragments_in_pass = fragments.size() / thread_map.passes;
  for (int pass = 0; pass < thread_map.passes; ++pass) {
    const auto position = [&](const Expr& slice, const Expr& row, const Expr& column) {
      return (slice * rows + row - pass * rows) * shape_.staging_pitch() + column / 4 + thread_map.base;
    };
    if (pass > 0) shader.barrier();
    for (int i = pass * units; i < (pass + 1) * units; ++i) {
      for (int j = 0; j < shape_.column_units(); ++j) stage_sums(i, j, position(slice_, row_of(i), column_of(j)));
    }
    shader.barrier();
    for (Fragment& fragment : std::span(fragments).subspan(pass * fragments_in_pass, fragments_in_pass)) {
      fragment.values.resize(thread_map.vector_width);
      for (int slice = 0; slice < shape_.k_slices; ++slice) {
        for (int first = 0; first < thread_map.vector_width; first += 4) {
          int component = first;
          for (const U32 word : memory_.load(shader.value(position(slice, fragment.row, fragment.column + first)))) {
            F32& sum = fragment.values[component++];
            const F32 term = shape_.of_bytes ? to_float(shader::bitcast<int32_t>(word)) : shader::bitcast<float>(word);
            sum = slice == 0 ? term : sum + term;
          }
        }
      }
    }
  }
  return fragments;
}

}  // namespace pumice::kernels

#include "kernels/matmul/product.h"

#include "kernels/matmul/product_matrices.h"

namespace pumice::kernels {

Shape block_grid(Shape result, const ProductShape& block) {
  result[result.size() - 2] = ceil_div(result[result.size() - 2], block.rows);
  result.back() = ceil_div(result.back(), block.columns);
  return result;
}

Handout handout_for(const ProductShape& shape, int lanes, int team, int passes, int base) {
  if (!shape.spills()) return {4, shape.column_workers};
  const int rows = shape.rows / passes;
  const int pieces = shape.columns / lanes;
  while (pieces % team != 0) team /= 2;
  while (team * rows < shape.threads() && pieces % (2 * team) == 0) team *= 2;
  return {lanes, team, passes, base};
}

std::unique_ptr<Product> Product::make(Context& context, const ProductShape& shape, const shader::Shared& memory) {
  if (shape.matrix) return std::make_unique<MatrixProduct>(context, shape, memory);
  return make_register_product(context, shape, memory);
}

Product::Product(Context& context, const ProductShape& shape, const shader::Shared& memory)
    : context_(context), shape_(shape), memory_(memory) {
  const Index worker =
      unflatten(context.thread() / shape.worker_threads, {shape.slices, shape.row_workers, shape.column_workers});
  slice_ = worker[0];
  row_worker_ = worker[1];
  column_worker_ = worker[2];
}

std::vector<Piece> Product::places(const Handout& handout) const {
  Shader& shader = context_.shader();
  std::vector<Piece> pieces;
  if (!shape_.spills()) {
    for (int row = 0; row < shape_.rows / shape_.row_workers; ++row) {
      for (int unit = 0; unit < shape_.column_units(); ++unit) {
        pieces.push_back(
            {row_of(row / shape_.row_unit()) + row % shape_.row_unit(), column_of(unit), shader.boolean(true)});
      }
    }
    return pieces;
  }
  const int rows = shape_.rows / handout.passes;
  for (int pass = 0; pass < handout.passes; ++pass) {
    for (int first = 0; first < rows; first += shape_.threads() / handout.team) {
      const Expr row = context_.thread() / handout.team + first;
      for (int piece = 0; piece < shape_.columns / handout.lanes; piece += handout.team) {
        pieces.push_back({context_.clamped(row, rows) + pass * rows,
                          (context_.thread() % handout.team + piece) * handout.lanes, shader.less(row, rows)});
      }
    }
  }
  return pieces;
}

std::vector<Piece> Product::collect(const Handout& handout) {
  Shader& shader = context_.shader();
  std::vector<Piece> pieces = places(handout);
  if (!shape_.spills()) {
    const std::vector<F32> sums = held();
    for (size_t i = 0; i < sums.size(); ++i) pieces[i / 4].values.push_back(sums[i]);
    return pieces;
  }
  const int rows = shape_.rows / handout.passes;
  const int units = shape_.row_units() / handout.passes;
  const size_t pieces_in_pass = pieces.size() / handout.passes;
  for (int pass = 0; pass < handout.passes; ++pass) {
    const auto position = [&](const Expr& slice, const Expr& row, const Expr& column) {
      return (slice * rows + row - pass * rows) * shape_.spill_pitch() + column / 4 + handout.base;
    };
    if (pass > 0) shader.barrier();
    for (int i = pass * units; i < (pass + 1) * units; ++i) {
      for (int j = 0; j < shape_.column_units(); ++j) spill(i, j, position(slice_, row_of(i), column_of(j)));
    }
    shader.barrier();
    for (Piece& piece : std::span(pieces).subspan(pass * pieces_in_pass, pieces_in_pass)) {
      piece.values.resize(handout.lanes);
      for (int slice = 0; slice < shape_.slices; ++slice) {
        for (int first = 0; first < handout.lanes; first += 4) {
          int lane = first;
          for (const U32 word : memory_.load(shader.value(position(slice, piece.row, piece.column + first)))) {
            F32& sum = piece.values[lane++];
            const F32 term = shape_.of_bytes ? to_float(shader::bitcast<int32_t>(word)) : shader::bitcast<float>(word);
            sum = slice == 0 ? term : sum + term;
          }
        }
      }
    }
  }
  return pieces;
}

}  // namespace pumice::kernels

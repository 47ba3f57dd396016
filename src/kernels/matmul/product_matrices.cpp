#include "kernels/matmul/product_matrices.h"

#include "shader/matrix2.h"

namespace pumice::kernels {

using shader::Matrix;
using shader::MatrixUse;

MatrixProduct::MatrixProduct(Context& context, const ProductShape& shape, const shader::Shared& memory)
    : Product(context, shape, memory), size_(shape.matrix.value()) {
  for (int i = 0; i < shape.row_units() * shape.column_units(); ++i)
    sums_.emplace_back(filled_matrix(context.shader(), type(MatrixUse::sum)));
}

shader::MatrixType MatrixProduct::type(MatrixUse use) const {
  return {use, use == MatrixUse::b ? size_.k : size_.m, use == MatrixUse::a ? size_.k : size_.n, shape().direct,
          shape().of_bytes};
}

void MatrixProduct::add_products(const std::function<Matrix(int)>& left, const std::function<Matrix(int)>& right) {
  std::vector<Matrix> b;
  b.reserve(shape().column_units());
  for (int j = 0; j < shape().column_units(); ++j) b.push_back(right(j));
  for (int i = 0; i < shape().row_units(); ++i) {
    const Matrix a = left(i);
    for (int j = 0; j < shape().column_units(); ++j)
      sum(i, j).set(multiply_add(a, b[j], sum(i, j).get(), shape().of_bytes));
  }
}

void MatrixProduct::accumulate_step(const std::function<Matrix(int)>& left, const Tile& right, const Expr& depth) {
  add_products(left, [&](int unit) {
    return load_matrix(memory(),
                       {right.position(column_of(unit), depth), right.shape().pitch(), right.shape().along_depth},
                       type(MatrixUse::b));
  });
}

void MatrixProduct::accumulate(const Tile& left, const Tile& right) {
  const int steps = left.shape().depth / size_.k / shape().k_slices;
  const auto multiply = [&](const Expr& step) {
    const Expr depth = (slice() * steps + step) * size_.k;
    const auto left_matrix = [&](int unit) {
      return load_matrix(memory(),
                         {left.position(row_of(unit), depth), left.shape().pitch(), !left.shape().along_depth},
                         type(MatrixUse::a));
    };
    accumulate_step(left_matrix, right, depth);
  };
  // A software driver expands each multiply into hundreds of instructions, and is slow to compile them.
  if (context().problem().capabilities.family.compiles_slowly) return context().shader().repeat(steps, multiply);
  for (int step = 0; step < steps; ++step) multiply(step);
}

Matrix MatrixProduct::load_directly(const TileWindow& window, const Expr& first_row, MatrixUse use) const {
  Shader& shader = context().shader();
  const PlainHalves plain = describe_operand(context().problem(), window.operand).plain_halves.value();
  const Shape& sizes = context().problem().operand(window.operand).shape;
  const Index corner =
      window.depth_is_last ? Index{first_row, window.first_depth} : Index{window.first_depth, first_row};
  const Shape extent{sizes[sizes.size() - 2], sizes.back()};
  const shader::MatrixType wanted = type(use);
  const bool inside =
      proves_less_equal(corner[0] + wanted.rows, extent[0]) && proves_less_equal(corner[1] + wanted.columns, extent[1]);
  const size_t outer = plain.last_is_dense ? 0 : 1;
  const auto [buffer, start] = context().memory_of(plain).halves_at(plain.first.at(window.batch));
  return load_tensor(buffer,
                     {start, shader.value(extent[outer]), shader.value(extent[1 - outer]), shader.value(plain.pitch),
                      shader.value(corner[outer]), shader.value(corner[1 - outer]), !inside, !plain.last_is_dense},
                     wanted);
}

void MatrixProduct::accumulate_directly(const TileWindow& left, const TileWindow& right) {
  add_products([&](int unit) { return load_directly(left, left.first_row + row_of(unit), MatrixUse::a); },
               [&](int unit) { return load_directly(right, right.first_row + column_of(unit), MatrixUse::b); });
}

/// Which thread holds which element of a matrix is hidden, so the factors are loaded as a matrix too.
void MatrixProduct::scale_rows(const std::vector<Expr>& rows, const std::vector<F32>& factors, const ThreadMap& holders,
                               int base) {
  Shader& shader = context().shader();
  const int pitch = size_.n / 4;
  for (size_t i = 0; i < rows.size(); ++i) {
    for (int first = 0; first < pitch; first += holders.team) {
      const Expr vector = context().thread() % holders.team + first;
      shader.when(shader.less(vector, pitch), [&] {
        memory().store(shader.value(rows[i] * pitch + vector + base),
                       std::vector(4, shader::bitcast<uint32_t>(factors[i])));
      });
    }
  }
  shader.barrier();
  for (int i = 0; i < shape().row_units(); ++i) {
    const Matrix scale = load_matrix(memory(), {shader.value(row_of(i) * pitch + base), pitch}, type(MatrixUse::sum));
    for (int j = 0; j < shape().column_units(); ++j) sum(i, j).set(sum(i, j).get() * scale);
  }
}

void MatrixProduct::stage_sums(int row_unit, int column_unit, const Expr& position) {
  store_matrix(memory(), {context().shader().value(position), shape().staging_pitch()},
               sum(row_unit, column_unit).get());
}

}  // namespace pumice::kernels

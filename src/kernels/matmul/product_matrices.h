// The cooperative-matrix tiers: each worker keeps a few matrices of sums.
#pragma once

#include "kernels/matmul/product.h"
#include "shader/matrix.h"

namespace pumice::kernels {

class MatrixProduct final : public Product {
 public:
  MatrixProduct(Context& context, const ProductShape& shape, const shader::Shared& memory);

  void accumulate(const Tile& left, const Tile& right) override;
  /// One step of a `direct` shape. Both operands must be plain halves.
  void accumulate_directly(const TileWindow& left, const TileWindow& right);
  /// One step from `depth` on, with a left factor for each row unit that is already in registers.
  void accumulate_step(const std::function<shader::Matrix(int)>& left, const Tile& right, const Expr& depth);
  void scale_rows(const std::vector<Expr>& rows, const std::vector<F32>& factors, const ThreadMap& holders,
                  int base) override;

  shader::MatrixType type(shader::MatrixUse use) const;
  const shader::MatrixVariable& sum(int row_unit, int column_unit) const {
    return sums_[row_unit * shape().column_units() + column_unit];
  }
  using Product::row_of;

 private:
  shader::Matrix load_directly(const TileWindow& window, const Expr& first_row, shader::MatrixUse use) const;
  void add_products(const std::function<shader::Matrix(int)>& left, const std::function<shader::Matrix(int)>& right);
  void stage_sums(int row_unit, int column_unit, const Expr& position) override;

  MatrixShape size_;
  std::vector<shader::MatrixVariable> sums_;
};

}  // namespace pumice::kernels

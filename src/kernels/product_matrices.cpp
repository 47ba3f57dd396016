// The cooperative-matrix tier: each subgroup keeps a few fragments of sums.
#include "kernels/product.h"
#include "shader/matrix.h"

namespace pumice::kernels {
namespace {

using shader::Matrix;
using shader::MatrixType;
using shader::MatrixUse;

class MatrixProduct final : public Product {
 public:
  MatrixProduct(Context& context, const ProductShape& shape, const shader::Shared& memory)
      : Product(context, shape, memory), size_(shape.matrix.value()) {
    for (int i = 0; i < shape.row_units() * shape.column_units(); ++i)
      sums_.emplace_back(zero_matrix(context.shader(), sum_type()));
  }

  void accumulate(const Tile& left, const Tile& right) override {
    const int steps = left.shape().depth / size_.k / shape().slices;
    const auto multiply = [&](const Expr& step) {
      const Expr depth = (slice() * steps + step) * size_.k;
      std::vector<Matrix> b;
      b.reserve(shape().column_units());
      for (int j = 0; j < shape().column_units(); ++j) {
        b.push_back(load_matrix(memory(),
                                {right.position(column_of(j), depth), right.shape().pitch(), right.shape().along_depth},
                                {MatrixUse::b, size_.k, size_.n}));
      }
      for (int i = 0; i < shape().row_units(); ++i) {
        const Matrix a =
            load_matrix(memory(), {left.position(row_of(i), depth), left.shape().pitch(), !left.shape().along_depth},
                        {MatrixUse::a, size_.m, size_.k});
        for (int j = 0; j < shape().column_units(); ++j) sum(i, j).set(multiply_add(a, b[j], sum(i, j).get()));
      }
    };
    // A software driver expands each multiply into hundreds of instructions, and is slow to compile them.
    if (context().problem().capabilities.is_software) return context().shader().repeat(steps, multiply);
    for (int step = 0; step < steps; ++step) multiply(step);
  }

  /// Which thread holds which element of a fragment is hidden, so the factors are loaded as a fragment too.
  void scale_rows(const std::vector<Expr>& rows, const std::vector<F32>& factors, const Handout& holders,
                  int base) override {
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
      const Matrix scale = load_matrix(memory(), {shader.value(row_of(i) * pitch + base), pitch}, sum_type());
      for (int j = 0; j < shape().column_units(); ++j) sum(i, j).set(sum(i, j).get() * scale);
    }
  }

 private:
  MatrixType sum_type() const { return {MatrixUse::sum, size_.m, size_.n}; }
  const shader::MatrixVariable& sum(int row_unit, int column_unit) const {
    return sums_[row_unit * shape().column_units() + column_unit];
  }

  void spill(int row_unit, int column_unit, const Expr& position) override {
    store_matrix(memory(), {context().shader().value(position), shape().spill_pitch()},
                 sum(row_unit, column_unit).get());
  }

  MatrixShape size_;
  std::vector<shader::MatrixVariable> sums_;
};

}  // namespace

std::unique_ptr<Product> make_matrix_product(Context& context, const ProductShape& shape,
                                             const shader::Shared& memory) {
  return std::make_unique<MatrixProduct>(context, shape, memory);
}

}  // namespace pumice::kernels

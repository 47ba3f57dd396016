// The online softmax on the second matrix extension: each subgroup has whole rows, and scores never leave registers.
// It serves attention with a positive scale and no mask tensor.
#include <numbers>

#include "kernels/attention/attention.h"
#include "kernels/matmul/product_matrices.h"
#include "shader/matrix2.h"

namespace pumice::kernels {
namespace {

using shader::Matrix;
using shader::MatrixElement;
using shader::MatrixUse;

F32 greater(F32 a, F32 b) { return max(a, b); }

class MatrixSoftmax final : public OnlineSoftmax {
 public:
  MatrixSoftmax(const AttentionBlock& block, Product& result)
      : block_(block),
        shader_(block.context.shader()),
        shape_(block.tiling.scores),
        result_(static_cast<MatrixProduct&>(result)) {
    for (int i = 0; i < shape_.row_units(); ++i) {
      peaks_.emplace_back(filled_matrix(shader_, result_.type(MatrixUse::sum), lowest_product));
      totals_.emplace_back(filled_matrix(shader_, result_.type(MatrixUse::sum)));
    }
  }

  void add(Product& product, const Expr& first_key, const Tile& values) override {
    const auto& scores = static_cast<const MatrixProduct&>(product);
    Bool whole = shader_.non_negative(block_.key_count() - first_key - shape_.columns);
    if (block_.op().causal) whole = whole && shader_.non_negative(block_.first_query + 1 - first_key - shape_.columns);
    shader_.when(!whole, [&] { hide_unseen_keys(scores, first_key); });
    std::vector<std::vector<Matrix>> weights;
    weights.reserve(shape_.row_units());
    for (int i = 0; i < shape_.row_units(); ++i) weights.push_back(weigh(scores, i));
    for (int j = 0; j < shape_.column_units(); ++j) {
      result_.accumulate_step([&](int i) { return weights[i][j]; }, values, j * shape_.column_unit());
    }
  }

  void normalize() override {
    for (int i = 0; i < shape_.row_units(); ++i) {
      const Matrix total = reduce_rows(totals_[i].get(), [](F32 a, F32 b) { return a + b; });
      scale(i, shader::map_elements({total}, {},
                                    [&](const MatrixElement& e) { return inverse_total(block_.op(), e.values[0]); }));
    }
  }

 private:
  void scale(int row_unit, Matrix factor) const {
    for (int j = 0; j < block_.tiling.result.column_units(); ++j)
      result_.sum(row_unit, j).set(result_.sum(row_unit, j).get() * factor);
  }

  void hide_unseen_keys(const MatrixProduct& scores, const Expr& first_key) const {
    for (int i = 0; i < shape_.row_units(); ++i) {
      for (int j = 0; j < shape_.column_units(); ++j) {
        const std::vector<U32> scalars{shader_.value(first_key + j * shape_.column_unit()),
                                       shader_.value(block_.key_count()),
                                       shader_.value(block_.first_query + scores.row_of(i))};
        scores.sum(i, j).set(shader::map_elements({scores.sum(i, j).get()}, scalars, [&](const MatrixElement& e) {
          const U32 key = e.scalars[0] + e.column;
          const Bool exists = key < e.scalars[1];
          return select(block_.op().causal ? exists && key <= e.scalars[2] + e.row : exists, e.values[0],
                        hidden_product);
        }));
      }
    }
  }

  /// The weights of one unit of rows. Peaks are of unscaled scores, and totals are summed along rows only at the end.
  std::vector<Matrix> weigh(const MatrixProduct& scores, int row_unit) const {
    const auto rate = static_cast<float>(block_.op().scale * std::numbers::log2e);
    std::vector<Matrix> blocks;
    blocks.reserve(shape_.column_units() + 1);
    for (int j = 0; j < shape_.column_units(); ++j) blocks.push_back(scores.sum(row_unit, j).get());
    const Matrix earlier = peaks_[row_unit].get();
    blocks.push_back(earlier);
    const Matrix greatest = shader::map_elements(blocks, {}, [](const MatrixElement& e) {
      F32 peak = e.values[0];
      for (size_t k = 1; k < e.values.size(); ++k) peak = greater(peak, e.values[k]);
      return peak;
    });
    const Matrix peak = reduce_rows(greatest, greater);
    peaks_[row_unit].set(peak);
    const auto weight_of = [&](Matrix score) {
      return shader::map_elements({score, peak}, {}, [&](const MatrixElement& e) {
        return call(shader::Builtin::exp2, (e.values[0] - e.values[1]) * rate);
      });
    };
    const Matrix factor = weight_of(earlier);
    scale(row_unit, factor);
    Matrix total = totals_[row_unit].get() * factor;
    blocks.pop_back();
    for (Matrix& block : blocks) {
      const Matrix weights = weight_of(block);
      total = total + weights;
      block = to_factor(weights, result_.type(MatrixUse::a));
    }
    totals_[row_unit].set(total);
    return blocks;
  }

  const AttentionBlock& block_;
  Shader& shader_;
  const ProductShape& shape_;
  MatrixProduct& result_;
  std::vector<shader::MatrixVariable> peaks_, totals_;
};

}  // namespace

std::unique_ptr<OnlineSoftmax> softmax_in_matrices(const AttentionBlock& block, Product& result) {
  return std::make_unique<MatrixSoftmax>(block, result);
}

}  // namespace pumice::kernels

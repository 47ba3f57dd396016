// One workgroup's block of a product's result: where its factors lie, and how its sums reach memory.
#pragma once

#include "kernels/matmul/product.h"

namespace pumice::kernels {

class MatmulBlock {
 public:
  /// With split-K, `split_k` workgroups share the block, and each takes a part of the steps of `depth`.
  MatmulBlock(Context& context, int rows, int columns, int depth, int split_k);
  /// The stage's workgroups and the recipe's temporaries.
  static Recipe recipe(const Problem& problem, std::string name, Stage stage, int rows, int columns, int split_k);

  Expr steps() const;
  /// The factors of a step, from a line and a depth within the block on.
  TileWindow left_at(const Expr& step, const Expr& row = 0, const Expr& depth = 0) const;
  TileWindow right_at(const Expr& step, const Expr& column = 0, const Expr& depth = 0) const;
  /// Moves the last block of rows back into range, where there are enough. The rows that it repeats are not stored.
  void stay_within_rows();

  /// Issues the reads of the epilogue early, if they are few.
  void prefetch_epilogue(const std::vector<Fragment>& fragments, int vector_width) const;
  /// Joins the parts of a split, for which it uses the vector at `flag` of `memory`, and stores the results.
  void finish(std::vector<Fragment> fragments, const shader::Shared& memory, int flag) const;

 private:
  const Expr& row_count() const { return shape_[shape_.size() - 2]; }
  std::vector<Index> indices(const Expr& row, const Expr& column, int vector_width) const;
  void store(const std::vector<Fragment>& fragments) const;
  U32 partial_position(const Expr& part, const Fragment& fragment, size_t component) const;
  void publish(const std::vector<Fragment>& fragments) const;
  void sum_parts(std::vector<Fragment>& fragments) const;

  Context& context_;
  Shader& shader_;
  const Shape& shape_;
  int rows_, columns_, depth_, split_k_;
  Expr block_, part_;
  Index batch_;
  Expr first_row_, first_own_row_, first_column_;
};

}  // namespace pumice::kernels

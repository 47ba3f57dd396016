// A subgroup's matrices of sums, and their way to the threads that finish them.
#pragma once

#include <functional>

#include "kernels/fragments/axis.h"
#include "kernels/matmul/product.h"

namespace pumice::kernels {

constexpr Side sum_rows{MatrixUse::sum, true};
constexpr Side sum_columns{MatrixUse::sum, false};

/// Sliced-K: each of `count` equal parts of a workgroup has partial sums of the same elements.
struct Slices {
  int count = 1;
  const shader::Shared* memory = nullptr;
  int vectors = 0;  ///< Of `memory`, from its start: at least `least_vectors`.

  /// One fragment of each thread.
  static int least_vectors(int count, int threads) { return count == 1 ? 0 : 2 * threads; }
};

class FragmentSums {
 public:
  /// They start as zeros.
  FragmentSums(Context& context, const FragmentAxis& rows, const FragmentAxis& columns);

  using Matrices = std::function<shader::Matrix(int line_matrix, int depth_matrix)>;
  void accumulate(const Matrices& left, const Matrices& right, int depth_matrices) const;

  /// This thread's sums, row by row and from left to right, and where those lie.
  using Table = std::vector<std::vector<F32>>;
  Table get() const;
  void set(const Table& sums) const;
  size_t row_count() const { return row_offsets_.size(); }
  size_t column_count() const { return column_offsets_.size(); }
  Expr row(size_t number) const { return thread_row_ + row_offsets_[number]; }
  Expr column(size_t number) const { return thread_column_ + column_offsets_[number]; }
  /// How many of a row's sums are neighbours.
  int run() const { return run_; }
  /// `sums` of one row of matrices, rounded, as the left factor of another product.
  shader::Matrix as_factor(const Table& sums, int row_matrix, int column_matrix) const;

  /// The fragments that this thread finishes, with no values.
  std::vector<Fragment> places(const Slices& slices) const;
  /// The same with the `sums` of all slices added up. Their shared memory must be free, and is in use until the next
  /// barrier.
  std::vector<Fragment> collect(const Table& sums, const Slices& slices) const;

 private:
  std::vector<F32> elements(const Table& sums, int row_matrix, int column_matrix) const;
  std::pair<size_t, size_t> cell_of(int row_matrix, int column_matrix, int element) const;
  int fragment_count() const { return static_cast<int>(row_count() * column_count()) / run_; }
  /// How many fragments of each thread pass through shared memory at a time.
  int batch_for(const Slices& slices) const;

  Context& context_;
  Shader& shader_;
  FragmentAxis rows_, columns_;
  Expr thread_row_, thread_column_;
  std::vector<int> row_offsets_, column_offsets_;
  int run_ = fragment_elements;
  std::vector<shader::MatrixVariable> sums_;
};

}  // namespace pumice::kernels

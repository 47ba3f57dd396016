// What SPV_NV_cooperative_matrix2 adds: loads by tensor coordinates, and work on a matrix's elements and rows.
#pragma once

#include <functional>
#include <vector>

#include "shader/matrix.h"

namespace pumice::shader {

/// A block of a plain two-dimensional array of halves.
struct TensorBlock {
  U32 start;  ///< The array's first element.
  U32 lines, line_length, pitch;
  U32 first_line, first_in_line;
  /// Whether the block may reach beyond the array, where it reads zeros.
  bool clamps;
  /// Whether lines are the matrix's columns.
  bool column_major;
};
Matrix load_tensor(const Buffer& buffer, const TensorBlock& block, MatrixType type);

/// One element of some matrices of sums.
struct MatrixElement {
  U32 row, column;
  std::vector<F32> values;
  std::vector<U32> scalars;
};
/// `function` of each element. It must use nothing but its argument.
Matrix map_elements(const std::vector<Matrix>& matrices, const std::vector<U32>& scalars,
                    const std::function<F32(const MatrixElement&)>& function);
/// Each element becomes the join of its row.
Matrix reduce_rows(Matrix sums, const std::function<F32(F32, F32)>& join);
/// Sums, rounded to halves, as a factor of the same size.
Matrix to_factor(Matrix sums, MatrixType type);

}  // namespace pumice::shader

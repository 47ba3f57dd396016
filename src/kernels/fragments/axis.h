// Cooperative matrices whose layout is known. Each thread loads its own elements of the factors and finishes its own
// sums, so neither has to pass through shared memory to find its place.
//
// A product does not care in which order its rows, columns and depth are dealt to the positions of a matrix, as long as
// its factors and sums agree. So the order is chosen to give each thread neighbours in memory.
#pragma once

#include <array>
#include <vector>

#include "shader/matrix.h"
#include "target/capabilities.h"

namespace pumice::kernels {

using shader::MatrixUse;

/// What a thread holds of any matrix. In halves that is one vector.
constexpr int fragment_elements = 8;

/// The rows or the columns of the matrices of one use.
struct Side {
  MatrixUse use;
  bool is_rows;
};

/// How one dimension of a product is dealt to a line of square matrices.
class FragmentAxis {
 public:
  /// On the `leader`'s side, each thread gets up to a vector of neighbours, from at most `most_in_run` matrices.
  FragmentAxis(const Capabilities& capabilities, Side leader, int matrices, int most_in_run);

  int size() const { return size_; }
  int matrices() const { return matrices_; }
  int matrices_in_run() const { return matrices_in_run_; }
  int run() const { return held_ * matrices_in_run_; }
  int length() const { return matrices_ * size_; }
  /// A position along the axis is the sum of these three.
  Expr of_matrix(const Expr& matrix) const;
  Expr of_thread(Side side, const Expr& thread) const;
  int of_element(Side side, int element) const;
  /// The bits of a thread's number that move it along the axis.
  std::vector<uint32_t> thread_bits(Side side) const;

 private:
  /// Which bit of the position in a matrix follows this bit of an element's number, if any.
  std::optional<int> position_bit(Side side, int bit) const;

  FragmentLayout layout_;
  int size_;
  int matrices_;
  int held_ = 1;
  int matrices_in_run_ = 1;
  std::array<int, 4> weights_{};
};

}  // namespace pumice::kernels

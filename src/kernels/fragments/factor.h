// The matrices of one factor that a subgroup multiplies in one step.
#pragma once

#include <functional>

#include "kernels/fragments/axis.h"
#include "kernels/matmul/tile.h"

namespace pumice::kernels {

/// Subgroups that need the same matrices may each load a share, and swap those through shared memory.
struct Sharing {
  const shader::Shared* memory = nullptr;
  int sharers = 1;
  Expr sharer;
  Expr base;  ///< In `memory`, where the matrices take a vector for each thread.
};

class FragmentFactor {
 public:
  /// The lines are the rows of a left factor or the columns of a right one. Threads read neighbours along the depth, or
  /// else along the lines.
  FragmentFactor(Context& context, MatrixUse use, const FragmentAxis& lines, const FragmentAxis& depth, bool along_depth, Sharing sharing = {});

  /// What a thread loads at a time: one run of the matrices along its vectors.
  struct Piece {
    Expr line_matrix, depth_matrix;  ///< The first.
    Bool is_own;                     ///< False where another thread has it too.
  };
  const std::vector<Piece>& pieces() const { return pieces_; }
  Side line_side() const { return {use_, use_ == MatrixUse::a}; }
  Side depth_side() const { return {use_, use_ == MatrixUse::b}; }
  /// Sees each element that this thread loads. It counts only if it is `valid`.
  using Observer = std::function<void(size_t piece, int element, const Index& index, Bool valid)>;

  /// Issues the reads of a later `stage`.
  void prefetch(const TileWindow& window) const;
  /// Beyond the operand's depth the matrices hold zeros; beyond its lines, anything. Shared ones go `offset` vectors from
  /// the base, and need a barrier before they are used.
  void stage(const TileWindow& window, const Expr& offset = 0, const Observer& observe = nullptr) const;
  shader::Matrix matrix(int line_matrix, int depth_matrix, const Expr& offset = 0) const;

 private:
  int matrices_in_piece() const { return (along_depth_ ? depth_ : lines_).matrices_in_run(); }
  /// Where an element lies in the operand, moved into range, and whether it is within the depth.
  std::pair<Index, Bool> locate(const TileWindow& window, const Piece& piece, int matrix, int element) const;
  Bool exists(const TileWindow& window) const;
  Expr number_of(const Expr& line_matrix, const Expr& depth_matrix) const { return line_matrix * depth_.matrices() + depth_matrix; }

  Context& context_;
  Shader& shader_;
  MatrixUse use_;
  FragmentAxis lines_, depth_;
  bool along_depth_;
  Sharing sharing_;
  int64_t subgroup_size_;
  Expr lane_;
  std::vector<Piece> pieces_;
  std::vector<shader::Variable<uint32_t>> words_;  ///< Unless they are shared.
};

}  // namespace pumice::kernels

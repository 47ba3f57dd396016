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
  FragmentFactor(Context& context, MatrixUse use, const FragmentAxis& lines, const FragmentAxis& depth,
                 bool along_depth, Sharing sharing = {});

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
  /// Loads into one of two sets of registers. Beyond the operand's depth the matrices hold zeros; beyond its lines,
  /// anything.
  void load(const TileWindow& window, int set = 0, const Observer& observe = nullptr) const;
  /// If the factor is shared, passes that set on to `offset` vectors from the base, where it needs a barrier.
  void share(int set, const Expr& offset) const;
  void stage(const TileWindow& window, const Expr& offset = 0, const Observer& observe = nullptr) const;
  /// From there, or else from the set.
  shader::Matrix matrix(int line_matrix, int depth_matrix, const Expr& offset = 0, int set = 0) const;

 private:
  int matrices_in_piece() const { return (along_depth_ ? depth_ : lines_).matrices_in_run(); }
  /// Where an element lies in the operand, moved into range, and whether it is within the depth.
  std::pair<Index, Bool> locate(const TileWindow& window, const Piece& piece, int matrix, int element) const;
  Bool exists(const TileWindow& window) const;
  std::vector<U32> words_of(int set, size_t piece, int matrix) const;
  U32 shared_position(const Expr& line_matrix, const Expr& depth_matrix, const Expr& offset) const;

  Context& context_;
  Shader& shader_;
  MatrixUse use_;
  FragmentAxis lines_, depth_;
  bool along_depth_;
  Sharing sharing_;
  int64_t subgroup_size_;
  Expr lane_;
  std::vector<Piece> pieces_;
  std::array<std::vector<shader::Variable<uint32_t>>, 2> sets_;  ///< The words of the pieces.
};

}  // namespace pumice::kernels

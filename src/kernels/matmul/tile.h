// A block of one factor of a product, staged in shared memory.
#pragma once

#include <vector>

#include "kernels/access/context.h"

namespace pumice::kernels {

struct TileShape {
  int rows = 0;   ///< Along the dimension that the result has too.
  int depth = 0;  ///< Along the dimension that is summed over.
  /// Which way the 16-byte vectors run. It follows the operand's memory, so nothing is ever transposed.
  bool along_depth = true;
  bool halves = false;
  /// Threads read this many neighbouring rows each. Such rows are kept apart, to spread them over the memory banks.
  int row_spread = 1;
  /// If not 0, each vector starts with this many signed bytes, and runs along the depth.
  int bytes = 0;

  int vector_width() const { return bytes != 0 ? bytes : (halves ? 8 : 4); }
  int lines() const { return along_depth ? rows : depth; }
  int vectors_in_line() const { return (along_depth ? depth : rows) / vector_width(); }
  /// Odd, so that the same vector of neighbouring lines lies in different banks.
  int pitch() const { return vectors_in_line() | 1; }
  int vectors() const { return lines() * pitch(); }
};

/// The part of an operand [batch..., x, y] that a tile shows.
struct TileWindow {
  int operand;
  Index batch;
  bool depth_is_last;
  Expr first_row, first_depth;
};

/// For a loop that stages tiles. Unrolling a short one lets loads start earlier. Unrolling a long one only takes
/// registers and time to compile.
shader::Unroll unrolling_for(const Expr& steps);

class Tile {
 public:
  /// It takes `shape.vectors()` of `memory`, whose width is 4, from `base`.
  Tile(Context& context, const shader::Shared& memory, int base, TileShape shape)
      : context_(context), memory_(memory), base_(base), shape_(shape) {}

  const TileShape& shape() const { return shape_; }
  const shader::Shared& memory() const { return memory_; }
  /// The vector that starts at this element.
  U32 position(const Expr& row, const Expr& depth) const;

  /// Issues the reads of a later `stage`.
  void prefetch(const TileWindow& window) const { transfer(window, Fetch::prefetch); }
  /// The workgroup fills the tile. Beyond the operand's depth it holds zeros; beyond its rows, anything.
  void stage(const TileWindow& window) const { transfer(window, Fetch::value); }
  /// Writes one vector.
  void put(const Expr& row, const Expr& depth, const std::vector<F32>& values) const;

 private:
  void transfer(const TileWindow& window, Fetch fetch) const;
  /// The words of the vector of bytes at this place in the operand.
  std::vector<U32> load_bytes(const TileWindow& window, const Expr& row, const Expr& depth, Fetch fetch) const;

  Context& context_;
  const shader::Shared& memory_;
  int base_;
  TileShape shape_;
};

}  // namespace pumice::kernels

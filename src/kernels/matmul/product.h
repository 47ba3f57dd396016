// A workgroup's running product of tiles, in registers or on cooperative matrices. Sums are float32 in both tiers,
// or int32 until they are collected where the factors are bytes. See `of_halves` for the exception.
#pragma once

#include <memory>
#include <optional>

#include "kernels/matmul/tile.h"

namespace pumice::kernels {

/// How a block of the result is shared out. A worker is a thread, or a subgroup where `matrix` is set.
struct ProductShape {
  int rows = 0, columns = 0;
  int row_workers = 1, column_workers = 1;
  /// Sliced-K: sets of workers that each sum their own part of every tile's depth.
  int k_slices = 1;
  std::optional<MatrixShape> matrix;
  int worker_threads = 1;
  /// Whether the one worker is the workgroup, whose matrices the driver loads straight from buffers.
  bool direct = false;
  bool of_bytes = false;
  /// In registers: whether the tiles hold halves, and each one's products are summed in halves before they join the
  /// rest.
  bool of_halves = false;

  int threads() const { return row_workers * column_workers * k_slices * worker_threads; }
  /// A worker's rows come in runs of this many, dealt out in turn.
  int row_unit() const { return matrix ? matrix->m : std::min(4, rows / row_workers); }
  int column_unit() const { return matrix ? matrix->n : 4; }
  int row_units() const { return rows / row_workers / row_unit(); }
  int column_units() const { return columns / column_workers / column_unit(); }
  /// The depth of one multiply.
  int depth_unit() const { return matrix ? matrix->k : (of_bytes ? 16 : (of_halves ? 8 : 4)); }
  TileShape left_tile(int depth, bool along_depth) const { return tile(rows, depth, along_depth, row_unit()); }
  TileShape right_tile(int depth, bool along_depth) const { return tile(columns, depth, along_depth, 4); }
  TileShape tile(int size, int depth, bool along_depth, int unit) const {
    return {size,
            depth,
            along_depth || of_bytes || of_halves,
            matrix.has_value() || of_halves,
            matrix ? 1 : unit,
            of_bytes ? std::min(depth_unit(), 16) : 0};
  }

  /// Epilogue staging: whether sums pass through shared memory on their way to the threads that finish them.
  bool stages_sums() const { return matrix || k_slices > 1; }
  int staging_pitch() const { return columns / 4 | 1; }
  /// The vectors of shared memory that this takes, when done in `passes`.
  int staging_vectors(int passes) const { return stages_sums() ? k_slices * rows / passes * staging_pitch() : 0; }
};

/// The blocks of a result [batch..., rows, columns].
Shape block_grid(Shape result, const ProductShape& block);

/// Neighbouring sums in one row, held by one thread.
struct Fragment {
  Expr row, column;
  Bool valid;  ///< False in threads for which none is left.
  std::vector<F32> values;
};

/// Which thread gets which sums.
struct ThreadMap {
  int vector_width = 4;
  /// Neighbouring threads that share a row.
  int team = 1;
  int passes = 1;
  int base = 0;  ///< In shared memory.
};
/// The map of fragments of `vector_width` that is closest to `team` threads a row.
ThreadMap thread_map_for(const ProductShape& shape, int vector_width, int team, int passes, int base);

class Product {
 public:
  static std::unique_ptr<Product> make(Context& context, const ProductShape& shape, const shader::Shared& memory);
  Product(Context& context, const ProductShape& shape, const shader::Shared& memory);
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;
  virtual ~Product() = default;

  /// Adds `left * right^T`.
  virtual void accumulate(const Tile& left, const Tile& right) = 0;
  /// Multiplies rows by factors, given for each of the `rows` that this thread holds of a product with the same
  /// rows and workers. It includes a barrier, and on matrices uses `scale_vectors` of shared memory from `base`.
  virtual void scale_rows(const std::vector<Expr>& rows, const std::vector<F32>& factors, const ThreadMap& holders,
                          int base) = 0;
  static int scale_vectors(const ProductShape& shape) { return shape.matrix ? shape.rows * shape.matrix->n / 4 : 0; }

  /// Where this thread's fragments lie, row by row; they have no values.
  std::vector<Fragment> places(const ThreadMap& thread_map) const;
  /// The same with their sums. If the shape stages its sums, its shared memory must be free; it is in use until the
  /// next barrier.
  std::vector<Fragment> collect(const ThreadMap& thread_map);

 protected:
  Context& context() const { return context_; }
  const ProductShape& shape() const { return shape_; }
  const shader::Shared& memory() const { return memory_; }
  /// The first row or column of one of this worker's units.
  Expr row_of(int unit) const { return (row_worker_ + unit * shape_.row_workers) * shape_.row_unit(); }
  Expr column_of(int unit) const { return (column_worker_ + unit * shape_.column_workers) * shape_.column_unit(); }
  const Expr& slice() const { return slice_; }

  /// Stores one unit of sums, with rows `staging_pitch` apart.
  virtual void stage_sums(int row_unit, int column_unit, const Expr& position) = 0;
  /// In the order of `places`, for a shape that does not stage them.
  virtual std::vector<F32> held() const { return {}; }

 private:
  Context& context_;
  ProductShape shape_;
  const shader::Shared& memory_;
  Expr row_worker_, column_worker_, slice_;
};

std::unique_ptr<Product> make_register_product(Context& context, const ProductShape& shape,
                                               const shader::Shared& memory);

}  // namespace pumice::kernels

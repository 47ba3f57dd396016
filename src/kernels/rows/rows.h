// The shape of all kernels that walk along some dimensions of their operand: reductions, pooling, depthwise
// convolution, matrix-vector products, softmax and norms. A row is one position in the other dimensions.
#pragma once

#include <functional>
#include <vector>

#include "kernels/kernel.h"
#include "kernels/rows/team.h"

namespace pumice::kernels {

/// What is walked: usually the anchor's first operand.
struct RowSpace {
  Shape shape;
  StrideEstimates strides;
  std::vector<int> axes;
  int state_words = 1;  ///< That a thread keeps for each of its rows.
};
RowSpace operand_space(const Problem& problem, const std::vector<int>& axes, int state_words = 1);

struct RowTiling {
  Shape shape;
  std::vector<int> kept, walked;  ///< The operand's dimensions, each slowest first.
  /// Whether the operand's fastest dimension is walked. If so, vectors lie along a row; if not, across rows.
  bool along_rows = false;
  int vector_width = 1;
  /// A thread takes this many rows along the next kept dimension, where they share loads: overlapping windows, or the
  /// rows of a matrix that meet one vector.
  int run = 1;
  int team = 1;  ///< Threads that share a row.
  int threads = 128;
  bool shuffles = false;
  /// If not 0, rows are short enough for a thread to visit its share in this many unrolled rounds.
  int rounds = 0;
  /// Otherwise its loop is unrolled this far, so that several loads hide each other's latency.
  int in_flight = 4;

  /// Where in `kept` the runs lie.
  size_t run_position() const { return kept.size() - (along_rows ? 1 : 2); }
};

class Rows;
/// Recipes, best first, that run `body` under each fitting tiling.
std::vector<Recipe> row_recipes(const Problem& problem, const RowSpace& space, const std::function<void(Rows&)>& body);

/// One thread's share of the rows.
class Rows {
 public:
  Rows(Context& context, const RowTiling& tiling);

  /// One element: which of this thread's rows it is in, and where it is in the operand.
  struct Visit {
    size_t row;
    Index index;
  };
  /// Elements that are best loaded together. Where `valid` is false they repeat others and must not count.
  using Visitor = std::function<void(const std::vector<Visit>& visits, Bool valid)>;

  Context& context() const { return context_; }
  size_t count() const { return rows_.size(); }
  Team& team() { return team_; }
  /// Visits this thread's part of its rows.
  void walk(const Visitor& visitor);
  /// For each of this thread's rows, `how` over `term` of all the row's elements.
  std::vector<Element> reduce(Combine how, DType dtype, const std::function<Element(const Visit&)>& term);
  /// `count` such totals at once, given a part of each from some visits, which are row by row.
  using Parts = std::function<std::vector<Element>(std::span<const Visit>)>;
  std::vector<Element> reduce_all(Combine how, DType dtype, size_t count, const Parts& parts);
  /// Stores the values of each row, from one member of the team. With several `columns`, each row stands for that many
  /// neighbours along the result's last dimension.
  void store_rows(const std::vector<Element>& values, int columns = 1);
  /// Issues the reads of the work that is fused into that store.
  void prefetch_for_store(int columns) const;
  /// Stores `value` of each element.
  void store_elements(const std::function<Element(const Visit&)>& value);

 private:
  struct Row {
    Index index;  ///< With zeros in the walked dimensions.
    Bool valid;
  };
  void visit(const Index& positions, Bool valid, const Visitor& visitor) const;
  shader::Unroll unrolling() const;
  void walk_alone(const Visitor& visitor) const;

  Context& context_;
  const RowTiling& tiling_;
  Team team_;
  Expr member_;
  Shape walked_shape_;  ///< In whole vectors.
  std::vector<Row> rows_;
};

/// How many threads it takes to cover each kept dimension.
Shape kept_tiles(const RowTiling& tiling);

}  // namespace pumice::kernels

// Small questions that several passes ask of a graph.
#pragma once

#include "graph/build.h"

namespace pumice::passes {

/// A view with no padding.
bool is_plain_view(const Value& x);
/// What `x` is a reshape of; `x` itself if it is none.
Value unshaped(const Value& x);
/// `x` as a vector along its last dimension, if it is broadcast along all others.
std::optional<Value> as_row_vector(const Value& x);

/// Who reads each node, and which are known at load, as of when it was made. Nodes may be added to the graph later.
class Readers {
 public:
  explicit Readers(const Graph& graph);

  /// Each once. An output, a state or a check counts as read by itself.
  const std::vector<NodeId>& of(const Value& x) const { return readers_.at(x.id); }
  bool is_root(const Value& x) const;
  std::optional<Value> only_one_of(const Value& x) const;
  /// Whether `x` is known at load, or a view of what is. A broadcast to a dynamic size is itself not known.
  bool is_constant(const Value& x) const;

 private:
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> known_;
};

/// The right factor of `product` as a matrix, if that is a weight which serves the whole batch.
std::optional<Value> weight_of(const Value& product, const Readers& readers);
/// Whether the product that reads `factor` is the only reader of what is behind its views.
bool is_exclusive(Value factor, const Readers& readers);

/// A product with the known vector that is added to each of its rows, if one is.
struct Biased {
  Value result;
  std::optional<Value> bias;
};
Biased with_bias(const Value& product, const Readers& readers);

}  // namespace pumice::passes

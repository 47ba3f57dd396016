// What the lowerings of one model share: the graph, its checks and guards, and the sizes that depend on data.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "aten/calls/item.h"

namespace pumice::aten {

class LoopBuilder;

class GraphState {
 public:
  explicit GraphState(Graph& built) : graph(built) {}

  /// A run fails with `message` unless every element of the bool tensor `holds` is true.
  void check(const Value& holds, const std::string& message);
  /// The same for sizes: settled now if possible, else when the inputs arrive, else during the run.
  void require(const Expr& holds, const std::string& message);

  /// A number as a size. One that was read from a tensor becomes a symbol only here, since that splits the plan.
  Expr size_of(const Scalar& number);
  /// The same for a number of any type.
  formats::Number number_of(const Scalar& number);
  /// The 0-d integer `count`, which lies in [0, most], as a size. Without `most` it has no bound.
  Expr count_of(const Value& count, const std::optional<Expr>& most, const std::string& name);
  bool depends_on_data(const Expr& size) const;
  /// Whether what is being lowered may not run at all, so that its conditions cannot be demanded of the inputs.
  bool is_conditional() const { return is_taken || loop != nullptr; }

  /// The key of this run's random numbers, or of this round's, and a number that no other draw has.
  Value random_key();
  int64_t new_random_stream() { return ++random_streams_; }

  Graph& graph;
  /// Lowers a nested graph on these arguments.
  std::function<Item::List(const formats::Block&, const Item::List&)> run_block;
  /// Both sides of a cheap `cond` are computed. This says whether the one being lowered is taken, so that its checks
  /// count.
  std::optional<Value> is_taken;
  /// The innermost loop that is being lowered, and how many there have been.
  LoopBuilder* loop = nullptr;
  int loop_count = 0;
  /// The variables of the loops that were not needed after all, each with the node that it stands for.
  std::map<NodeId, NodeId> dissolved;
  bool in_autocast = false;
  /// Delegates leave random ops to ExecuTorch, since two of them would draw the same numbers.
  bool may_draw = true;
  /// What the export proved about integers that were read from tensors.
  std::map<NodeId, Range> known_ranges;
  /// The counts of boxes that `nms` keeps. torchvision tells the exporter that each is 2 or more, only to spare it the
  /// cases 0 and 1, so that assertion is not enforced.
  std::vector<Expr> nms_counts;

 private:
  Expr expression_of(const Value& integer, int depth);
  Expr symbol_for(const Value& integer, Range range, const std::string& name, const std::optional<Expr>& bound = {});

  int64_t random_streams_ = 0;
};

}  // namespace pumice::aten

// Builds a loop of the graph. What is lowered while the builder lives belongs to the loop's body, as far as it depends
// on the loop's variables. Its checks are made in every round, and its random numbers are new in each.
#pragma once

#include "aten/calls/graph_state.h"

namespace pumice::aten {

class LoopBuilder {
 public:
  explicit LoopBuilder(GraphState& state);
  LoopBuilder(const LoopBuilder&) = delete;
  LoopBuilder& operator=(const LoopBuilder&) = delete;
  ~LoopBuilder() { state_.loop = outer_; }

  /// A variable, as it is at the start of a round. It stays `initial` unless it is given a next value.
  Value carry(const Value& initial);
  void set_next(const Value& carried, const Value& next);
  /// The number of the round, from 0, as int64.
  Value round();
  /// A variable [rounds, ...] whose row of this round becomes `row`.
  Value stack(const Value& row, const Expr& rounds);
  /// Whether the shape depends on data of the loop's own, which no variable may.
  bool has_inner_size(const Value& x) const;

  /// Ends the body. A missing condition holds always.
  void finish(const std::optional<Expr>& most_rounds, const std::optional<Value>& starts = {},
              std::optional<Value> goes_on = {});
  Value final_value(const Value& carried) const;
  /// In place of `finish`: the body is computed once, like the rest of the graph.
  void dissolve();

  // For `GraphState`.
  Value random_key();
  std::vector<Check> checks;

 private:
  GraphState& state_;
  LoopBuilder* outer_;
  int id_;
  size_t outer_symbols_;
  std::vector<Value> carried_, next_;
  std::optional<Value> round_, key_, loop_;
};

}  // namespace pumice::aten

// Choosing between two nested graphs.
#pragma once

#include "aten/calls/graph_state.h"

namespace pumice::aten {

/// A tensor or a number, as a tensor.
Value value_of(Graph& graph, const Item& item);
/// `value` in the place of `model`, with memory of its own.
Item like(const Item& model, const Value& value);

/// Lowers one side on the operands. Only work that depends on those can be skipped.
using Side = std::function<Item::List(const Item::List& operands)>;
Item::List branch(GraphState& graph_state, const Scalar& predicate, const Side& if_true, const Side& if_false,
                  const Item::List& operands);

}  // namespace pumice::aten

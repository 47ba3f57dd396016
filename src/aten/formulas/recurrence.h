// LSTM, GRU and plain recurrent layers.
#pragma once

#include "aten/calls/graph_state.h"

namespace pumice::aten {

using Cell = op::Recurrence::Cell;

/// Of one direction of one layer, with PyTorch's layout and order of the gates.
struct RecurrentWeights {
  Value input, hidden;
  std::optional<Value> input_bias, hidden_bias, projection;
};

/// The hidden values and, for an LSTM, the cell's: each [batch, width].
using RecurrentState = std::vector<Value>;

/// One step, given the input's share of the gates.
RecurrentState advance(Cell cell, const Value& input_gates, const RecurrentState& state,
                       const RecurrentWeights& weights);

/// Runs `x` [time, batch, features] through the layers, and gives the last one's outputs with the directions side by
/// side. There are weights and a state for each direction of each layer, and the states are left as they end.
Value run_layers(GraphState& graph_state, Cell cell, Value x, int directions, std::span<const RecurrentWeights> weights,
                 std::span<RecurrentState> states);

}  // namespace pumice::aten

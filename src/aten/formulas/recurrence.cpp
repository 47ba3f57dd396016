#include "aten/formulas/recurrence.h"

#include <algorithm>

#include "aten/calls/loop_builder.h"
#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

/// From this many products in a step, with more than a few rows, a matmul beats the recurrence kernel.
constexpr int64_t least_for_matmul = int64_t{1} << 25;
constexpr int64_t few_rows = 8;
/// Layers too wide for one workgroup take a dispatch for each step, which they then share.
constexpr int64_t least_stacked_weights = (int64_t{1} << 16) + 1;

Value sigmoid(const Value& x) { return unary(Function::sigmoid, x); }
Value tanh(const Value& x) { return unary(Function::tanh, x); }

Value gate(const Value& gates, int position, int count) {
  const Expr width = gates.size(-1) / count;
  return slice(gates, gates.rank() - 1, width * position, width);
}

Value backwards_if(bool is_reversed, const Value& x) {
  return is_reversed ? slice(x, 0, x.size(0) - 1, x.size(0), -1) : x;
}

template <class Part, class Take>
Value stacked(std::span<Part> parts, const Take& take) {
  std::vector<Value> values;
  for (const Part& part : parts) values.push_back(unsqueeze(widen(take(part)), 0));
  return concat(values, 0);
}

Value bias_or_zeros(const std::optional<Value>& bias, const Value& weight) {
  return bias ? *bias : fill(*weight.graph, int64_t{0}, weight.dtype(), {weight.size(0)});
}

/// The outputs of each layer, [layers, time, batch, width].
Value in_one_kernel(op::Recurrence how, const Value& input_gates, std::span<const RecurrentWeights> weights,
                    std::span<RecurrentState> states) {
  using Layer = const RecurrentWeights&;
  std::vector<Value> operands{
      widen(input_gates), stacked(weights, [](Layer layer) { return layer.hidden; }),
      stacked(weights, [](Layer layer) { return bias_or_zeros(layer.hidden_bias, layer.hidden); }),
      stacked(states,
              [](const RecurrentState& state) { return transpose(stacked(std::span(state), std::identity()), 0, 1); })};
  if (how.is_stacked) {
    operands.push_back(stacked(weights.subspan(1), [](Layer layer) { return layer.input; }));
    operands.push_back(
        stacked(weights.subspan(1), [](Layer layer) { return bias_or_zeros(layer.input_bias, layer.input); }));
  }
  const Expr steps = input_gates.size(1);
  const Shape shape{std::ssize(weights), steps, input_gates.size(2), how.parts(), weights[0].hidden.size(1)};
  const Value history = add_node(*input_gates.graph, how, operands, DType::f32, shape);
  for (int layer = 0; layer < std::ssize(states); ++layer) {
    const Value last = element_at(element_at(history, 0, layer), 0, max(steps - 1, 0));
    for (int part = 0; part < how.parts(); ++part)
      states[layer][part] = cast(element_at(last, 1, part), input_gates.dtype());
  }
  return element_at(history, 3, 0);
}

Value in_a_loop(GraphState& graph_state, Cell cell, const Value& input_gates, const RecurrentWeights& weights,
                RecurrentState& state) {
  LoopBuilder loop(graph_state);
  for (Value& part : state) part = loop.carry(part);
  const RecurrentState next = advance(cell, take(input_gates, 0, loop.round()), state, weights);
  for (size_t part = 0; part < state.size(); ++part) loop.set_next(state[part], next.at(part));
  const Value outputs = loop.stack(next[0], input_gates.size(0));
  loop.finish(input_gates.size(0));
  for (Value& part : state) part = loop.final_value(part);
  return loop.final_value(outputs);
}

}  // namespace

RecurrentState advance(Cell cell, const Value& input_gates, const RecurrentState& state,
                       const RecurrentWeights& weights) {
  const DType dtype = input_gates.dtype();
  const Value from_input = widen(input_gates);
  const Value from_hidden = widen(linear(state.at(0), weights.hidden, weights.hidden_bias));
  if (cell == Cell::gru) {
    const Value reset = sigmoid(gate(from_input, 0, 3) + gate(from_hidden, 0, 3));
    const Value update = sigmoid(gate(from_input, 1, 3) + gate(from_hidden, 1, 3));
    const Value fresh = tanh(gate(from_input, 2, 3) + reset * gate(from_hidden, 2, 3));
    return {cast((widen(state[0]) - fresh) * update + fresh, dtype)};
  }
  const Value gates = from_input + from_hidden;
  if (cell != Cell::lstm) return {cast(cell == Cell::tanh ? tanh(gates) : at_least(gates, 0), dtype)};
  const Value kept =
      sigmoid(gate(gates, 1, 4)) * widen(state.at(1)) + sigmoid(gate(gates, 0, 4)) * tanh(gate(gates, 2, 4));
  const Value hidden = cast(sigmoid(gate(gates, 3, 4)) * tanh(kept), dtype);
  return {weights.projection ? linear(hidden, *weights.projection, std::nullopt) : hidden, cast(kept, dtype)};
}

Value run_layers(GraphState& graph_state, Cell cell, Value x, int directions, std::span<const RecurrentWeights> weights,
                 std::span<RecurrentState> states) {
  graph_state.require(is_less(0, x.size(0)), "a recurrent layer needs a sequence of at least one step");
  const int64_t rows = x.size(1).evaluate(x.graph->hints());
  const int64_t hidden_weights = element_count(weights[0].hidden.shape()).value();
  const bool has_kernel =
      !weights[0].projection && is_float(x.dtype()) && (rows <= few_rows || rows * hidden_weights < least_for_matmul);
  const auto input_gates = [&](const RecurrentWeights& layer) { return linear(x, layer.input, layer.input_bias); };
  if (has_kernel && directions == 1 && weights.size() > 1 && rows <= few_rows &&
      hidden_weights >= least_stacked_weights) {
    const Value outputs = in_one_kernel({cell, true}, unsqueeze(input_gates(weights[0]), 0), weights, states);
    return cast(element_at(outputs, 0, outputs.size(0) - 1), x.dtype());
  }
  for (size_t first = 0; first < weights.size(); first += directions) {
    std::vector<Value> sides;
    for (int side = 0; side < directions; ++side)
      sides.push_back(backwards_if(side == 1, input_gates(weights[first + side])));
    if (has_kernel) {
      for (Value& side : sides) side = unsqueeze(side, 0);
      const Value outputs = in_one_kernel({cell}, concat(sides, 0), weights.subspan(first, directions),
                                          states.subspan(first, directions));
      for (int side = 0; side < directions; ++side) sides[side] = cast(element_at(outputs, 0, side), x.dtype());
    } else {
      for (int side = 0; side < directions; ++side)
        sides[side] = in_a_loop(graph_state, cell, sides[side], weights[first + side], states[first + side]);
    }
    sides.back() = backwards_if(directions == 2, sides.back());
    x = concat(sides, 2);
  }
  return x;
}

}  // namespace pumice::aten

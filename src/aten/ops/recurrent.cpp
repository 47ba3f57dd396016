// LSTM, GRU and plain recurrent layers, unrolled over the sequence.
#include <utility>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

constexpr int64_t longest_sequence = 1 << 14;

struct Weights {
  Value input, hidden;
  std::optional<Value> input_bias, hidden_bias, projection;
};

/// The hidden state and, for an LSTM, the cell's.
using State = std::vector<Value>;

Value sigmoid(const Value& x) { return unary(Function::sigmoid, x); }
Value tanh(const Value& x) { return unary(Function::tanh, x); }

Value gate(const Value& gates, int position, int count) {
  const Expr width = gates.size(-1) / count;
  return slice(gates, gates.rank() - 1, width * position, width);
}

/// One step, given the input's share of the gates.
State advance(const std::string& op, const Value& input_gates, const State& state, const Weights& weights) {
  const DType dtype = input_gates.dtype();
  const Value from_input = widen(input_gates);
  const Value from_hidden = widen(linear(state.at(0), weights.hidden, weights.hidden_bias));
  if (op.starts_with("gru")) {
    const Value reset = sigmoid(gate(from_input, 0, 3) + gate(from_hidden, 0, 3));
    const Value update = sigmoid(gate(from_input, 1, 3) + gate(from_hidden, 1, 3));
    const Value fresh = tanh(gate(from_input, 2, 3) + reset * gate(from_hidden, 2, 3));
    return {cast((widen(state[0]) - fresh) * update + fresh, dtype)};
  }
  const Value gates = from_input + from_hidden;
  if (!op.starts_with("lstm")) return {cast(op.starts_with("rnn_tanh") ? tanh(gates) : at_least(gates, 0), dtype)};
  const Value cell =
      sigmoid(gate(gates, 1, 4)) * widen(state.at(1)) + sigmoid(gate(gates, 0, 4)) * tanh(gate(gates, 2, 4));
  const Value hidden = cast(sigmoid(gate(gates, 3, 4)) * tanh(cell), dtype);
  return {weights.projection ? linear(hidden, *weights.projection, std::nullopt) : hidden, cast(cell, dtype)};
}

State given_state(Call& call) { return call.op().starts_with("lstm") ? call.tensors("hx") : State{call.tensor("hx")}; }

Item cell(Call& call) {
  const Weights weights{call.tensor("w_ih"), call.tensor("w_hh"), call.optional_tensor("b_ih"),
                        call.optional_tensor("b_hh")};
  const State next =
      advance(call.op(), linear(call.input(), weights.input, weights.input_bias), given_state(call), weights);
  return next.size() == 1 ? Item(next[0]) : next;
}

/// The weights of each layer and direction, from the flat list.
std::vector<Weights> read_weights(Call& call, int64_t count) {
  const std::vector<Value> flat_list = call.tensors("params");
  const size_t plain = call.flag("has_biases") ? 4 : 2;
  if (count <= 0 || flat_list.size() % count != 0 || flat_list.size() / count < plain)
    refuse("{} weights for {} layers", flat_list.size(), count);
  const size_t each = flat_list.size() / count;
  std::vector<Weights> all;
  for (size_t first = 0; first < flat_list.size(); first += each) {
    const auto optional = [&](bool is_there, size_t at) {
      return is_there ? std::optional(flat_list[first + at]) : std::nullopt;
    };
    all.push_back({flat_list[first], flat_list[first + 1], optional(plain == 4, 2), optional(plain == 4, 3),
                   optional(each > plain, plain)});
  }
  return all;
}

/// One direction of one layer over `x` [time, batch, features]. Leaves `state` as it is after the last step.
Value run_sequence(const std::string& op, const Value& x, State& state, const Weights& weights, bool is_reversed) {
  const int64_t length = x.size(0).value();
  const Value input_gates = linear(x, weights.input, weights.input_bias);
  std::vector<Value> outputs(length);
  for (int64_t step = 0; step < length; ++step) {
    const int64_t time = is_reversed ? length - 1 - step : step;
    state = advance(op, element_at(input_gates, 0, time), state, weights);
    outputs[time] = unsqueeze(state[0], 0);
  }
  return concat(outputs, 0);
}

Item layers(Call& call) {
  if (call.takes("batch_sizes")) refuse("a packed sequence; pad it instead");
  call.ignore({"dropout"});
  if (call.flag("train") && call.real("dropout") != 0)
    refuse("dropout in training mode; call model.eval() before exporting");
  Value x = call.flag("batch_first") ? transpose(call.input(), 0, 1) : call.input();
  if (!x.size(0).is_constant()) refuse("a sequence whose length changes from run to run; export with a fixed length");
  if (x.size(0).value() > longest_sequence) refuse("a sequence of more than {} steps", longest_sequence);
  const int directions = call.flag("bidirectional") ? 2 : 1;
  const std::vector<Weights> weights = read_weights(call, call.integer("num_layers") * directions);
  const State initial = given_state(call);
  std::vector<std::vector<Value>> final_states(initial.size());
  std::vector<Value> halves;
  for (int i = 0; i < std::ssize(weights); ++i) {
    State state;
    for (const Value& stacked : initial) state.push_back(element_at(stacked, 0, i));
    halves.push_back(run_sequence(call.op(), x, state, weights[i], i % directions == 1));
    for (size_t part = 0; part < state.size(); ++part) final_states.at(part).push_back(unsqueeze(state[part], 0));
    if (std::ssize(halves) == directions) x = concat(std::exchange(halves, {}), 2);
  }
  std::vector<Value> results{call.flag("batch_first") ? transpose(x, 0, 1) : x};
  for (const std::vector<Value>& parts : final_states) results.push_back(concat(parts, 0));
  return results;
}

}  // namespace

Lowerings recurrent_lowerings() {
  return {
      {"lstm gru rnn_tanh rnn_relu", layers},
      {"lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", cell},
  };
}

}  // namespace pumice::aten

// PyTorch's recurrent layers and cells.
#include "aten/calls/lowering.h"
#include "aten/formulas/recurrence.h"

namespace pumice::aten {
namespace {

Cell cell_of(const Call& call) {
  if (call.op().starts_with("lstm")) return Cell::lstm;
  if (call.op().starts_with("gru")) return Cell::gru;
  return call.op().starts_with("rnn_tanh") ? Cell::tanh : Cell::relu;
}

RecurrentState given_state(Call& call) {
  return cell_of(call) == Cell::lstm ? call.tensors("hx") : RecurrentState{call.tensor("hx")};
}

Item one_step(Call& call) {
  const RecurrentWeights weights{call.tensor("w_ih"), call.tensor("w_hh"), call.optional_tensor("b_ih"),
                                 call.optional_tensor("b_hh")};
  const RecurrentState next =
      advance(cell_of(call), linear(call.input(), weights.input, weights.input_bias), given_state(call), weights);
  return next.size() == 1 ? Item(next[0]) : next;
}

/// The weights of each layer and direction, from the flat list.
std::vector<RecurrentWeights> read_weights(Call& call, int64_t count) {
  const std::vector<Value> flat_list = call.tensors("params");
  const size_t plain = call.flag("has_biases") ? 4 : 2;
  if (count <= 0 || flat_list.size() % count != 0 || flat_list.size() / count < plain)
    refuse("{} weights for {} layers", flat_list.size(), count);
  const size_t each = flat_list.size() / count;
  std::vector<RecurrentWeights> all;
  for (size_t first = 0; first < flat_list.size(); first += each) {
    const auto optional = [&](bool is_there, size_t at) {
      return is_there ? std::optional(flat_list[first + at]) : std::nullopt;
    };
    all.push_back({flat_list[first], flat_list[first + 1], optional(plain == 4, 2), optional(plain == 4, 3),
                   optional(each > plain, plain)});
  }
  return all;
}

Item layers(Call& call) {
  if (call.takes("batch_sizes")) refuse("a packed sequence; pad it instead");
  call.ignore({"dropout"});
  if (call.flag("train") && call.real("dropout") != 0)
    refuse("dropout in training mode; call model.eval() before exporting");
  const auto time_first = [&](const Value& x) { return call.flag("batch_first") ? transpose(x, 0, 1) : x; };
  const int directions = call.flag("bidirectional") ? 2 : 1;
  const std::vector<RecurrentWeights> weights = read_weights(call, call.integer("num_layers") * directions);
  std::vector<RecurrentState> states(weights.size());
  for (const Value& stacked : given_state(call)) {
    for (int i = 0; i < std::ssize(states); ++i) states[i].push_back(element_at(stacked, 0, i));
  }
  if (states[0].size() != (cell_of(call) == Cell::lstm ? 2U : 1U)) refuse("a state of {} parts", states[0].size());
  std::vector<Value> results{
      time_first(run_layers(call.graph_state, cell_of(call), time_first(call.input()), directions, weights, states))};
  for (size_t part = 0; part < states[0].size(); ++part) {
    std::vector<Value> rows;
    for (const RecurrentState& state : states) rows.push_back(unsqueeze(state[part], 0));
    results.push_back(concat(rows, 0));
  }
  return results;
}

}  // namespace

Lowerings recurrent_lowerings() {
  return {
      {"lstm gru rnn_tanh rnn_relu", layers},
      {"lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", one_step},
  };
}

}  // namespace pumice::aten

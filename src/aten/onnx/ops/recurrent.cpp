// LSTM, GRU and RNN. The forms that PyTorch has take the recurrence kernel, and the others a loop.
#include "aten/calls/loop_builder.h"
#include "aten/formulas/recurrence.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

// The positions of the inputs.
constexpr size_t input_weights = 1, hidden_weights = 2, biases = 3, lengths = 4, first_state = 5, peepholes = 7;

class Layer {
 public:
  explicit Layer(NodeCall& call)
      : call_(call),
        gates_(call.op() == "LSTM" ? 4 : (call.op() == "GRU" ? 3 : 1)),
        direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        is_batch_first_(call.flag("layout")) {
    call.ignore({"hidden_size"});
    const Value weights = call.tensor(hidden_weights);
    width_ = weights.size(2).value();
    const Value given = time_first(widen(call.tensor(0)));
    x_ = with_shape(call, given, {given.size(0), given.size(1), call.tensor(input_weights).size(2)});
  }

  Results run() {
    std::vector<Value> outputs;
    std::vector<RecurrentState> states;
    std::vector<RecurrentWeights> weights;
    for (int side = 0; side < sides(); ++side) {
      weights.push_back(weights_of(side));
      RecurrentState& state = states.emplace_back();
      for (size_t part = 0; part < (gates_ == 4 ? 2U : 1U); ++part) {
        const Shape shape{sides(), x_.size(1), width_};
        state.push_back(element_at(call_.has(first_state + part)
                                       ? with_shape(call_, time_first(widen(call_.tensor(first_state + part))), shape)
                                       : fill(call_.graph, int64_t{0}, DType::f32, shape),
                                   0, side));
      }
    }
    Value y;
    if (const std::optional<Cell> cell = plain_cell()) {
      const auto oriented = [&](const Value& x) { return direction_ == 1 ? reversed(x, 0) : x; };
      y = oriented(run_layers(call_.graph_state, *cell, oriented(x_), sides(), weights, states));
      y = transpose(reshape(y, {y.size(0), y.size(1), sides(), width_}), 1, 2);
    } else {
      for (int side = 0; side < sides(); ++side) outputs.push_back(in_a_loop(side, weights[side], states[side]));
      y = stacked(outputs, 1);
    }
    std::vector<Value> results{is_batch_first_ ? permute(y, {2, 0, 1, 3}) : y};
    for (size_t part = 0; part < states[0].size(); ++part) {
      std::vector<Value> last;
      for (const RecurrentState& state : states) last.push_back(state[part]);
      results.push_back(time_first(stacked(last, 0)));
    }
    for (Value& result : results) result = cast(result, call_.tensor(0).dtype());
    return results;
  }

 private:
  int sides() const { return direction_ == 2 ? 2 : 1; }
  Value time_first(const Value& x) const { return is_batch_first_ ? transpose(x, 0, 1) : x; }
  Value gate(const Value& x, int position) const { return slice(x, x.rank() - 1, position * width_, width_); }

  /// With the gates in PyTorch's order.
  RecurrentWeights weights_of(int side) const {
    const int64_t rows = gates_ * width_;
    const auto own = [&](size_t position, const Shape& shape) {
      return element_at(with_shape(call_, widen(call_.tensor(position)), joined({sides()}, shape)), 0, side);
    };
    const auto ordered = [&](const Value& x) {
      std::vector<Value> parts;
      for (const int position :
           gates_ == 4 ? std::vector{0, 2, 3, 1} : (gates_ == 3 ? std::vector{1, 0, 2} : std::vector{0}))
        parts.push_back(slice(x, 0, position * width_, width_));
      return concat(parts, 0);
    };
    RecurrentWeights weights{ordered(own(input_weights, {rows, x_.size(2)})),
                             ordered(own(hidden_weights, {rows, width_}))};
    if (!call_.has(biases)) return weights;
    weights.input_bias = ordered(slice(own(biases, {2 * rows}), 0, 0, rows));
    weights.hidden_bias = ordered(slice(own(biases, {2 * rows}), 0, rows, rows));
    return weights;
  }

  /// The name of the node's activation at `position` among those of one direction.
  std::string_view activation(int side, int position) const {
    const int count = std::max(gates_ - 1, 1);
    if (call_.has("activations")) return call_.attribute("activations").texts.at(side * count + position);
    return gates_ > 1 && position == 0 ? "Sigmoid" : "Tanh";
  }

  std::optional<Cell> plain_cell() const {
    const bool is_relu = gates_ == 1 && activation(0, 0) == "Relu";
    bool is_plain = !call_.has(lengths) && !call_.has(peepholes) && !call_.has("clip") && !call_.flag("input_forget") &&
                    (gates_ != 3 || call_.flag("linear_before_reset"));
    for (int side = 0; side < sides(); ++side) {
      for (int position = 0; position < std::max(gates_ - 1, 1); ++position)
        is_plain = is_plain && activation(side, position) ==
                                   (gates_ > 1 && position == 0 ? "Sigmoid" : (is_relu ? "Relu" : "Tanh"));
    }
    if (!is_plain) return std::nullopt;
    return gates_ == 4 ? Cell::lstm : (gates_ == 3 ? Cell::gru : (is_relu ? Cell::relu : Cell::tanh));
  }

  Value activated(int side, int position, Value x) const {
    if (call_.has("clip") && position < 2) x = at_most(at_least(x, -call_.real("clip")), call_.real("clip"));
    const std::string_view name = activation(side, position);
    if (name == "Sigmoid" || name == "Tanh") return unary(name == "Tanh" ? Function::tanh : Function::sigmoid, x);
    if (name == "HardSigmoid") return at_most(at_least(x * 0.2 + 0.5, 0), 1);
    if (name != "Relu") refuse("the activation '{}'", name);
    return at_least(x, 0);
  }

  RecurrentState step(int side, const Value& from_input, const RecurrentState& state,
                      const RecurrentWeights& weights) const {
    const Value from_hidden = linear(state[0], weights.hidden, weights.hidden_bias), sums = from_input + from_hidden;
    if (gates_ == 1) return {activated(side, 0, sums)};
    if (gates_ == 3) {
      const Value reset = activated(side, 0, gate(sums, 0)), update = activated(side, 0, gate(sums, 1));
      const Value recalled = call_.flag("linear_before_reset")
                                 ? reset * gate(from_hidden, 2)
                                 : gate(linear(reset * state[0], weights.hidden, weights.hidden_bias), 2);
      const Value fresh = activated(side, 1, gate(from_input, 2) + recalled);
      return {(state[0] - fresh) * update + fresh};
    }
    const auto opening = [&](int position, int peephole, const Value& cell) {
      if (!call_.has(peepholes)) return activated(side, 0, gate(sums, position));
      const Value all = with_shape(call_, widen(call_.tensor(peepholes)), {sides(), 3 * width_});
      return activated(side, 0, gate(sums, position) + gate(element_at(all, 0, side), peephole) * cell);
    };
    const Value input = opening(0, 0, state[1]);
    const Value cell = (call_.flag("input_forget") ? 1 - input : opening(1, 2, state[1])) * state[1] +
                       input * activated(side, 1, gate(sums, 2));
    return {opening(3, 1, cell) * activated(side, 2, cell), cell};
  }

  Value in_a_loop(int side, const RecurrentWeights& weights, RecurrentState& state) const {
    const auto oriented = [&](const Value& x) { return direction_ == 1 || side == 1 ? reversed(x, 0) : x; };
    const Value from_input = oriented(linear(x_, weights.input, weights.input_bias));
    const Value ends = call_.has(lengths) ? with_shape(call_, call_.tensor(lengths), {x_.size(1)})
                                          : index_value(call_.graph, x_.size(0), DType::i32, {1});
    const Value is_within = oriented(iota(call_.graph, x_.size(0), ends.dtype(), 0, 3) < along(ends, 1, 3));
    LoopBuilder loop(call_.graph_state);
    for (Value& part : state) part = loop.carry(part);
    const RecurrentState next = step(side, take(from_input, 0, loop.round()), state, weights);
    const Value goes_on = take(is_within, 0, loop.round());
    for (size_t part = 0; part < state.size(); ++part)
      loop.set_next(state[part], select(goes_on, next[part], state[part]));
    const Value outputs = loop.stack(replace(next[0], ~goes_on, 0), x_.size(0));
    loop.finish(x_.size(0));
    for (Value& part : state) part = loop.final_value(part);
    return oriented(loop.final_value(outputs));
  }

  NodeCall& call_;
  int gates_, direction_;
  bool is_batch_first_;
  int64_t width_ = 0;
  Value x_;
};

}  // namespace

NodeLowerings recurrent_nodes() {
  return {
      {"LSTM GRU RNN", [](NodeCall& call) { return Layer(call).run(); }},
  };
}

}  // namespace pumice::aten::onnx

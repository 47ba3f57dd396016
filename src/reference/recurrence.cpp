// Recurrent layers. Sums and gates are in float64, and the state is rounded to float32 after each step.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "reference/ops.h"

namespace pumice::reference {
namespace {

using Cell = op::Recurrence::Cell;
using Gates = std::array<double, 4>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// One hidden value and, for an LSTM, its cell. `before` is the last part of the old state.
std::array<double, 2> advance(Cell cell, const Gates& input, const Gates& hidden, double before) {
  const auto gate = [&](size_t which) { return input.at(which) + hidden.at(which); };
  if (cell == Cell::tanh) return {std::tanh(gate(0))};
  if (cell == Cell::relu) return {gate(0) < 0 ? 0 : gate(0)};
  if (cell == Cell::gru) {
    const double fresh = std::tanh(input[2] + sigmoid(gate(0)) * hidden[2]);
    return {(before - fresh) * sigmoid(gate(1)) + fresh};
  }
  const double kept = sigmoid(gate(1)) * before + sigmoid(gate(0)) * std::tanh(gate(2));
  return {sigmoid(gate(3)) * std::tanh(kept), kept};
}

}  // namespace

Array compute(const op::Recurrence& op, const Call& call) {
  using R = op::Recurrence;
  std::vector<std::vector<float>> operands;
  for (const Array& operand : call.operands)
    operands.push_back(read<float>(operand, {Sizes(operand.rank()), operand.shape}));
  const int64_t layers = call.shape[0], steps = call.shape[1], batch = call.shape[2], width = call.shape[4];
  const int64_t gate_count = op.gates() * width, state_size = op.parts() * width;
  const auto affine = [&](int weights, int biases, int64_t row, const float* x) {
    return std::inner_product(x, x + width, &operands[weights][row * width], double{operands[biases][row]},
                              std::plus<>(), std::multiplies<double>());
  };
  Tensor result = Tensor::uninitialized(DType::f32, call.shape);
  const auto state = [&](int64_t layer, int64_t step, int64_t row) {
    if (step < 0) return &operands[R::initial][(layer * batch + row) * state_size];
    return &result.elements<float>()[((layer * steps + step) * batch + row) * state_size];
  };
  const auto take_step = [&](int64_t layer, int64_t step, int64_t row) {
    const float* before = state(layer, step - 1, row);
    for (int64_t j = 0; j < width; ++j) {
      Gates input{}, hidden{};
      for (int g = 0; g < op.gates(); ++g) {
        const int64_t gate = g * width + j;
        hidden.at(g) = affine(R::hidden_weights, R::hidden_biases, layer * gate_count + gate, before);
        input.at(g) = op.is_stacked && layer > 0
                          ? affine(R::input_weights, R::input_biases, (layer - 1) * gate_count + gate,
                                   state(layer - 1, step, row))
                          : operands[R::input_gates][((layer * steps + step) * batch + row) * gate_count + gate];
      }
      const std::array<double, 2> after = advance(op.cell, input, hidden, before[state_size - width + j]);
      for (int part = 0; part < op.parts(); ++part)
        state(layer, step, row)[part * width + j] = static_cast<float>(after.at(part));
    }
  };
  parallel_for(batch, [&](int64_t row) {
    for (int64_t layer = 0; layer < layers; ++layer) {
      for (int64_t step = 0; step < steps; ++step) take_step(layer, step, row);
    }
  });
  return Array(result);
}

}  // namespace pumice::reference

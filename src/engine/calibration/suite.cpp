#include "engine/calibration/suite.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "engine/inputs.h"
#include "graph/quantized.h"

namespace pumice::engine {
namespace {

const std::vector<int> channels_last{0, 2, 3, 1};

/// The result of a norm, which is stored in halves at fp16 where an input is not.
Value activation(Graph& graph, const std::vector<int64_t>& shape, const std::vector<int>& order = {}) {
  const std::string origin = std::exchange(graph.current_origin, "");
  const Value input = add_input(graph, fmt::format("x{}", graph.inputs.size()), DType::f32, to_shape(shape));
  const Value x = materialize(norm(input, {static_cast<int>(shape.size()) / 2}, 1e-5), order);
  graph.current_origin = origin;
  return x;
}

/// Integers in [-most, most].
Tensor random_integers(const std::vector<int64_t>& shape, int most, uint64_t state) {
  Tensor tensor = Tensor::uninitialized(DType::i8, shape);
  for (int8_t& element : tensor.elements<int8_t>()) {
    state = hash_mix(state, 1);
    element = static_cast<int8_t>(static_cast<int>((state >> 32U) % (2 * most + 1)) - most);
  }
  return tensor;
}

Value random_bytes(Graph& graph, const std::vector<int64_t>& shape, int most) {
  return constant(graph, random_integers(shape, most, graph.size()));
}

/// Scaled so that sums of `depth` products stay near 1.
Value weight(Graph& graph, const std::vector<int64_t>& shape, int64_t depth) {
  Tensor steps = random_integers(shape, 127, graph.size());
  Tensor tensor = Tensor::uninitialized(DType::f32, shape);
  const auto scale = static_cast<float>(1 / (64 * std::sqrt(depth)));
  std::ranges::transform(steps.elements<int8_t>(), tensor.elements<float>().begin(),
                         [&](int8_t step) { return scale * step; });
  return constant(graph, std::move(tensor));
}

Value rectified(const Value& x) { return apply(Function::max, {x, fill(*x.graph, 0.0, DType::f32)}); }

CalibrationCase convolution(int64_t taps, int64_t inputs, int64_t outputs, int64_t side, int64_t stride = 1,
                            int64_t groups = 1) {
  return {
      fmt::format("{} {}x{} {}>{} {}x{}", groups > 1 ? "depthwise" : "conv", taps, taps, inputs, outputs, side, side),
      groups > 1 ? "reduce" : "matmul", [=](Graph& graph) {
        const std::vector<int64_t> shape{1, inputs, side * stride, side * stride};
        // An image comes as the caller has it.
        const Value x = inputs == 3
                            ? add_input(graph, fmt::format("x{}", graph.inputs.size()), DType::f32, to_shape(shape))
                            : activation(graph, shape, channels_last);
        const Value filter = weight(graph, {outputs, inputs / groups, taps, taps}, inputs / groups * taps * taps);
        const Value sums = conv(x, filter, {{stride, stride}, {taps / 2, taps / 2}, {1, 1}, groups}, {side, side});
        return permute(rectified(sums + weight(graph, {outputs, 1, 1}, 1)), channels_last);
      }};
}

CalibrationCase depthwise(int64_t taps, int64_t channels, int64_t side) {
  return convolution(taps, channels, channels, side, 1, channels);
}

CalibrationCase linear(int64_t rows, int64_t depth, int64_t columns) {
  return {fmt::format("linear {}x{}>{}", rows, depth, columns), "matmul", [=](Graph& graph) {
            const Value x = activation(graph, {rows, depth});
            return matmul(x, transpose(weight(graph, {columns, depth}, depth), 0, 1)) + weight(graph, {columns}, 1);
          }};
}

/// With weights of 4 bits in groups of 32, or with bytes on both sides.
CalibrationCase quantized_linear(int64_t rows, int64_t depth, int64_t columns, int bits) {
  return {fmt::format("int{} linear {}x{}>{}", bits, rows, depth, columns), "matmul", [=](Graph& graph) {
            const int most = bits == 4 ? 7 : 127;
            const int64_t group = bits == 4 ? 32 : depth;
            const Value scales =
                over_blocks(weight(graph, {columns, depth / group}, depth * most * most), {columns, depth}, {1, group});
            const Value packed = dequantize(random_bytes(graph, {columns, depth}, most), {-most - 1, most}, scales);
            const Value x = bits == 4 ? activation(graph, {rows, depth})
                                      : dequantize(materialize(add_input(graph, fmt::format("x{}", graph.inputs.size()),
                                                                         DType::i8, {rows, depth})),
                                                   {-128, 127}, fill(graph, 1.0 / 64, DType::f32));
            return matmul(x, transpose(packed, 0, 1));
          }};
}

CalibrationCase attention_of(int64_t heads, int64_t queries, int64_t keys, int64_t head) {
  return {fmt::format("attention {} heads {}x{}x{}", heads, queries, keys, head), "attention", [=](Graph& graph) {
            const auto operand = [&](int64_t rows) { return transpose(activation(graph, {rows, heads, head}), 0, 1); };
            const Value q = operand(queries);
            const Value k = operand(keys);
            const Value v = operand(keys);
            return transpose(attention(q, k, v, {}, {1 / std::sqrt(head)}), 0, 1);
          }};
}

CalibrationCase along_rows(const char* name, std::string_view kernel, int64_t rows, int64_t length,
                           Value (*function)(const Value&)) {
  return {fmt::format("{} {}x{}", name, rows, length), kernel, [=](Graph& graph) {
            return function(activation(graph, {rows, length}));
          }};
}

Value normalized(const Value& x) { return norm(x, {1}, 1e-5); }
Value softened(const Value& x) { return softmax(x, 1); }
/// Of positive parts: a norm's rows sum to zero, which would leave only rounding to compare.
Value summed(const Value& x) { return reduce(rectified(x), Combine::sum, {1}); }
Value pooled(const Value& x) { return reduce(x, Combine::sum, {0}); }
Value accumulated(const Value& x) { return scan(x, Combine::sum, 1); }
Value gated(const Value& x) { return x * apply(Function::tanh, {apply(Function::exp, {x})}); }

/// Of integers, which no precision rounds into ties.
CalibrationCase sort() {
  return {"sort 4x300", "sort", [](Graph& graph) {
            return arg_sort(add_input(graph, "keys", DType::i8, {4, 300}), 1, false, 300);
          }};
}

CalibrationCase scatter_add() {
  return {"scatter 1000>50", "scatter", [](Graph& graph) {
            const Value places = index_value(graph, axes_of({1, 1000, 1})[1] * 7 % 50, DType::i64, {1, 1000, 1});
            const Value base = activation(graph, {1, 50, 1});
            return scatter(base, places, activation(graph, {1, 1000, 1}), Combine::sum);
          }};
}

}  // namespace

std::vector<CalibrationGroup> standard_suite() {
  return {
      {along_rows("pointwise", "pointwise", 196, 256, gated), along_rows("norm", "norm", 197, 768, normalized)},
      {convolution(1, 96, 24, 56), convolution(1, 32, 192, 28), convolution(1, 384, 64, 14),
       convolution(1, 96, 576, 14), convolution(1, 960, 160, 7), convolution(1, 16, 96, 112), depthwise(3, 144, 56),
       depthwise(3, 576, 14)},
      {convolution(3, 64, 64, 56), convolution(3, 128, 128, 28), convolution(3, 256, 256, 14),
       convolution(3, 512, 512, 7), convolution(3, 3, 32, 112, 2), convolution(1, 256, 64, 56),
       convolution(1, 128, 512, 28), convolution(1, 64, 256, 56), convolution(1, 1024, 256, 14),
       convolution(1, 512, 2048, 7)},
      {linear(197, 768, 768), linear(197, 768, 2304), linear(197, 3072, 768), convolution(1, 512, 128, 28),
       linear(1, 2048, 1000), attention_of(12, 197, 197, 64), along_rows("softmax", "softmax", 512, 512, softened),
       along_rows("pool", "reduce", 49, 1280, pooled)},
      {quantized_linear(1, 2048, 2048, 4), quantized_linear(64, 1024, 1024, 4), quantized_linear(196, 512, 512, 8),
       attention_of(16, 1, 512, 64), along_rows("norm", "norm", 1, 2048, normalized),
       along_rows("sum", "reduce", 64, 4096, summed), along_rows("scan", "scan", 8, 500, accumulated), sort(),
       scatter_add()},
  };
}

CalibrationCase yardstick() { return linear(32, 640, 96); }

std::string origin_of(size_t position) { return fmt::format("<case {}>", position); }

Graph graph_of(const CalibrationGroup& group) {
  Graph graph;
  for (size_t i = 0; i < group.size(); ++i) {
    graph.current_origin = origin_of(i);
    // Stored as inside a network, and then copied out.
    const Value result = materialize(group[i].build(graph));
    graph.current_origin = "";
    add_output(slice(result, 0, result.size(0) - 1, result.size(0), -1), group[i].name);
  }
  return graph;
}

std::vector<Tensor> inputs_of(const Graph& graph) {
  std::vector<Tensor> inputs = sample_inputs(graph, {});
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype() == DType::i8) inputs[i] = random_integers(inputs[i].shape(), 127, i);
  }
  return inputs;
}

}  // namespace pumice::engine

// What XNNPACK's nodes need beyond ATen: padding that differs between the sides, and its kinds of quantization.
#include "aten/executorch/lowerings.h"
#include "aten/formulas/quantization.h"
#include "aten/formulas/windows.h"
#include "aten/invoke.h"
#include "graph/quantized.h"

namespace pumice::aten::executorch {
namespace {

Sliding window_of(Call& call) {
  name_arguments(call,
                 {"input", "kernel", "stride", "dilation", "before", "after", "weight", "bias", "groups", "extra"});
  return {call.sizes("kernel", 2), call.integers("stride", 2), call.integers("dilation", 2), call.sizes("before", 2),
          call.sizes("after", 2)};
}

Item convolution(Call& call) {
  Sliding sliding = window_of(call);
  Value weight = call.tensor("weight");
  const int64_t groups = call.integer("groups");
  if (part_of(weight.shape(), 2, weight.rank()) != sliding.kernel || groups < 1) refuse("a weight that does not fit");
  if (call.has("extra")) {
    // In each group, a transposed convolution has its input channels first.
    const Expr outputs = weight.size(0) / groups, inputs = weight.size(1);
    weight = transpose(reshape(weight, joined({groups, outputs, inputs}, sliding.kernel)), 1, 2);
    weight = reshape(weight, joined({groups * inputs, outputs}, sliding.kernel));
    for (int d = 0; d < 2; ++d) sliding.after[d] = sliding.after[d] - call.sizes("extra", 2)[d];
  }
  return convolve(call.graph_state, call.input(), weight, call.optional_tensor("bias"), sliding, groups,
                  call.has("extra"));
}

Item pool(Call& call) {
  const Sliding sliding = window_of(call);
  const Value x = call.input();
  if (call.op().ends_with("average_pool")) return average_pool(call.graph_state, x, sliding, false);
  if (!call.op().ends_with("arg_max_pool")) return max_pool(call.graph_state, x, sliding);
  // XNNPACK counts a window's elements column by column.
  const Value candidates = sliding_windows(call.graph_state, x, sliding, lowest(x.dtype()));
  return arg_reduce(transpose(candidates, x.rank(), x.rank() + 1), Combine::max, {x.rank(), x.rank() + 1});
}

Range limits_of(DType dtype) {
  if (is_inexact(dtype)) refuse("a quantized tensor of {}", name_of(dtype));
  return {std::get<int64_t>(lowest(dtype)), std::get<int64_t>(highest(dtype))};
}

Item quantize(Call& call) {
  name_arguments(call, {"input", "scale", "zero", "dtype"});
  const DType dtype = call.dtype("dtype", DType::i8);
  const Value steps = call.operand("input", DType::f32) * (1 / call.operand("scale", DType::f32));
  return round_to_grid(steps, call.operand("zero", DType::f32), dtype, limits_of(dtype));
}

Item dequantize_tensor(Call& call) {
  name_arguments(call, {"input", "scale", "zero"});
  return dequantize(call.input(), limits_of(call.input().dtype()), call.operand("scale", DType::f32),
                    call.operand("zero", DType::f32));
}

Item dequantize_blocks(Call& call) {
  name_arguments(call, {"input", "scales", "shape", "block", "is_packed"});
  const Shape shape = call.sizes("shape");
  const Value scales = over_blocks(call.tensor("scales"), shape, call.sizes("block"));
  if (!call.flag("is_packed")) return dequantize(call.input(), limits_of(call.input().dtype()), scales);
  const Value fields = bit_fields(call.input(), element_count(shape) / call.input().size(0), 4);
  return dequantize(reshape(bitcast(fields, DType::i8) - 8, shape), {-8, 7}, scales);
}

/// Dynamic quantization: each token is rounded to a grid of its own.
Item round_tokens(Call& call) {
  name_arguments(call, {"input", "dimensions"});
  const Value x = call.operand("input", DType::f32);
  const Shape batch = part_of(x.shape(), 0, std::max(x.rank() - static_cast<int>(call.integer("dimensions")), 0));
  const Value tokens =
      reshape(x, joined(batch, {element_count(part_of(x.shape(), static_cast<int>(batch.size()), x.rank()))}));
  const Item grid = invoke(call.graph_state, "quantized_decomposed.choose_qparams_per_token_asymmetric.default",
                           {tokens, std::optional<Value>()});
  const Shape each = joined(batch, Shape(x.rank() - batch.size(), 1));
  const Value scale = reshape(grid.list()[0].tensor(), each),
              zero = reshape(cast(grid.list()[1].tensor(), DType::f32), each);
  constexpr Range bytes{-128, 127};
  return dequantize(round_to_grid(x * (1 / scale), zero, DType::i8, bytes), bytes, scale, zero);
}

}  // namespace

Lowerings xnnpack_lowerings() {
  return {
      {"xnnpack.convolution", convolution},
      {"xnnpack.max_pool xnnpack.arg_max_pool xnnpack.average_pool", pool},
      {"xnnpack.quantize", quantize},
      {"xnnpack.dequantize", dequantize_tensor},
      {"xnnpack.dequantize_blocks", dequantize_blocks},
      {"xnnpack.round_tokens", round_tokens},
  };
}

}  // namespace pumice::aten::executorch

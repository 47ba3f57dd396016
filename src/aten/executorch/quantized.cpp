// ExecuTorch's quantized ops, whose weights its exporter has packed, transposed and padded. Each is lowered to the
// dequantization and the float op that it was fused from, so it is planned as those are in a .pt2 file.
#include "graph/quantized.h"

#include "aten/executorch/lowerings.h"
#include "aten/formulas/positions.h"
#include "aten/formulas/quantization.h"

namespace pumice::aten::executorch {
namespace {

constexpr Range bytes{-128, 127};
constexpr Range nibbles{-8, 7};

Value rounded_to_bytes(const Value& steps, const Value& zero, DType dtype = DType::i8, Range range = bytes) {
  return round_to_grid(steps, zero, dtype, range);
}

Value real_operand(Call& call, Call::Name name) { return call.operand(name, DType::f32); }

Value dequantized(Call& call, Call::Name name, Call::Name scale, Call::Name zero) {
  Value q = call.tensor(name);
  // Some ops take floats, which they quantize themselves.
  if (is_float(q.dtype())) q = rounded_to_bytes(widen(q) * (1 / real_operand(call, scale)), real_operand(call, zero));
  return dequantize(q, bytes, real_operand(call, scale), real_operand(call, zero));
}

/// Adds the bias along `axis`, and applies the activation and the output's quantization where the op has them.
Value finished(Call& call, Value y, int axis) {
  if (call.has("bias")) y = y + along(slice(flat(real_operand(call, "bias")), 0, 0, y.size(axis)), axis, y.rank());
  const std::string activation = call.text("activation");
  if (!activation.empty() && activation != "none" && activation != "relu") refuse("the activation '{}'", activation);
  if (activation == "relu") y = at_least(y, 0);
  if (!call.takes("output_scale")) return y;
  return rounded_to_bytes(y * (1 / real_operand(call, "output_scale")), real_operand(call, "output_zero"));
}

/// The first `width` signed numbers in each row of `packed`, whose bytes hold them shifted to be non-negative.
Value unpacked(const Value& packed, const Expr& width, int bits, bool first_is_low) {
  if (packed.rank() != 2) refuse("packed weights of another type or size");
  return bitcast(bit_fields(packed, width, bits, first_is_low), DType::i8) - (1 << (bits - 1));
}

/// Scales for the rows of `q`, without their padding.
Value row_scales(Call& call, const Value& q) {
  return along(slice(flat(real_operand(call, "scales")), 0, 0, q.size(0)), 0, q.rank());
}

Value times_weight(Call& call, const Value& x, const Value& weight) {
  const Value y = linear(x, cast(weight, x.dtype()), std::nullopt);
  return finished(call, widen(y), y.rank() - 1);
}

Value grouped_weight(Call& call) {
  const Value q = unpacked(call.tensor("weight"), call.input().size(-1), 4, true);
  const Value scales = slice(transpose(real_operand(call, "scales"), 0, 1), 0, 0, q.size(0));
  return dequantize(q, nibbles, over_blocks(scales, q.shape(), {1, call.size("group")}));
}

Item linear_of_groups(Call& call) {
  name_arguments(call, {"input", "weight", "scales", "group", "bias"});
  return times_weight(call, call.input(), grouped_weight(call));
}

Item linear_of_channels(Call& call) {
  name_arguments(call, {"input", "weight", "scales"});
  const Value q = unpacked(call.tensor("weight"), call.input().size(-1), 4, false);
  return times_weight(call, call.input(), dequantize(q, nibbles, row_scales(call, q)));
}

Item dynamic_linear(Call& call) {
  name_arguments(call, {"input", "input_scale", "input_zero", "weight", "sums", "scales", "group", "bias"});
  const Value x = widen(call.input());
  const Shape rows = with_size(x.shape(), x.rank() - 1, 1);
  const Value scale = reshape(real_operand(call, "input_scale"), rows);
  const Value zero = reshape(real_operand(call, "input_zero"), rows);
  const Value rounded = dequantize(rounded_to_bytes(x * (1 / scale), zero), bytes, scale, zero);
  return times_weight(call, cast(rounded, call.input().dtype()), grouped_weight(call));
}

Item static_linear(Call& call) {
  if (call.op().ends_with("q8csw")) {
    name_arguments(call, {"input", "input_scale", "input_zero", "weight", "sums", "scales", "bias"});
  } else {
    name_arguments(call, {"input", "input_scale", "input_zero", "weight", "sums", "scales", "output_scale",
                          "output_zero", "bias", "activation"});
  }
  const Value q = call.tensor("weight");
  return times_weight(call, dequantized(call, "input", "input_scale", "input_zero"),
                      dequantize(q, bytes, row_scales(call, q)));
}

/// The weight as [output channels, input channels of a group, height, width].
Value convolution_weight(Call& call, const Expr& depth) {
  const Value stored = call.tensor("weight");
  const Shape kernel = call.sizes("kernel", 2);
  const bool is_depthwise = stored.rank() == 3;
  if (is_depthwise) return unsqueeze(permute(stored, {2, 0, 1}), 1);
  const Value rows = slice(stored, 1, 0, kernel[0] * kernel[1] * depth);
  return permute(reshape(rows, {stored.size(0), kernel[0], kernel[1], depth}), {0, 3, 1, 2});
}

Item static_convolution(Call& call) {
  const bool transposed = call.op().ends_with("transposed");
  if (call.op().ends_with("q8csw")) {
    name_arguments(call, {"input", "input_scale", "input_zero", "weight", "sums", "scales", "bias", "kernel", "stride",
                          "padding", "dilation", "groups"});
  } else if (transposed) {
    name_arguments(
        call, {"input", "input_scale", "input_zero", "weight", "sums", "scales", "output_scale", "output_zero", "bias",
               "kernel", "stride", "padding", "output_padding", "dilation", "groups", "activation"});
  } else {
    name_arguments(call, {"input", "input_scale", "input_zero", "weight", "sums", "scales", "output_scale",
                          "output_zero", "bias", "kernel", "stride", "padding", "dilation", "groups", "activation"});
  }
  const Value x = dequantized(call, "input", "input_scale", "input_zero");
  const op::Conv how{call.integers("stride", 2), call.integers("padding", 2), call.integers("dilation", 2),
                     call.integer("groups"), transposed};
  const Value q = convolution_weight(call, x.size(1) / how.groups);
  Value weight = dequantize(q, bytes, row_scales(call, q));
  if (transposed) {
    const Expr outputs = q.size(0) / how.groups;
    weight = transpose(reshape(weight, {how.groups, outputs, q.size(1), q.size(2), q.size(3)}), 1, 2);
    weight = reshape(weight, {x.size(1), outputs, q.size(2), q.size(3)});
  }
  Shape output;
  for (int d = 0; d < 2; ++d) {
    const Expr reach = (q.size(2 + d) - 1) * how.dilation[d] - 2 * Expr(how.padding[d]);
    output.push_back(transposed ? (x.size(2 + d) - 1) * how.stride[d] + reach + call.sizes("output_padding", 2)[d] + 1
                                : (x.size(2 + d) - reach - 1) / how.stride[d] + 1);
    call.graph_state.require(is_less(0, output.back()),
                             "the input of a convolution must be at least as large as its kernel");
  }
  return finished(call, conv(x, weight, how, output), 1);
}

Item static_add(Call& call) {
  name_arguments(call, {"a", "b", "a_scale", "a_zero", "b_scale", "b_zero", "output_scale", "output_zero", "alpha"});
  const Value b = dequantized(call, "b", "b_scale", "b_zero") * call.real("alpha");
  return finished(call, dequantized(call, "a", "a_scale", "a_zero") + b, 0);
}

Item static_relu(Call& call) {
  name_arguments(call, {"input", "input_scale", "input_zero", "output_scale", "output_zero"});
  return finished(call, at_least(dequantized(call, "input", "input_scale", "input_zero"), 0), 0);
}

Item static_pixel_shuffle(Call& call) {
  name_arguments(call, {"input", "input_scale", "input_zero", "output_gain", "output_zero", "factor"});
  const Value x = dequantized(call, "input", "input_scale", "input_zero");
  const Expr factor = call.size("factor");
  const Expr channels = x.size(-3) / (factor * factor);
  const Shape leading = part_of(x.shape(), 0, x.rank() - 3);
  const Value cells = reshape(x, {element_count(leading) * channels, factor, factor, x.size(-2), x.size(-1)});
  const Value y =
      reshape(permute(cells, {0, 3, 1, 4, 2}), joined(leading, {channels, x.size(-2) * factor, x.size(-1) * factor}));
  return rounded_to_bytes(y * real_operand(call, "output_gain"), real_operand(call, "output_zero"));
}

/// Rows of the table `q`, which has scales and maybe zero points for equal groups of its columns.
Value looked_up(Call& call, const Value& q, Range values) {
  const auto spread = [&](Call::Name name) {
    const Value parameters = real_operand(call, name);
    return over_blocks(parameters, q.shape(), {1, q.size(1) / (parameters.rank() > 1 ? parameters.size(1) : 1)});
  };
  const Value table =
      dequantize(q, values, spread("scales"), call.has("zeros") ? std::optional(spread("zeros")) : std::nullopt);
  return take(table, 0, checked(call, call.tensor("indices"), q.size(0)));
}

Item vulkan_embedding(Call& call) {
  name_arguments(call, {"weight", "scales", "group", "indices", "first_is_low"});
  return looked_up(call, unpacked(call.input(), call.input().size(1) * 2, 4, call.flag("first_is_low")), nibbles);
}

Item portable_embedding(Call& call) {
  name_arguments(call, {"weight", "scales", "zeros", "least", "most", "indices", "dtype"});
  const Value stored = call.input();
  if (call.op().ends_with("byte")) return looked_up(call, stored, {-128, 255});
  const int bits = call.op().ends_with("2bit") ? 2 : 4;
  return looked_up(call, unpacked(stored, stored.size(1) * (8 / bits), bits, bits == 2), nibbles);
}

Item portable_add(Call& call) {
  name_arguments(call, {"a", "a_scale", "a_zero", "a_least", "a_most", "b", "b_scale", "b_zero", "b_least", "b_most",
                        "scale", "zero", "least", "most"});
  const Value sum = dequantized(call, "a", "a_scale", "a_zero") + dequantized(call, "b", "b_scale", "b_zero");
  return rounded_to_bytes(sum * (1 / real_operand(call, "scale")), real_operand(call, "zero"), call.input().dtype(),
                          {call.integer("least"), call.integer("most")});
}

/// `mixed_mm` has its weight as [depth, columns] with a scale for each row, and `mixed_linear` the other way round.
Item mixed_product(Call& call) {
  name_arguments(call, {"input", "weight", "scales", "zeros", "dtype"});
  if (call.has("zeros")) refuse("zero points");
  const Value q = call.tensor("weight");
  const Value scales = real_operand(call, "scales");
  const Shape block{1, ceil_div(q.size(1), scales.rank() > 1 ? scales.size(1) : 1)};
  const Value weight = dequantize(q, bytes, over_blocks(scales, q.shape(), block));
  return times_weight(call, call.input(), call.op().ends_with("mm") ? transpose(weight, 0, 1) : weight);
}

}  // namespace

Lowerings fused_quantized_lowerings() {
  return {
      {"et_vk.linear_q4gsw", linear_of_groups},
      {"et_vk.linear_qcs4w", linear_of_channels},
      {"et_vk.linear_dq8ca_q4gsw", dynamic_linear},
      {"et_vk.linear_q8ta_q8csw et_vk.q8ta_linear et_vk.q8ta_linear_gemv", static_linear},
      {"et_vk.q8ta_conv2d et_vk.q8ta_conv2d_pw et_vk.q8ta_conv2d_dw et_vk.q8ta_conv2d_transposed", static_convolution},
      {"et_vk.conv2d_q8ta_q8csw et_vk.conv2d_q8ta_q8csw_q8to et_vk.conv2d_q8ta_q8csw_q8to_dw", static_convolution},
      {"et_vk.q8ta_add et_vk.add_q8ta_q8ta_q8to", static_add},
      {"et_vk.q8ta_relu", static_relu},
      {"et_vk.q8ta_pixel_shuffle", static_pixel_shuffle},
      {"et_vk.embedding_q4gsw", vulkan_embedding},
      {"quantized_decomposed.embedding_byte quantized_decomposed.embedding_4bit quantized_decomposed.embedding_2bit",
       portable_embedding},
      {"quantized_decomposed.add", portable_add},
      {"quantized_decomposed.mixed_mm quantized_decomposed.mixed_linear", mixed_product},
  };
}

}  // namespace pumice::aten::executorch

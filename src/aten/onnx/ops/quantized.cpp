// Quantized and integer ops. Most become a dequantization and the float op, which the passes turn back into
// products of bytes.
#include "graph/quantized.h"

#include "aten/formulas/positions.h"
#include "aten/formulas/quantization.h"
#include "aten/onnx/shapes.h"
#include "aten/onnx/sliding.h"

namespace pumice::aten::onnx {
namespace {

/// A scale or zero point: one for the tensor, one for each position along `axis`, or one for each block along it.
Value spread(NodeCall& call, const Value& given, const Value& x, int64_t axis, int64_t block = 0) {
  if (element_count(given.shape()) == 1) return reshape(given, {});
  const int d = wrap_axis(axis, x.rank());
  if (block <= 0)
    return given.rank() == 1 ? along(with_shape(call, given, {x.size(d)}), d, x.rank())
                             : broadcast_to(call, given, x.shape());
  const Value fitted = with_shape(call, given, with_size(x.shape(), d, ceil_div(x.size(d), block)));
  return over_blocks(fitted, x.shape(), with_size(Shape(x.rank(), 1), d, block));
}

/// The input at `first`, dequantized by the scale and the zero point at `scale` and after it.
Value real_input(NodeCall& call, size_t first, size_t scale, int64_t axis, int64_t block = 0) {
  const Operand& q = call.operand(first);
  const auto parameter = [&](size_t position) {
    return spread(call, cast(call.tensor(position), DType::f32), q.tensor(), axis, block);
  };
  return dequantize(q.tensor(), q.range(), parameter(scale),
                    call.has(scale + 1) ? std::optional(parameter(scale + 1)) : std::nullopt);
}
Value real_input(NodeCall& call, size_t first, int64_t axis = -1) { return real_input(call, first, first + 1, axis); }

/// `x` on the grid of the scale at `scale` and the zero point after it. `like` has the result's type.
Operand on_grid(NodeCall& call, const Value& x, size_t scale, Operand like, int64_t axis = 1, int64_t block = 0) {
  const auto parameter = [&](size_t position) {
    return spread(call, cast(call.tensor(position), DType::f32), x, axis, block);
  };
  if (call.has(scale + 1)) like = call.operand(scale + 1);
  // A quotient of halves is rounded to a half.
  const DType precision = call.dtype("precision", call.op() == "QuantizeLinear" && is_half(call.tensor(scale).dtype())
                                                      ? call.tensor(scale).dtype()
                                                      : DType::f32);
  const Value steps = cast(cast(x, precision) / cast(parameter(scale), precision), DType::f32);
  const Value zero = call.has(scale + 1) ? parameter(scale + 1) : number_like(steps, 0);
  return {round_to_grid(steps, zero, like.tensor().dtype(), like.range()), like.packed_bits};
}

Results quantize(NodeCall& call) {
  call.ignore({"saturate"});
  const int64_t code = call.integer("output_dtype", 0);
  const ElementType type = formats::onnx::element_type(code != 0 ? code : 2);
  if (!type.dtype) refuse("a result of {}", type.name);
  const Operand like(fill(call.graph, int64_t{0}, narrowed(*type.dtype)), type.packed_bits);
  return on_grid(call, call.tensor(0), 1, like, call.integer("axis", 1), call.integer("block_size", 0));
}

Results dequantize_node(NodeCall& call) {
  return cast(real_input(call, 0, 1, call.integer("axis", 1), call.integer("block_size", 0)),
              call.dtype("output_dtype", call.tensor(1).dtype()));
}

/// The bytes, their scale and their zero point.
std::vector<Value> dynamically_quantized(const Value& x) {
  const Value low = at_most(reduce_over(x, Combine::min, all_axes(x)), 0),
              high = at_least(reduce_over(x, Combine::max, all_axes(x)), 0);
  const Value scale = replace((high - low) / 255, equal(high, low), 1);
  const Value zero = round_to_grid(-low / scale, number_like(x, 0), DType::u8, {0, 255});
  return {round_to_grid(x / scale, cast(zero, DType::f32), DType::u8, {0, 255}), scale, zero};
}

/// `(a - zero_a) @ (b - zero_b)` in int32, multiplied out so that the product is one of bytes.
Value integer_product(NodeCall& call, const Value& a, const std::optional<Value>& given_zero_a, Value b,
                      const std::optional<Value>& given_zero_b) {
  const auto zero_of = [&](const std::optional<Value>& given, const Value& x, int axis) {
    return given ? spread(call, cast(*given, DType::i32), x, axis) : fill(call.graph, int64_t{0}, DType::i32);
  };
  const Value zero_a = zero_of(given_zero_a, a, -2);
  Value zero_b = zero_of(given_zero_b, b, -1);
  if (b.rank() != 2 || !b.node().is<op::Constant>() || zero_a.rank() + zero_b.rank() > 2 || a.rank() < 2)
    return multiply_matrices(call, cast(a, DType::i32) - zero_a, cast(b, DType::i32) - zero_b);
  if (b.dtype() == DType::u8) {
    b = bitcast(binary(Function::bit_xor, b, number_like(b, 128)), DType::i8);
    zero_b = zero_b - 128;
  }
  const Value left =
      cast(reshaped(call, a, {element_count(part_of(a.shape(), 0, a.rank() - 1)), b.size(0)}), DType::i32);
  const Value packed = cast(add_node(call.graph, op::Packed{}, {b}, b.dtype(), b.shape()), DType::i32);
  const Shape shape = with_size(a.shape(), a.rank() - 1, b.size(1));
  const Value column_totals = sum_over(cast(b, DType::i32), {0}) - zero_b * size_like(zero_b, b.size(0));
  const Value sums = reshape(matmul(left, packed), shape) - zero_a * column_totals;
  if (number_in(call.known_numbers.folded(zero_b)) == 0.0) return sums;
  return sums - reshape(sum_over(left, {1}), with_size(shape, a.rank() - 1, 1)) * zero_b;
}

Results integer_matmul(NodeCall& call) {
  return integer_product(call, call.tensor(0), call.optional_tensor(2), call.tensor(1), call.optional_tensor(3));
}

Results scaled_integer_matmul(NodeCall& call) {
  const bool quantizes = call.op() == "DynamicQuantizeMatMul";
  const std::vector<Value> a =
      quantizes ? dynamically_quantized(widen(call.tensor(0))) : std::vector{call.tensor(0), widen(call.tensor(2))};
  const size_t scale = quantizes ? 2 : 3, bias = quantizes ? 4 : 6;
  const Value sums = integer_product(call, a[0], quantizes ? a[2] : call.optional_tensor(4), call.tensor(1),
                                     call.optional_tensor(bias - 1));
  Value y = cast(sums, DType::f32) * (spread(call, a[1], sums, -1) * spread(call, widen(call.tensor(scale)), sums, -1));
  if (call.has(bias)) y = y + broadcast_to(call, widen(call.tensor(bias)), y.shape());
  return cast(y, call.tensor(scale).dtype());
}

Results integer_convolution(NodeCall& call) {
  const auto centered = [&](size_t position, int axis) {
    const Value x = cast(call.tensor(position), DType::i32);
    return call.has(2 + position) ? x - spread(call, cast(call.tensor(2 + position), DType::i32), x, axis) : x;
  };
  return convolution_of(call, centered(0, 1), centered(1, 0), std::nullopt);
}

Value real_bias(NodeCall& call, size_t position) {
  return apply(Function::mul,
               broadcast(call, {cast(call.tensor(position), DType::f32),
                                flat(widen(call.tensor(4))) * reshaped(call, widen(call.tensor(1)), {})}));
}

Results quantized_convolution(NodeCall& call) {
  const auto bias = call.has(8) ? std::optional(real_bias(call, 8)) : std::nullopt;
  return on_grid(call, convolution_of(call, real_input(call, 0), real_input(call, 3, 0), bias), 6, call.operand(0));
}

Results quantized_matmul(NodeCall& call) {
  return on_grid(call, multiply_matrices(call, real_input(call, 0, -2), real_input(call, 3)), 6, call.operand(0));
}

Results quantized_gemm(NodeCall& call) {
  const Value a = real_input(call, 0), b = real_input(call, 3, call.flag("transB") ? 0 : 1);
  Value y = multiply_matrices(call, call.flag("transA") ? transpose(a, 0, 1) : a,
                              call.flag("transB") ? transpose(b, 0, 1) : b);
  if (call.has(6)) y = y + broadcast_to(call, real_bias(call, 6), y.shape());
  y = y * call.real("alpha", 1);
  return call.has(7) ? on_grid(call, y, 7, call.operand(0)) : y;
}

Results quantized_pair(NodeCall& call) {
  const Function function = call.op() == "QLinearAdd" ? Function::add : Function::mul;
  return on_grid(call, apply(function, broadcast(call, {real_input(call, 0), real_input(call, 3)})), 6,
                 call.operand(0));
}

Results quantized_single(NodeCall& call) {
  const Value x = real_input(call, 0);
  Value y;
  if (call.op() == "QLinearSigmoid")
    y = unary(Function::sigmoid, x);
  else if (call.op() == "QLinearLeakyRelu")
    y = select(x > 0, x, x * call.real("alpha", 0.01));
  else if (call.op() == "QLinearGlobalAveragePool")
    y = mean_over(x, axis_range(2, x.rank()), true);
  else
    y = average_pool(call.graph_state, x, sliding_of(call, x), call.flag("count_include_pad"));
  return on_grid(call, y, 3, call.operand(0));
}

Results quantized_concat(NodeCall& call) {
  std::vector<Value> parts;
  for (size_t first = 2; first < call.input_count(); first += 3) parts.push_back(real_input(call, first));
  const int axis = call.axis(parts.at(0).rank());
  for (Value& part : parts) part = with_shape(call, part, with_size(parts[0].shape(), axis, part.size(axis)));
  return on_grid(call, concat(parts, axis), 0, call.operand(2));
}

/// Rows of unsigned fields in bytes, with a scale and perhaps a zero point for each block of them.
Value dequantized_fields(NodeCall& call, const Value& bytes, const Expr& width, size_t scales) {
  const int64_t bits = call.integer("bits", 4), block = call.integer("block_size", 128);
  if ((bits != 2 && bits != 4 && bits != 8) || block < 1) refuse("{} bits in blocks of {}", bits, block);
  const Value q = bit_fields(bytes, width, static_cast<int>(bits));
  const Shape blocks = with_size(q.shape(), q.rank() - 1, ceil_div(width, block));
  const auto each = [&](const Value& x) {
    return over_blocks(reshaped(call, x, blocks), q.shape(), with_size(Shape(q.rank(), 1), q.rank() - 1, block));
  };
  const int half = 1 << (bits - 1);
  if (!call.has(scales + 1))
    return dequantize(bitcast(q, DType::i8) - (bits == 8 ? -half : half), {-half, half - 1}, each(call.tensor(scales)));
  Value zero = call.tensor(scales + 1);
  if (zero.dtype() == DType::u8) {
    const Shape packed = with_size(blocks, q.rank() - 1, ceil_div(blocks.back() * bits, 8));
    zero = materialize(bit_fields(reshaped(call, zero, packed), blocks.back(), static_cast<int>(bits)));
  }
  return dequantize(q, {0, 2 * half - 1}, each(call.tensor(scales)), each(cast(zero, DType::f32)));
}

Results packed_matmul(NodeCall& call) {
  // This lets ONNX Runtime round the activations, and does not ask it to.
  call.ignore({"accuracy_level"});
  const int64_t rows = call.integer("N"), depth = call.integer("K");
  if (rows < 1 || depth < 1) refuse("a weight of {} by {}", rows, depth);
  const Value bytes = reshaped(call, call.tensor(1), {rows, element_count(call.tensor(1).shape()) / rows});
  const Value x = with_shape(call, call.tensor(0), with_size(call.tensor(0).shape(), call.tensor(0).rank() - 1, depth));
  return linear(x, cast(dequantized_fields(call, bytes, depth, 2), x.dtype()), call.optional_tensor(5));
}

Results packed_gather(NodeCall& call) {
  const Operand& table = call.operand(0);
  const int rank = table.tensor().rank(), axis = wrap_axis(call.integer("gather_axis", 0), rank);
  const int quantized = wrap_axis(call.integer("quantize_axis", 1), rank);
  if (table.packed_bits == 0 && quantized != rank - 1) refuse("bytes that are not quantized along their last axis");
  const int64_t bits = std::max<int64_t>(call.integer("bits", 4), 1);
  const Value real = table.packed_bits != 0
                         ? real_input(call, 0, 2, quantized, call.integer("block_size", 128))
                         : dequantized_fields(call, table.tensor(), table.tensor().size(-1) * (8 / bits), 2);
  return cast(take(real, axis, checked_and_wrapped(call.named, call.tensor(1), real.size(axis))),
              call.tensor(2).dtype());
}

}  // namespace

NodeLowerings quantized_nodes() {
  return {
      {"QuantizeLinear ms.QuantizeLinear", quantize},
      {"DequantizeLinear ms.DequantizeLinear", dequantize_node},
      {"DynamicQuantizeLinear", [](NodeCall& call) -> Results { return dynamically_quantized(widen(call.tensor(0))); }},
      {"MatMulInteger", integer_matmul},
      {"ms.MatMulIntegerToFloat ms.DynamicQuantizeMatMul", scaled_integer_matmul},
      {"ConvInteger", integer_convolution},
      {"QLinearConv", quantized_convolution},
      {"QLinearMatMul", quantized_matmul},
      {"ms.QGemm", quantized_gemm},
      {"ms.QLinearAdd ms.QLinearMul", quantized_pair},
      {"ms.QLinearSigmoid ms.QLinearLeakyRelu ms.QLinearGlobalAveragePool ms.QLinearAveragePool", quantized_single},
      {"ms.QLinearConcat", quantized_concat},
      {"ms.MatMulNBits", packed_matmul},
      {"ms.GatherBlockQuantized", packed_gather},
  };
}

}  // namespace pumice::aten::onnx

// torchao's affine ops, and the decomposed ones that PT2E quantization leaves. Activations are rounded to their grid
// and computed on in floats; weights stay packed.
#include "graph/quantized.h"

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

constexpr double float_epsilon = std::numeric_limits<float>::epsilon();

Range limits(Call& call, DType dtype) {
  if (is_float(dtype)) refuse("quantizes to {}, and only integers are supported", name_of(dtype));
  const auto limit = [&](Call::Name name, const Literal& otherwise) {
    return call.has(name) ? call.integer(name) : std::get<int64_t>(otherwise);
  };
  return {limit("quant_min", lowest(dtype)), limit("quant_max", highest(dtype))};
}

/// Which elements share a scale, by the arguments that the op has.
Shape block_of(Call& call, const Value& x) {
  if (call.takes("block_size")) return call.sizes("block_size", x.rank());
  Shape block = x.shape();
  if (call.takes("axis")) block.at(call.axis("axis", x.rank())) = 1;
  if (call.takes("group_size") || call.op().find("per_token") != std::string::npos) {
    block = Shape(x.rank(), 1);
    block.at(x.rank() - 1) = call.takes("group_size") ? min(call.size("group_size"), x.size(-1)) : x.size(-1);
  }
  return block;
}

struct Grid {
  Value scale;
  std::optional<Value> zero;
};

Grid grid_of(Call& call, const Value& x) {
  const Shape block = block_of(call, x);
  const auto spread = [&](const Value& parameters) {
    return cast(over_blocks(parameters, x.shape(), block), DType::f32);
  };
  const Call::Name zero = call.takes("zero_point") ? "zero_point" : "zero_points";
  Grid grid{spread(call.operand(call.takes("scale") ? "scale" : "scales", DType::f32))};
  if (!call.has(zero)) return grid;
  const Value points =
      call.item(zero).as<Item::Handle>() != nullptr ? call.tensor(zero) : call.operand(zero, DType::f32);
  // A weight's zero points keep their narrow dtype in memory.
  const bool are_many =
      points.node().is<op::Constant, op::View>() && proves_less_equal(2, element_count(points.shape()));
  grid.zero = spread(cast(are_many && size_of(points.dtype()) == 1 ? materialize(points) : points, DType::f32));
  return grid;
}

Value clamped(const Value& x, Range range) {
  return at_most(at_least(x, static_cast<double>(range.low)), static_cast<double>(range.high));
}

Item quantize(Call& call) {
  const Value x = call.operand("input", DType::f32);
  const DType dtype = call.dtype(call.takes("dtype") ? "dtype" : "output_dtype", DType::i8);
  const Grid grid = grid_of(call, x);
  const Value steps = x * (1 / grid.scale);
  const Value zero = grid.zero.value_or(number_like(x, 0));
  // These two add the zero point before they round, which sends ties the other way.
  const bool adds_first = call.takes("group_size") || call.op().ends_with("per_token");
  return cast(clamped(adds_first ? unary(Function::round, steps + zero) : unary(Function::round, steps) + zero,
                      limits(call, dtype)),
              dtype);
}

Item dequantize_call(Call& call) {
  const Value q = call.tensor("input");
  call.ignore({"dtype", "input_dtype"});
  const Grid grid = grid_of(call, q);
  return cast(dequantize(q, limits(call, q.dtype()), grid.scale, grid.zero),
              call.dtype(call.takes("out_dtype") ? "out_dtype" : "output_dtype", DType::f32));
}

/// The least and greatest element of each block, widened to hold zero.
std::pair<Value, Value> extremes(const Value& x, const Shape& block) {
  Shape split;
  std::vector<int> within;
  for (int d = 0; d < x.rank(); ++d) {
    split.insert(split.end(), {block[d] == x.size(d) ? 1 : x.size(d) / block[d], block[d]});
    within.push_back(2 * d + 1);
  }
  const Value blocks = reshape(x, split);
  return {at_most(reduce_over(blocks, Combine::min, within), 0),
          at_least(reduce_over(blocks, Combine::max, within), 0)};
}

Item choose_affine(Call& call) {
  const DType dtype = call.input().dtype();
  const Value x = call.operand("input", DType::f32);
  const Range range = limits(call, call.dtype("target_dtype", DType::i8));
  const auto span = static_cast<double>(range.high - range.low);
  const Shape block = block_of(call, x);
  const auto [low, high] = extremes(x, block);
  const std::string mapping = call.text("mapping_type");
  const double epsilon = call.has("eps") ? call.real("eps") : std::numeric_limits<float>::min();
  Value scale = (high - low) / span;
  if (mapping == "SYMMETRIC") {
    scale = maximum(-low, high) / (span / 2);
  } else if (mapping == "SYMMETRIC_NO_CLIPPING_ERR") {
    scale = maximum(low / static_cast<double>(range.low), high / static_cast<double>(range.high));
  } else if (mapping != "ASYMMETRIC") {
    refuse("does not know the mapping '{}'", mapping);
  }
  scale = at_least(widen(cast(scale, dtype)), epsilon);
  const Value zero = mapping == "ASYMMETRIC"
                         ? clamped(static_cast<double>(range.low) - unary(Function::round, low / scale), range)
                         : fill_like(scale, (range.high + range.low + 1) / 2);
  Shape shape;
  const bool keep = call.flag("keepdim");
  for (int d = 0; d < x.rank(); ++d) {
    if (keep || block[d] == 1 || block[d] != x.size(d)) shape.push_back(scale.size(d));
  }
  return Item::List{reshape(cast(scale, call.dtype("scale_dtype", dtype)), shape),
                    reshape(cast(zero, call.dtype("zero_point_dtype", DType::i32)), shape)};
}

Item choose_asymmetric(Call& call) {
  const Value x = call.operand("input", DType::f32);
  const bool per_token = !call.takes("quant_min");
  const DType dtype = call.dtype("dtype", DType::i8);
  const Range range = per_token ? Range{-128, 127} : limits(call, dtype);
  const auto bottom = static_cast<double>(range.low);
  const auto top = static_cast<double>(range.high);
  const auto [low, high] = extremes(x, block_of(call, x));
  const Value scale = at_least((high - low) / (top - bottom), per_token ? float_epsilon : call.real("eps"));
  if (!per_token) {
    const Value zero = clamped(bottom - unary(Function::round, low / scale), range);
    return Item::List{reshape(scale, {1}), reshape(cast(zero, DType::i64), {1})};
  }
  // The zero point is placed from whichever end leaves the smaller error.
  const Value zero = select(low / scale + bottom + (high / scale + top) > 0, bottom - low / scale, top - high / scale);
  return Item::List{scale, cast(unary(Function::round, clamped(zero, range)), DType::i64)};
}

Item linear_of_bytes(Call& call) {
  const Value x = call.input();
  const Value weight = dequantize(call.tensor("mat2"), {-128, 127}, unsqueeze(flat(call.tensor("scales")), 1));
  return linear(x, cast(weight, x.dtype()), std::nullopt);
}

}  // namespace

Lowerings quantized_lowerings() {
  return {
      {"torchao.quantize_affine quantized_decomposed.quantize_per_tensor quantized_decomposed.quantize_per_channel "
       "quantized_decomposed.quantize_per_token quantized_decomposed.quantize_per_channel_group",
       quantize},
      {"torchao.dequantize_affine quantized_decomposed.dequantize_per_tensor "
       "quantized_decomposed.dequantize_per_channel quantized_decomposed.dequantize_per_token "
       "quantized_decomposed.dequantize_per_channel_group",
       dequantize_call},
      {"torchao.choose_qparams_affine", choose_affine},
      {"quantized_decomposed.choose_qparams quantized_decomposed.choose_qparams_per_token_asymmetric",
       choose_asymmetric},
      {"_weight_int8pack_mm", linear_of_bytes},
  };
}

}  // namespace pumice::aten

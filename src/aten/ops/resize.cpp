// `interpolate` in all its modes. Positions and weights are vectors along one dimension, in float32 as in PyTorch.
#include <cmath>

#include "aten/calls/lowering.h"
#include "aten/formulas/byte_resize.h"
#include "aten/formulas/interpolation.h"

namespace pumice::aten {
namespace {

/// One dimension that is resized.
struct Dimension {
  int axis;
  Expr from, to;
  std::optional<formats::Number> factor;  ///< What the caller asked for, if not a size.

  formats::Number inverse_factor() const {
    return formats::calculate("truediv", {formats::Number::of_float(1), factor.value()}).value();
  }
};

/// `int(size * factor)`.
Expr scaled_size(const Expr& size, const std::optional<formats::Number>& factor) {
  const double fixed = factor ? factor->constant().value_or(1) : 0;
  if (!(fixed > 0 && fixed < 0x1p24)) refuse("the scale factor {}", fixed);
  const formats::Number product =
      formats::calculate("mul", {formats::Number::of_integer(size), factor.value()}).value();
  return formats::calculate("trunc", {product}).value().integer();
}

std::vector<Dimension> read_dimensions(Call& call) {
  const Value x = call.input();
  const int spatial = x.rank() - 2;
  if (spatial < 1 || spatial > 3) refuse("a tensor of {} dimensions", x.rank());
  std::vector<Dimension> dimensions;
  for (int d = 0; d < spatial; ++d) {
    Dimension dimension{2 + d, x.size(2 + d)};
    const std::string name = spatial == 1 ? "scales" : std::string("scales_") + "dhw"[3 - spatial + d];
    std::optional<Scalar> factor = call.has(name) ? std::optional(call.scalar(name)) : std::nullopt;
    if (call.has("scale_factors")) factor = call.item("scale_factors").list().at(d).scalar();
    if (factor && (!factor->literal || to_double(*factor->literal) > 0))
      dimension.factor = call.graph_state.number_of(*factor);
    dimension.to =
        call.has("output_size") ? call.sizes("output_size", spatial)[d] : scaled_size(dimension.from, dimension.factor);
    dimensions.push_back(dimension);
  }
  return dimensions;
}

/// How far the input moves for each step of the output.
Value step_of(Graph& graph, const Dimension& dimension, bool aligns_corners) {
  if (!aligns_corners && dimension.factor)
    return Scalar::of_number(dimension.inverse_factor()).to_value(graph, DType::f32);
  const Expr span = aligns_corners ? (dimension.from - 1) * is_less(1, dimension.to) : dimension.from;
  return index_value(graph, span, DType::f32) /
         index_value(graph, aligns_corners ? max(dimension.to - 1, 1) : dimension.to, DType::f32);
}

Value read_at(const Value& x, const std::vector<Dimension>& dimensions, const std::vector<Value>& positions) {
  std::vector<int> axes;
  for (const Dimension& dimension : dimensions) axes.push_back(dimension.axis);
  return read_along(x, axes, positions);
}

/// Whether float32 arithmetic picks element `i / factor` for every output `i`, so that a view serves.
bool repeats_evenly(const Dimension& dimension, int64_t factor, float offset) {
  if (dimension.to != dimension.from * factor ||
      (dimension.factor && dimension.factor->constant() != static_cast<double>(factor)))
    return false;
  if ((factor & (factor - 1)) == 0) return true;
  if (!dimension.to.is_constant() || dimension.to.value() > (1 << 20)) return false;
  const float step = 1.0F / static_cast<float>(factor);
  for (int64_t i = 0; i < dimension.to.value(); ++i) {
    if (static_cast<int64_t>((static_cast<float>(i) + offset) * step) != i / factor) return false;
  }
  return true;
}

Item nearest(Call& call) {
  Value x = call.input();
  const float offset = call.op().find("exact") != std::string::npos ? 0.5F : 0.0F;
  std::vector<Dimension> gathered;
  std::vector<Value> positions;
  for (const Dimension& dimension : read_dimensions(call)) {
    const int64_t factor =
        std::max<int64_t>(dimension.to.divisor() / std::max<int64_t>(dimension.from.divisor(), 1), 1);
    if (repeats_evenly(dimension, factor, offset)) {
      const Shape shape = with_size(x.shape(), dimension.axis, dimension.to);
      const Index place = axes_of(shape);
      x = view(x, shape, {with_size(place, dimension.axis, place[dimension.axis] / factor)});
      continue;
    }
    const Value output = iota(call.graph, dimension.to, DType::f32, dimension.axis, x.rank());
    gathered.push_back(dimension);
    positions.push_back(floor((output + offset) * step_of(call.graph, dimension, false)));
  }
  return gathered.empty() ? x : read_at(x, gathered, positions);
}

Value source_coordinates(Call& call, const Dimension& dimension) {
  const bool aligns_corners = call.flag("align_corners");
  const Value output = iota(call.graph, dimension.to, DType::f32, dimension.axis, call.input().rank());
  const Value step = step_of(call.graph, dimension, aligns_corners);
  return aligns_corners ? output * step : (output + 0.5) * step - 0.5;
}

Value resized_bytes(Call& call) {
  const ByteFilter filter{call.op().find("cubic") != std::string::npos, call.op().ends_with("aa"),
                          call.flag("align_corners")};
  Value x = call.input();
  if (x.dtype() != DType::u8) refuse("a tensor of {}", name_of(x.dtype()));
  const std::vector<Dimension> dimensions = read_dimensions(call);
  for (auto dimension = dimensions.rbegin(); dimension != dimensions.rend(); ++dimension) {
    if (dimension->from == dimension->to) continue;
    const std::optional<double> factor = dimension->factor ? dimension->factor->constant() : 0;
    if (!is_static({dimension->from, dimension->to}) || !factor)
      refuse("a uint8 image of dynamic size; convert it to float first");
    x = resize_bytes(x, dimension->axis, dimension->to.value(), *factor, filter);
  }
  return x;
}

template <Item (*ResizeFloats)(Call&)>
Item by_dtype(Call& call) {
  return is_float(call.input().dtype()) ? ResizeFloats(call) : resized_bytes(call);
}

Item linear_resize(Call& call) {
  call.ignore({"align_corners"});
  const Value x = call.input();
  std::vector<Dimension> dimensions = read_dimensions(call);
  std::erase_if(dimensions, [](const Dimension& dimension) { return dimension.from == dimension.to; });
  if (dimensions.empty()) return x;
  std::vector<Taps> taps;
  for (const Dimension& dimension : dimensions)
    taps.push_back(linear_taps(at_least(source_coordinates(call, dimension), 0)));
  return cast(
      interpolate(taps, [&](const std::vector<Value>& at) { return cast(read_at(x, dimensions, at), DType::f32); }),
      x.dtype());
}

/// A dimension at a time, the last first, since all at once would read sixteen elements for each.
Item cubic_resize(Call& call) {
  Value x = call.input();
  const std::vector<Dimension> dimensions = read_dimensions(call);
  for (auto dimension = dimensions.rbegin(); dimension != dimensions.rend(); ++dimension) {
    x = interpolate({cubic_taps(source_coordinates(call, *dimension))},
                    [&](const std::vector<Value>& at) { return cast(read_at(x, {*dimension}, at), DType::f32); });
  }
  return cast(x, call.input().dtype());
}

/// A filter as wide as the step between outputs, normalised over the part of it that lies within the input.
Value filtered(Call& call, const Value& x, const Dimension& dimension, bool is_cubic) {
  const bool aligns_corners = call.flag("align_corners");
  const int radius = is_cubic ? 2 : 1;
  const Value step = step_of(call.graph, dimension, aligns_corners);
  const Value width = at_least(step, 1);
  Expr widest = ceil_div(dimension.from, aligns_corners ? max(dimension.to - 1, 1) : dimension.to);
  if (!aligns_corners && dimension.factor)
    widest = min(formats::calculate("ceil", {dimension.inverse_factor()}).value().integer(), 1 << 30);
  const Value center = (iota(call.graph, dimension.to, DType::f32, 0, 2) + 0.5) * step;
  const Value first = at_least(unary(Function::trunc, center - width * radius + 0.5), 0);
  const Value position = first + iota(call.graph, min(2 * radius * widest + 1, dimension.from), DType::f32, 1, 2);
  const Value distance = abs((position - center + 0.5) / width);
  const Value kernel =
      is_cubic ? select(distance < 1, cubic_near(distance, -0.5), cubic_far(distance, -0.5)) : 1 - distance;
  const Value is_unused = (distance >= radius) | (size_like(position, dimension.from) <= position);
  const Value weights = replace(kernel, is_unused, 0);
  const Value total = sum_over(weights, {1}, true);
  const Shape laid_out = joined(weights.shape(), Shape(x.rank() - 1 - dimension.axis, 1));
  const Value samples = cast(take(x, dimension.axis, cast(position, DType::i32)), DType::f32);
  const Value terms = samples * reshape(weights / replace(total, equal(total, 0), 1), laid_out);
  return sum_over(replace(terms, reshape(is_unused, laid_out), 0), {dimension.axis + 1});
}

Item antialiased_resize(Call& call) {
  call.ignore({"align_corners"});
  Value x = call.input();
  const std::vector<Dimension> dimensions = read_dimensions(call);
  for (auto dimension = dimensions.rbegin(); dimension != dimensions.rend(); ++dimension) {
    if (dimension->from == dimension->to) continue;
    x = filtered(call, x, *dimension, call.op().find("cubic") != std::string::npos);
  }
  return cast(x, call.input().dtype());
}

}  // namespace

Lowerings resize_lowerings() {
  return {
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", nearest},
      {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", nearest},
      {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", by_dtype<linear_resize>},
      {"upsample_bicubic2d", by_dtype<cubic_resize>},
      {"_upsample_bilinear2d_aa _upsample_bicubic2d_aa", by_dtype<antialiased_resize>},
  };
}

}  // namespace pumice::aten

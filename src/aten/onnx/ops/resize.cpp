// Resizing and sampling. Coordinates are computed in float32, in the order in which ONNX Runtime does it.
#include <cmath>

#include "aten/formulas/interpolation.h"
#include "aten/onnx/shapes.h"
#include "base/order.h"

namespace pumice::aten::onnx {
namespace {

enum class Mapping : uint8_t { half_pixel, symmetric, pytorch, corners, asymmetric, crop, half_pixel_for_nearest };
enum class Rounding : uint8_t { prefer_floor, prefer_ceil, floor, ceil };

struct Dimension {
  int axis;
  Expr from, to;
  Number scale;
  size_t entry;  ///< Its place in the node's lists.
};

Expr scaled_size(const Expr& size, const Number& scale) {
  // The float32 that is nearest to 1 / k, if it is not less, takes a multiple of k to its quotient.
  const double fixed = scale.constant().value_or(0), whole = std::round(1 / fixed);
  if (fixed > 0x1p-20 && fixed < 1 && static_cast<float>(1 / whole) == fixed && fixed * whole >= 1 &&
      size.divisor() % static_cast<int64_t>(whole) == 0)
    return size / static_cast<int64_t>(whole);
  return compute("floor", {as_float32(compute("mul", {Number::of_integer(size), scale}))}).integer();
}

std::vector<Dimension> read_dimensions(NodeCall& call, const Value& x) {
  const std::vector<int> axes = call.has("axes") ? wrapped_axes(call.integers("axes"), x.rank()) : all_axes(x);
  std::vector<Number> scales = call.numbers(call.op() == "Upsample" || call.opset < 11 ? 1 : 2);
  for (const float scale : call.has("scales") ? call.attribute("scales").reals : std::vector<float>())
    scales.push_back(Number::of_float(scale));
  const Shape sizes = call.sizes(3);
  const int policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if ((sizes.empty() ? scales.size() : sizes.size()) != axes.size()) refuse("neither a scale nor a size for each axis");
  std::vector<Dimension> dimensions;
  for (size_t k = 0; k < axes.size(); ++k) {
    const Expr from = x.size(axes[k]);
    if (sizes.empty()) {
      if (const double fixed = scales[k].constant().value_or(1); !(fixed > 0 && fixed < 0x1p24))
        refuse("the scale {}", fixed);
      dimensions.push_back({axes[k], from, scaled_size(from, scales[k]), scales[k], k});
    } else {
      const Number ratio = compute("truediv", {Number::of_integer(sizes[k]), Number::of_integer(max(from, 1))});
      dimensions.push_back({axes[k], from, sizes[k], sizes[k] == from ? Number::of_float(1) : ratio, k});
    }
  }
  if (policy != 0 && !sizes.empty()) {
    Number common = dimensions[0].scale;
    for (const Dimension& dimension : dimensions)
      common = compute(policy == 1 ? "min" : "max", {common, dimension.scale});
    for (Dimension& dimension : dimensions) {
      const Number size = compute("mul", {common, Number::of_integer(dimension.from)});
      dimension.to = compute("floor", {compute("add", {size, Number::of_float(0.5)})}).integer();
      dimension.scale = common;
    }
  }
  for (Dimension& dimension : dimensions) dimension.to = valid_size(call, dimension.to);
  return dimensions;
}

class Resizer {
 public:
  explicit Resizer(NodeCall& call) : call_(call), x_(call.tensor(0)), dimensions_(read_dimensions(call, x_)) {
    const bool is_old = call.op() == "Upsample" || call.opset < 11;
    mapping_ = is_old ? Mapping::asymmetric
                      : static_cast<Mapping>(
                            call.choice("coordinate_transformation_mode",
                                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                         "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
    rounding_ = is_old ? Rounding::floor
                       : static_cast<Rounding>(
                             call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
    count_ = static_cast<int64_t>(dimensions_.size());
    std::erase_if(dimensions_,
                  [&](const Dimension& one) { return one.scale.constant() == 1.0 && mapping_ != Mapping::crop; });
  }

  Value run() {
    call_.ignore({"cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"});
    call_.ignore_input(1);
    const int mode = call_.choice("mode", {"nearest", "linear", "cubic"});
    Value y = mode == 0 ? nearest() : cast(x_, DType::f32);
    if (mode == 1 && !call_.flag("antialias") && dimensions_.size() <= 3) {
      y = linear();
    } else if (mode != 0) {
      for (auto one = dimensions_.rbegin(); one != dimensions_.rend(); ++one) y = filtered(y, *one, mode == 2);
    }
    for (const Dimension& one : mapping_ == Mapping::crop ? dimensions_ : std::vector<Dimension>()) {
      const Value place = along(coordinates(one), one.axis, y.rank());
      y = replace(y, (place < 0) | (size_like(place, one.from - 1) < place), call_.real("extrapolation_value", 0));
    }
    return cast(y, x_.dtype());
  }

 private:
  Value real(const Expr& size) const { return index_value(call_.graph, size, DType::f32); }
  Value scale_of(const Dimension& one) const { return Scalar::of_number(one.scale).to_value(call_.graph, DType::f32); }

  /// In the input, for each position of the output.
  Value coordinates(const Dimension& one) const {
    const Value output = iota(call_.graph, one.to, DType::f32), scale = scale_of(one);
    const Value centered = (output + 0.5) / scale - 0.5, last = real(one.from - 1), steps = real(max(one.to - 1, 1));
    const Value is_single = index_value(call_.graph, is_less(one.to, 2), DType::boolean);
    switch (mapping_) {
      case Mapping::symmetric:
        return real(one.from) / 2 * (1 - real(one.to) / (scale * real(one.from))) + centered;
      case Mapping::pytorch:
        return replace(centered, is_single, 0);
      case Mapping::corners:
        return output * last / steps;
      case Mapping::asymmetric:
        return output / scale;
      case Mapping::half_pixel_for_nearest:
        return (output + 0.5) / scale;
      case Mapping::crop: {
        const Value region = with_shape(call_, widen(call_.tensor(1)), {2 * count_});
        const auto entry = static_cast<int64_t>(one.entry);
        const Value start = element_at(region, 0, entry), end = element_at(region, 0, count_ + entry);
        return select(is_single, (start + end) * 0.5 * last, start * last + output * (end - start) * last / steps);
      }
      default:
        return centered;
    }
  }

  /// Whether each element is just repeated, so that a view serves.
  bool repeats_evenly(const Dimension& one, int64_t factor) const {
    const bool is_centered = mapping_ == Mapping::half_pixel || mapping_ == Mapping::pytorch;
    const bool fits = is_centered ? rounding_ <= Rounding::prefer_ceil
                                  : mapping_ == Mapping::asymmetric && rounding_ == Rounding::floor;
    return fits && one.to == one.from * factor &&
           one.scale.constant().value_or(static_cast<double>(factor)) == static_cast<double>(factor);
  }

  Value nearest() const {
    Value x = x_;
    for (const Dimension& one : dimensions_) {
      const int64_t factor = std::max<int64_t>(one.to.divisor() / std::max<int64_t>(one.from.divisor(), 1), 1);
      if (repeats_evenly(one, factor)) {
        const Shape shape = with_size(x.shape(), one.axis, one.to);
        const Index place = axes_of(shape);
        x = view(x, shape, {with_size(place, one.axis, place[one.axis] / factor)});
        continue;
      }
      const Value place = coordinates(one);
      const bool rounds_up = rounding_ == Rounding::prefer_floor || rounding_ == Rounding::ceil;
      const double shift = rounding_ <= Rounding::prefer_ceil ? (rounds_up ? -0.5 : 0.5) : 0;
      x = take(x, one.axis, cast(unary(rounds_up ? Function::ceil : Function::floor, place + shift), DType::i32));
    }
    return x;
  }

  Value linear() const {
    std::vector<Dimension> ascending = dimensions_;
    sort_by(ascending, [](const Dimension& one) { return one.axis; });
    std::vector<int> axes;
    std::vector<Taps> taps;
    for (const Dimension& one : ascending) {
      axes.push_back(one.axis);
      taps.push_back(
          linear_taps(along(minimum(at_least(coordinates(one), 0), real(one.from - 1)), one.axis, x_.rank())));
    }
    if (axes.empty()) return x_;
    return interpolate(taps, [&](const std::vector<Value>& at) { return cast(read_along(x_, axes, at), DType::f32); });
  }

  Value filtered(const Value& x, const Dimension& one, bool is_cubic) const {
    const bool widens = call_.flag("antialias"), excludes = call_.flag("exclude_outside");
    const int radius = is_cubic ? 2 : 1;
    const Expr reach =
        widens
            ? min(max(compute("ceil", {compute("truediv", {Number::of_float(radius), one.scale})}).integer(), radius),
                  1 << 20)
            : radius;
    const Value center = unsqueeze(coordinates(one), 1);
    const Value position = floor(center) + iota(call_.graph, 2 * reach, DType::f32, 1, 2) - real(reach - 1);
    const Value distance = abs(position - center) * (widens ? at_most(scale_of(one), 1) : real(1));
    const double a = call_.real("cubic_coeff_a", -0.75);
    Value weights = is_cubic ? select(distance < 1, cubic_near(distance, a), cubic_far(distance, a)) : 1 - distance;
    weights = replace(weights, distance >= radius, 0);
    if (excludes) weights = replace(weights, (position < 0) | (real(one.from) <= position), 0);
    if (widens || excludes) weights = weights / sum_over(weights, {1}, true);
    const Shape laid_out = joined(weights.shape(), Shape(x.rank() - 1 - one.axis, 1));
    return sum_over(take(x, one.axis, cast(position, DType::i32)) * reshape(weights, laid_out), {one.axis + 1});
  }

  NodeCall& call_;
  Value x_;
  std::vector<Dimension> dimensions_;
  Mapping mapping_;
  Rounding rounding_;
  int64_t count_;
};

Results grid_sample(NodeCall& call) {
  const int mode = call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3;
  const int border = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const Value x = call.tensor(0), grid = call.tensor(1);
  if (grid.rank() != x.rank()) refuse("a grid of {} dimensions for a tensor of {}", grid.rank(), x.rank());
  const Shape shape = with_size(with_size(grid.shape(), 0, x.size(0)), grid.rank() - 1, x.rank() - 2);
  return call.aten("aten.grid_sampler.default",
                   {x, with_shape(call, grid, shape), mode, border, call.flag("align_corners")});
}

Results affine_grid(NodeCall& call) {
  Shape sizes = call.sizes(1);
  for (Expr& size : sizes) size = valid_size(call, size);
  const auto spatial = std::ssize(sizes) - 2;
  const Value theta = with_shape(call, call.tensor(0), {call.tensor(0).size(0), spatial, spatial + 1});
  return call.aten("aten.affine_grid_generator.default", {theta, sizes, call.flag("align_corners")});
}

Results align_regions(NodeCall& call) {
  call.choice("mode", {"avg"});
  const bool is_aligned =
      call.opset >= 16 && call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const Value boxes = widen(call.tensor(1));
  const Value images = unsqueeze(cast(with_shape(call, call.tensor(2), {boxes.size(0)}), DType::f32), 1);
  return call.aten("torchvision.roi_align.default",
                   {call.tensor(0), concat({images, boxes}, 1), call.real("spatial_scale", 1),
                    valid_size(call, call.integer("output_height", 1)),
                    valid_size(call, call.integer("output_width", 1)), call.integer("sampling_ratio", 0), is_aligned});
}

}  // namespace

NodeLowerings resize_nodes() {
  return {
      {"Resize Upsample", [](NodeCall& call) -> Results { return Resizer(call).run(); }},
      {"GridSample ms.GridSample", grid_sample},
      {"AffineGrid", affine_grid},
      {"RoiAlign", align_regions},
  };
}

}  // namespace pumice::aten::onnx

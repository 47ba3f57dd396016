// Sampling images at positions that are themselves tensors: `grid_sample` and deformable convolution.
#include "aten/calls/lowering.h"
#include "aten/formulas/interpolation.h"

namespace pumice::aten {
namespace {

enum class Border : uint8_t { zeros, nearest, reflection };
enum class Filter : uint8_t { linear, nearest, cubic };

Value is_within(const Value& position, const Expr& size) {
  return (position >= 0) & (position < size_like(position, size));
}

/// `x[leading..., positions...]` as float32, where the last dimensions of x take the float `positions`.
Value read_pixels(const Value& x, const Shape& shape, const Index& leading, const std::vector<Value>& positions,
                  bool zero_outside) {
  std::vector<std::optional<Expr>> index(leading.begin(), leading.end());
  std::vector<Value> integers;
  std::optional<Value> is_inside;
  for (const Value& position : positions) {
    const Expr size = x.size(static_cast<int>(index.size()));
    index.emplace_back();
    integers.push_back(cast(minimum(at_least(position, 0), size_like(position, size - 1)), DType::i32));
    is_inside = is_inside ? *is_inside & is_within(position, size) : is_within(position, size);
  }
  const Value pixels = cast(gather(x, shape, index, integers), DType::f32);
  return zero_outside ? replace(pixels, ~is_inside.value(), 0) : pixels;
}

Value kept_inside(Value coordinate, const Expr& size, Border border, bool aligns_corners) {
  if (border == Border::zeros) return coordinate;
  if (border == Border::reflection) {
    const double low = aligns_corners ? 0 : -0.5;
    const Value span = size_like(coordinate, aligns_corners ? max(size - 1, 1) : size);
    const Value folded = binary(Function::fmod, abs(coordinate - low), span * 2);
    coordinate = minimum(folded, span * 2 - folded) + low;
  }
  return minimum(at_least(coordinate, 0), size_like(coordinate, size - 1));
}

Item grid_sample(Call& call) {
  const Value x = call.input();
  const Value grid = unsqueeze(call.operand("grid", DType::f32), 1);
  const int64_t filter_code = call.integer("interpolation_mode");
  const int64_t border_code = call.integer("padding_mode");
  if (filter_code < 0 || filter_code > 2 || border_code < 0 || border_code > 2 || x.rank() > 5)
    refuse("an unknown mode");
  const auto filter = static_cast<Filter>(filter_code);
  const auto border = static_cast<Border>(border_code);
  const bool aligns_corners = call.flag("align_corners");
  std::vector<Taps> taps;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Expr size = x.size(axis);
    const Value unit = element_at(grid, grid.rank() - 1, x.rank() - 1 - axis) + 1;
    const Value coordinate =
        aligns_corners ? unit * (size_like(unit, size - 1) / 2) : unit * (size_like(unit, size) / 2) - 0.5;
    const Value inside = kept_inside(coordinate, size, border, aligns_corners);
    if (filter == Filter::cubic) {
      taps.push_back(cubic_taps(coordinate));
      for (Tap& tap : taps.back()) tap.position = kept_inside(tap.position, size, border, aligns_corners);
    } else {
      taps.push_back(filter == Filter::linear ? linear_taps(inside)
                                              : Taps{{unary(Function::round, inside), number_like(inside, 1)}});
    }
  }
  const Shape shape = joined(part_of(x.shape(), 0, 2), part_of(grid.shape(), 2, grid.rank() - 1));
  const Reader read = [&](const std::vector<Value>& at) {
    return read_pixels(x, shape, part_of(axes_of(shape), 0, 2), at, border == Border::zeros);
  };
  return cast(interpolate(taps, read), x.dtype());
}

Item affine_grid(Call& call) {
  const Value theta = widen(call.tensor("theta"));
  const Shape size = call.sizes("size");
  const int spatial = static_cast<int>(size.size()) - 2;
  const Shape row_shape = joined(joined({theta.size(0)}, Shape(std::max(spatial, 0), 1)), {theta.size(1)});
  Value grid = reshape(element_at(theta, 2, spatial), row_shape);
  for (int d = 0; d < spatial; ++d) {
    const Expr count = size[2 + d];
    const Value twice = iota(call.graph, count, DType::f32, 1 + d, spatial + 2) * 2;
    const Value unit = (twice - size_like(twice, count - 1)) /
                       size_like(twice, call.flag("align_corners") ? max(count - 1, 1) : count);
    grid = grid + unit * reshape(element_at(theta, 2, spatial - 1 - d), row_shape);
  }
  return cast(grid, call.input().dtype());
}

Item deformable_convolution(Call& call) {
  call.ignore({"mask"});
  const Value x = call.input();
  const Value weight = call.tensor("weight");
  const Value offset = call.operand("offset", DType::f32);
  const Expr offset_groups = call.size("offset_groups");
  // [image, offset group, channel in it, kernel row, kernel column, row, column]
  const Shape shape{x.size(0),      offset_groups, x.size(1) / offset_groups, weight.size(2), weight.size(3),
                    offset.size(2), offset.size(3)};
  const Shape shared = with_size(shape, 2, 1);
  const Value shifts = reshape(offset, joined(part_of(shared, 0, 5), {2, shape[5], shape[6]}));
  std::vector<Taps> taps;
  for (int d = 0; d < 2; ++d) {
    const auto setting = [&](const char* name) { return call.real(std::string(name) + (d == 0 ? "_h" : "_w")); };
    const Value regular = iota(call.graph, shape[5 + d], DType::f32, 5 + d, 7) * setting("stride") +
                          iota(call.graph, shape[3 + d], DType::f32, 3 + d, 7) * setting("dilation") - setting("pad");
    taps.push_back(linear_taps(regular + element_at(shifts, 5, d)));
  }
  const Index place = axes_of(shape);
  Value samples = interpolate(taps, [&](const std::vector<Value>& at) {
    return read_pixels(x, shape, {place[0], place[1] * shape[2] + place[2]}, at, true);
  });
  if (call.flag("use_mask")) samples = samples * reshape(call.operand("mask", DType::f32), shared);
  const Expr groups = call.size("groups");
  const Expr depth = element_count(part_of(weight.shape(), 1, 4));
  const Value product = matmul(reshape(weight, {groups, weight.size(0) / groups, depth}),
                               cast(reshape(samples, {x.size(0), groups, depth, shape[5] * shape[6]}), x.dtype()));
  return reshape(product, {x.size(0), weight.size(0), shape[5], shape[6]}) + along(call.tensor("bias"), 1, 4);
}

}  // namespace

Lowerings sampling_lowerings() {
  return {
      {"grid_sampler grid_sampler_2d grid_sampler_3d", grid_sample},
      {"affine_grid_generator", affine_grid},
      {"torchvision.deform_conv2d", deformable_convolution},
  };
}

}  // namespace pumice::aten

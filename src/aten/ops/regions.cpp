// torchvision's pooling of regions of interest. The position-sensitive forms give each bin a channel of its own.
#include "aten/calls/lowering.h"
#include "aten/formulas/interpolation.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

/// Sampling happens on [box, channel, bin row, bin column, sample row, sample column].
constexpr int roi_rank = 6;

class Regions {
 public:
  explicit Regions(Call& call)
      : is_position_sensitive(call.op().starts_with("torchvision.ps_")),
        call_(call),
        x_(call.input()),
        boxes_(call.operand("rois", DType::f32)),
        images_(along(checked(call, cast(element_at(boxes_, 1, 0), DType::i32), x_.size(0)), 0, roi_rank)) {}

  // `d` is 0 for rows and 1 for columns.
  Expr bins(int d) const { return call_.size(d == 0 ? "pooled_height" : "pooled_width"); }
  Expr pixels(int d) const { return x_.size(2 + d); }
  Value start(int d) const { return edge(2 - d); }
  Value end(int d) const { return edge(4 - d); }
  Value bin_number(int d) const { return iota(call_.graph, bins(d), DType::f32, 2 + d, roi_rank); }

  /// 0, 1, ... along a dimension of samples. Each bin has a count of its own, so all get as many as the largest needs.
  Value sample_number(int d, const Value& counts, const std::optional<Expr>& most) const {
    const Value whole = cast(flat(replace(counts, is_nan(counts), 0)), DType::i32);
    const Expr count = call_.graph_state.count_of(at_least(reduce_over(whole, Combine::max, {0}), 1), most, "samples");
    return iota(call_.graph, count, DType::f32, 4 + d, roi_rank);
  }

  /// As float32. The positions are floats.
  Value read(const Value& rows, const Value& columns) const {
    const Expr cells = is_position_sensitive ? bins(0) * bins(1) : 1;
    const Shape shape = with_size(broadcast_shapes(rows.shape(), columns.shape()), 1, x_.size(1) / cells);
    const Index place = axes_of(shape);
    const Expr channel = is_position_sensitive ? place[1] * cells + place[2] * bins(1) + place[3] : place[1];
    return cast(gather(x_, shape, {std::nullopt, channel, std::nullopt, std::nullopt},
                       {images_, cast(rows, DType::i32), cast(columns, DType::i32)}),
                DType::f32);
  }

  Item result(const Value& pooled) const {
    const Value values = cast(reshape(pooled, part_of(pooled.shape(), 0, 4)), x_.dtype());
    if (call_.op() == "torchvision.roi_align") return values;
    return Item::List{values, formats::Unusable{"the positions that only the backward pass needs"}};
  }

  const bool is_position_sensitive;

 private:
  Value edge(int column) const {
    return along(element_at(boxes_, 1, column), 0, roi_rank) * call_.real("spatial_scale");
  }

  Call& call_;
  Value x_, boxes_, images_;
};

struct AlignedAxis {
  Taps taps;
  Value is_used;
  Value samples;  ///< In each bin.
};

AlignedAxis aligned_axis(Call& call, const Regions& regions, int d) {
  const bool is_aligned = regions.is_position_sensitive || call.flag("aligned");
  const Value start = regions.start(d) - (is_aligned ? 0.5 : 0);
  const Value extent = is_aligned ? regions.end(d) - 0.5 - start : at_least(regions.end(d) - start, 1);
  const Value bin = extent / size_like(extent, regions.bins(d));
  const Expr ratio = call.size("sampling_ratio");
  const bool adapts = ratio.range().high <= 0;
  const Value samples = adapts ? at_least(unary(Function::ceil, bin), 0) : size_like(bin, ratio);
  const Value sample =
      adapts ? regions.sample_number(d, samples, std::nullopt) : iota(call.graph, ratio, DType::f32, 4 + d, roi_rank);
  const Value coordinate = start + regions.bin_number(d) * bin + (sample + 0.5) * bin / at_least(samples, 1);
  const Value size = size_like(coordinate, regions.pixels(d));
  return {linear_taps(minimum(at_least(coordinate, 0), size - 1)),
          (sample < samples) & (coordinate >= -1) & (coordinate <= size), samples};
}

Item roi_align(Call& call) {
  const Regions regions(call);
  const AlignedAxis rows = aligned_axis(call, regions, 0), columns = aligned_axis(call, regions, 1);
  const Value samples =
      interpolate({rows.taps, columns.taps}, [&](const std::vector<Value>& at) { return regions.read(at[0], at[1]); });
  const Value count = rows.samples * columns.samples;
  return regions.result(sum_over(replace(samples, ~(rows.is_used & columns.is_used), 0), {4, 5}, true) /
                        (regions.is_position_sensitive ? count : at_least(count, 1)));
}

struct PooledAxis {
  Value pixel, is_used;
  Value count;  ///< Of each bin's pixels.
};

PooledAxis pooled_axis(const Regions& regions, int d) {
  const auto rounded = [](const Value& x) {
    const Value whole = unary(Function::trunc, x);
    return whole + unary(Function::trunc, (x - whole) * 2);
  };
  const Value start = rounded(regions.start(d));
  const Value extent = at_least(rounded(regions.end(d)) - start + (regions.is_position_sensitive ? 0 : 1), 1);
  const Value bin = extent / size_like(extent, regions.bins(d));
  const Value limit = size_like(bin, regions.pixels(d) - (regions.is_position_sensitive ? 1 : 0));
  const auto inside = [&](const Value& offset) { return minimum(at_least(offset + start, 0), limit); };
  const Value first = inside(floor(regions.bin_number(d) * bin));
  const Value count = inside(unary(Function::ceil, (regions.bin_number(d) + 1) * bin)) - first;
  const Value sample = regions.sample_number(d, count, max(regions.pixels(d), 1));
  return {first + sample, sample < count, count};
}

Item roi_pool(Call& call) {
  const Regions regions(call);
  const PooledAxis rows = pooled_axis(regions, 0), columns = pooled_axis(regions, 1);
  const Value pixels = regions.read(rows.pixel, columns.pixel);
  const Value is_used = rows.is_used & columns.is_used;
  const Value count = rows.count * columns.count;
  if (regions.is_position_sensitive)
    return regions.result(sum_over(replace(pixels, ~is_used, 0), {4, 5}, true) / at_least(count, 1));
  // torchvision passes over NaN and -inf.
  const double least = std::numeric_limits<float>::lowest();
  const Value greatest = reduce_over(replace(pixels, ~(is_used & (pixels > least)), least), Combine::max, {4, 5}, true);
  return regions.result(replace(greatest, count <= 0, 0));
}

}  // namespace

Lowerings region_lowerings() {
  return {
      {"torchvision.roi_align torchvision.ps_roi_align", roi_align},
      {"torchvision.roi_pool torchvision.ps_roi_pool", roi_pool},
  };
}

}  // namespace pumice::aten

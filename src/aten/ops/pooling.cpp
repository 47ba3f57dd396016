// Pooling: a reduction over a view of windows.
#include <algorithm>

#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"
#include "aten/formulas/windows.h"

namespace pumice::aten {
namespace {

/// Gives [leading..., output..., kernel...], with the number beyond the edges.
using Windowing = std::function<Value(const Value&, Literal outside)>;

/// The 2 of "max_pool2d".
int spatial_rank(const Call& call) { return call.op().at(call.op().find_first_of("123")) - '0'; }
Shape spatial_sizes(Call& call) {
  return part_of(call.input().shape(), call.input().rank() - spatial_rank(call), call.input().rank());
}
std::vector<int> kernel_axes(const Value& x, int spatial) { return axis_range(x.rank(), x.rank() + spatial); }

Sliding sliding_of(Call& call) {
  const int spatial = spatial_rank(call);
  const Shape sizes = spatial_sizes(call), padding = to_shape(call.integers("padding", spatial));
  Sliding sliding{
      .kernel = call.sizes("kernel_size", spatial),
      .dilation = call.takes("dilation") ? call.integers("dilation", spatial) : std::vector<int64_t>(spatial, 1),
      .before = padding,
      .after = padding,
      .rounds_up = call.flag("ceil_mode")};
  const Shape strides = call.sizes("stride").empty() ? sliding.kernel : call.sizes("stride", spatial);
  for (int d = 0; d < spatial; ++d) {
    // One window over the whole of a dynamic size has a stride that is never taken.
    if (sizes[d] + 2 * padding[d] != sliding.span(d) && !strides[d].is_constant())
      refuse("a stride that changes from run to run");
    sliding.stride.push_back(strides[d].is_constant() ? strides[d].value() : 1);
  }
  return sliding;
}

Item maximum_of(Call& call, const Windowing& windowing, bool with_positions) {
  const Value x = call.input();
  const std::vector<int> axes = kernel_axes(x, spatial_rank(call));
  const Value candidates = windowing(x, lowest(x.dtype()));
  const Value best = reduce_over(candidates, Combine::max, axes);
  if (!with_positions) return best;
  // PyTorch reports the first of equal maxima, and the last of several NaNs.
  const Shape sizes = spatial_sizes(call);
  const Value numbering = index_value(call.graph, flatten(axes_of(sizes), sizes), DType::i32, sizes);
  const Value matches = equal(candidates, reshape(best, joined(best.shape(), Shape(sizes.size(), 1))));
  const Literal never = highest(DType::i32);
  const Value first = reduce_over(replace(windowing(numbering, never), ~matches, to_double(never)), Combine::min, axes);
  const Value last_nan =
      reduce_over(replace(windowing(numbering, int64_t{-1}), ~is_nan(candidates), -1), Combine::max, axes);
  return Item::List{best, cast(select(is_nan(best), last_nan, first), DType::i64)};
}

Item maximum_of_windows(Call& call) {
  const Sliding sliding = sliding_of(call);
  return maximum_of(
      call, [&](const Value& x, Literal outside) { return sliding_windows(call.graph_state, x, sliding, outside); },
      call.op().ends_with("indices"));
}

/// Divides by `count`, an expression of the axes of the spatial sizes `output`.
Value averaged(const Value& candidates, const Expr& count, const Shape& output) {
  const int spatial = static_cast<int>(output.size());
  const Value total = sum_over(candidates, axis_range(candidates.rank() - spatial, candidates.rank()));
  return total / index_value(*total.graph, count, total.dtype(), count.has(AtomKind::axis) ? output : Shape());
}

Item average_of_windows(Call& call) {
  const auto divisor = call.has("divisor_override") ? std::optional(call.size("divisor_override")) : std::nullopt;
  return average_pool(call.graph_state, call.input(), sliding_of(call), call.flag("count_include_pad"), divisor);
}

/// Window i of n over `size` elements covers [floor(i * size / n), ceil((i + 1) * size / n)).
struct AdaptiveWindows {
  Shape sizes, output;

  bool is_even(size_t d) const { return sizes[d] % output[d] == Expr(0); }
  Expr start(size_t d, const Expr& i) const {
    return is_even(d) ? i * (sizes[d] / output[d]) : i * sizes[d] / output[d];
  }
  Expr length(size_t d, const Expr& i) const {
    return is_even(d) ? sizes[d] / output[d] : ceil_div((i + 1) * sizes[d], output[d]) - start(d, i);
  }

  Value operator()(const Value& x, Literal outside) const {
    const size_t spatial = sizes.size();
    const size_t leading = x.rank() - spatial;
    Shape shape = joined(part_of(x.shape(), 0, static_cast<int>(leading)), output);
    for (size_t d = 0; d < spatial; ++d) shape.push_back(is_even(d) ? length(d, 0) : ceil_div(sizes[d], output[d]) + 1);
    const Index place = axes_of(shape);
    op::View map{part_of(place, 0, static_cast<int>(leading)), {}, outside};
    for (size_t d = 0; d < spatial; ++d) {
      const Expr& within = place[leading + spatial + d];
      map.index.push_back(start(d, place[leading + d]) + within);
      if (!is_even(d)) map.conditions.push_back(length(d, place[leading + d]) - 1 - within);
    }
    return view(x, shape, map);
  }
};

Item adaptive_pool(Call& call) {
  const Value x = call.input();
  const int spatial = spatial_rank(call);
  const AdaptiveWindows windowing{spatial_sizes(call), call.sizes("output_size", spatial)};
  const bool is_maximum = call.op().find("max") != std::string::npos;
  if (element_count(windowing.output) == Expr(0)) {
    const Shape shape = joined(part_of(x.shape(), 0, x.rank() - spatial), windowing.output);
    const Value none = fill(call.graph, int64_t{0}, x.dtype(), shape);
    return is_maximum ? Item(Item::List{none, cast(none, DType::i64)}) : none;
  }
  if (is_maximum) return maximum_of(call, windowing, true);
  if (element_count(windowing.output) == Expr(1)) return mean_over(x, axis_range(x.rank() - spatial, x.rank()), true);
  const Index place = axes_of(windowing.output);
  Expr count = 1;
  for (int d = 0; d < spatial; ++d) count = count * windowing.length(d, place[d]);
  return cast(averaged(windowing(widen(x), int64_t{0}), count, windowing.output), x.dtype());
}

Item max_unpool(Call& call) {
  call.ignore({"stride", "padding"});
  const Value x = call.input();
  const Shape output = call.sizes("output_size", spatial_rank(call));
  const Shape leading = part_of(x.shape(), 0, x.rank() - spatial_rank(call));
  const Shape rows{element_count(leading), element_count(spatial_sizes(call))};
  const Value positions = checked(call, reshape(call.tensor("indices"), rows), element_count(output));
  const Value zeros = fill(call.graph, int64_t{0}, x.dtype(), {rows[0], element_count(output)});
  return reshape(put(zeros, 1, positions, reshape(x, rows), std::nullopt), joined(leading, output));
}

}  // namespace

Lowerings pooling_lowerings() {
  return {
      {"max_pool1d max_pool2d max_pool3d", maximum_of_windows},
      {"max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices", maximum_of_windows},
      {"avg_pool1d avg_pool2d avg_pool3d", average_of_windows},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", adaptive_pool},
      {"_adaptive_avg_pool2d _adaptive_avg_pool3d", adaptive_pool},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", adaptive_pool},
      {"max_unpool2d max_unpool3d", max_unpool},
  };
}

}  // namespace pumice::aten

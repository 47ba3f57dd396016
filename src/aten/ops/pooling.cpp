// Pooling: a reduction over a view of windows.
#include <algorithm>

#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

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

Window sliding_window(Call& call) {
  const int spatial = spatial_rank(call);
  const Shape sizes = spatial_sizes(call);
  const bool has_stride = !call.sizes("stride").empty();
  Window window{
      .kernel = call.sizes("kernel_size", spatial),
      .padding = call.integers("padding", spatial),
      .dilation = call.takes("dilation") ? call.integers("dilation", spatial) : std::vector<int64_t>(spatial, 1)};
  const Shape strides = has_stride ? call.sizes("stride", spatial) : window.kernel;
  const bool rounds_up = call.flag("ceil_mode");
  for (int d = 0; d < spatial; ++d) {
    const Expr room = sizes[d] + 2 * window.padding[d] - (window.kernel[d] - 1) * window.dilation[d] - 1;
    // One window over the whole of a dynamic size has a stride that is never taken.
    if (room != Expr(0) && !strides[d].is_constant()) refuse("a stride that changes from run to run");
    const int64_t stride = strides[d].is_constant() ? strides[d].value() : 1;
    window.stride.push_back(stride);
    // Rounding up adds no window that would start beyond the input.
    window.output.push_back(rounds_up ? min(ceil_div(room, stride), (sizes[d] + window.padding[d] - 1) / stride) + 1
                                      : room / stride + 1);
    call.graph_state.require(is_less(0, window.output.back()),
                             "the input of a pooling layer must be at least as large as its window");
  }
  return window;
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

Item max_pool(Call& call) {
  const Window window = sliding_window(call);
  return maximum_of(
      call, [&](const Value& x, Literal outside) { return windows(x, window, outside); },
      call.op().ends_with("indices"));
}

/// Divides by `count`, an expression of the axes of the spatial sizes `output`.
Value averaged(const Value& candidates, const Expr& count, const Shape& output) {
  const int spatial = static_cast<int>(output.size());
  const Value total = sum_over(candidates, axis_range(candidates.rank() - spatial, candidates.rank()));
  return total / index_value(*total.graph, count, total.dtype(), count.has(AtomKind::axis) ? output : Shape());
}

Item average_pool(Call& call) {
  const Window window = sliding_window(call);
  const Shape sizes = spatial_sizes(call);
  const Index place = axes_of(window.output);
  Expr count = 1;
  for (size_t d = 0; d < sizes.size(); ++d) {
    const int64_t margin = call.flag("count_include_pad") ? window.padding[d] : 0;
    const Expr start = place[d] * window.stride[d] - window.padding[d];
    const bool is_whole = margin == window.padding[d] && !call.flag("ceil_mode");
    count =
        count * (is_whole ? window.kernel[d] : min(start + window.kernel[d], sizes[d] + margin) - max(start, -margin));
  }
  if (call.has("divisor_override")) count = call.size("divisor_override");
  return cast(averaged(windows(widen(call.input()), window, int64_t{0}), count, window.output), call.input().dtype());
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
      {"max_pool1d max_pool2d max_pool3d", max_pool},
      {"max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices", max_pool},
      {"avg_pool1d avg_pool2d avg_pool3d", average_pool},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", adaptive_pool},
      {"_adaptive_avg_pool2d _adaptive_avg_pool3d", adaptive_pool},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", adaptive_pool},
      {"max_unpool2d max_unpool3d", max_unpool},
  };
}

}  // namespace pumice::aten

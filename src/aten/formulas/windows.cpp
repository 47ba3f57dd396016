#include "aten/formulas/windows.h"

#include <algorithm>

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

Shape spatial_sizes(const Value& x, const Sliding& sliding) {
  const auto is_positive = [](int64_t step) { return step > 0; };
  if (!std::ranges::all_of(sliding.stride, is_positive) || !std::ranges::all_of(sliding.dilation, is_positive))
    refuse("a stride or dilation that is not positive");
  return part_of(x.shape(), x.rank() - sliding.rank(), x.rank());
}

Shape output_sizes(GraphState& graph_state, const Value& x, const Sliding& sliding, bool is_transposed,
                   const char* too_small) {
  Shape sizes = spatial_sizes(x, sliding);
  for (int d = 0; d < sliding.rank(); ++d) {
    Expr& size = sizes[d];
    const Expr padding = sliding.before.at(d) + sliding.after.at(d);
    const Expr room = size + padding - sliding.span(d);
    const int64_t stride = sliding.stride.at(d);
    if (is_transposed) {
      size = (size - 1) * stride + sliding.span(d) - padding;
    } else {
      size =
          (sliding.rounds_up ? min(ceil_div(room, stride), (size + sliding.before[d] - 1) / stride) : room / stride) +
          1;
    }
    graph_state.require(is_less(0, size), too_small);
  }
  return sizes;
}

/// The primitives take padding that is known at load, and not negative.
std::optional<std::vector<int64_t>> plain_padding(const Sliding& sliding) {
  const bool is_plain = std::ranges::all_of(
      sliding.before, [](const Expr& amount) { return amount.is_constant() && amount.value() >= 0; });
  return is_plain ? std::optional(evaluate(sliding.before, {})) : std::nullopt;
}

Value padded_in_front(const Value& x, const Sliding& sliding, Literal outside) {
  return pad(x, joined(Shape(x.rank() - sliding.rank()), sliding.before), Shape(x.rank()), outside);
}

}  // namespace

Value sliding_windows(GraphState& graph_state, const Value& x, const Sliding& sliding, Literal outside) {
  const Shape output = output_sizes(graph_state, x, sliding, false,
                                    "the input of a pooling layer must be at least as large as its window");
  const auto padding = plain_padding(sliding);
  return windows(padding ? x : padded_in_front(x, sliding, outside),
                 {output, sliding.kernel, sliding.stride, padding.value_or(std::vector<int64_t>(sliding.rank())),
                  sliding.dilation},
                 outside);
}

Value max_pool(GraphState& graph_state, const Value& x, const Sliding& sliding) {
  return reduce_over(sliding_windows(graph_state, x, sliding, lowest(x.dtype())), Combine::max,
                     axis_range(x.rank(), x.rank() + sliding.rank()));
}

Value average_pool(GraphState& graph_state, const Value& x, const Sliding& sliding, bool counts_padding,
                   const std::optional<Expr>& divisor) {
  const Value total = sum_over(sliding_windows(graph_state, widen(x), sliding, int64_t{0}),
                               axis_range(x.rank(), x.rank() + sliding.rank()));
  const Shape sizes = spatial_sizes(x, sliding), output = spatial_sizes(total, sliding);
  const Index place = axes_of(output);
  Expr count = 1;
  for (int d = 0; d < sliding.rank(); ++d) {
    const bool is_padded = sliding.before[d] != 0 || sliding.after[d] != 0;
    const Expr start = place[d] * sliding.stride[d] - sliding.before[d];
    const Expr low = counts_padding ? -sliding.before[d] : 0;
    const Expr high = sizes[d] + (counts_padding ? sliding.after[d] : 0);
    const Expr inside = min(ceil_div(high - start, sliding.dilation[d]), sliding.kernel[d]) -
                        max(ceil_div(low - start, sliding.dilation[d]), 0);
    count = count * ((counts_padding || !is_padded) && !sliding.rounds_up ? sliding.kernel[d] : inside);
  }
  count = divisor.value_or(count);
  return cast(total / index_value(*x.graph, count, total.dtype(), count.has(AtomKind::axis) ? output : Shape()),
              x.dtype());
}

/// Each pixel sums, over the kernel, the one patch (if any) that holds it at that place. No two writes meet.
Value add_patches(const Value& patches, const Shape& image, const Sliding& sliding) {
  const int spatial = sliding.rank(), first = patches.rank() - 2 * spatial;
  const Shape counts = spatial_sizes(patches, sliding);
  const Shape shape = joined(joined(part_of(patches.shape(), 0, first), image), sliding.kernel);
  const Index place = axes_of(shape);
  op::View map{joined(part_of(place, 0, first), part_of(place, first + spatial, patches.rank()))};
  for (int d = 0; d < spatial; ++d) {
    const Expr origin = place[first + d] + sliding.before[d] - place[first + spatial + d] * sliding.dilation[d];
    const Expr patch = origin / sliding.stride[d];
    map.index.push_back(patch);
    map.conditions.insert(map.conditions.end(), {patch, counts[d] - 1 - patch, -(origin % sliding.stride[d])});
  }
  return sum_over(view(patches, shape, map), axis_range(first + spatial, patches.rank()));
}

Value convolve(GraphState& graph_state, const Value& x, const Value& weight, const std::optional<Value>& bias,
               const Sliding& sliding, int64_t groups, bool is_transposed) {
  if (x.dtype() != weight.dtype()) refuse("operands of two dtypes");
  if (x.rank() != weight.rank() || x.rank() != sliding.rank() + 2 || groups < 1)
    refuse("an input of the shape {} for a weight of the shape {}", to_string(x.shape()), to_string(weight.shape()));
  const Shape output = output_sizes(graph_state, x, sliding, is_transposed,
                                    "the input of a convolution must be at least as large as its kernel");
  const auto padding = plain_padding(sliding);
  const op::Conv how{sliding.stride, padding.value_or(std::vector<int64_t>(sliding.rank())), sliding.dilation, groups,
                     is_transposed};
  const DType dtype = bias ? biased_product_dtype(weight) : x.dtype();
  const bool crops = is_transposed && !padding;
  Shape whole = output, front(2);
  for (int d = 0; crops && d < sliding.rank(); ++d) {
    whole[d] = whole[d] + sliding.before[d];
    front.push_back(-sliding.before[d]);
  }
  const Value image = padding || is_transposed ? x : padded_in_front(x, sliding, int64_t{0});
  Value result = conv(cast(image, dtype), cast(weight, dtype), how, whole);
  if (crops) result = pad(result, front, Shape(x.rank()), int64_t{0});
  return bias ? cast(result + along(cast(*bias, dtype), 1, x.rank()), x.dtype()) : result;
}

}  // namespace pumice::aten

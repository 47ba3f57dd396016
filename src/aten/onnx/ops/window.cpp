// Convolution and pooling.
#include <algorithm>

#include "aten/formulas/positions.h"
#include "aten/onnx/shapes.h"
#include "aten/onnx/sliding.h"

namespace pumice::aten::onnx {
namespace {

std::vector<int> kernel_axes(const Value& x) { return axis_range(x.rank(), 2 * x.rank() - 2); }

Results convolution(NodeCall& call) {
  return convolution_of(call, call.tensor(0), call.tensor(1), call.optional_tensor(2));
}

Results causal_convolution(NodeCall& call) {
  const Value x = call.tensor(0), weight = call.tensor(1);
  const Sliding sliding{{weight.size(2)}, {1}, {call.integer("dilation", 1)}, {0}, {0}};
  const Expr reach = valid_size(call, sliding.span(0) - 1);
  const Value whole = call.has(3) ? concat({with_shape(call, call.tensor(3), with_size(x.shape(), 2, reach)), x}, 2)
                                  : pad(x, {0, 0, reach}, Shape(3), int64_t{0});
  const Value state = slice(whole, 2, x.size(2), reach);
  const bool is_activated = call.choice("activation", {"none", "silu", "swish"}) != 0;
  call.ignore_input(2);
  if (x.size(2) == 0) return {x, state};
  const Value y =
      convolve(call.graph_state, widen(whole), widen(weight), call.optional_tensor(2), sliding, x.size(1).value());
  return {cast(is_activated ? y * unary(Function::sigmoid, y) : y, x.dtype()), state};
}

Results deformable_convolution(NodeCall& call) {
  const Value x = call.tensor(0), weight = call.tensor(1), offset = call.tensor(2);
  if (x.rank() != 4) refuse("a tensor of {} dimensions", x.rank());
  const Sliding sliding = sliding_of(call, x, part_of(weight.shape(), 2, 4));
  const Value bias = call.has(3) ? call.tensor(3) : fill(call.graph, int64_t{0}, x.dtype(), {weight.size(0)});
  return call.aten("torchvision.deform_conv2d.default",
                   {x, weight, offset, call.has(4) ? call.tensor(4) : offset, bias, sliding.stride[0],
                    sliding.stride[1], sliding.before[0], sliding.before[1], sliding.dilation[0], sliding.dilation[1],
                    call.integer("group", 1), call.integer("offset_group", 1), call.has(4)});
}

Results maximum_pool(NodeCall& call) {
  const Value x = call.tensor(0);
  const Sliding sliding = sliding_of(call, x);
  const Value best = max_pool(call.graph_state, x, sliding);
  std::vector<int> order = all_axes(x);
  if (call.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  if (!call.wants(1)) return best;
  const Value candidates = sliding_windows(call.graph_state, x, sliding, lowest(x.dtype()));
  const Value numbers =
      index_value(call.graph, flatten(pick(axes_of(x.shape()), order), pick(x.shape(), order)), DType::i64, x.shape());
  const Value places = sliding_windows(call.graph_state, numbers, sliding, int64_t{-1});
  const Value is_best =
      (places >= 0) &
      (equal(candidates, reshape(best, joined(best.shape(), Shape(sliding.rank(), 1)))) | is_nan(candidates));
  const Value first = arg_reduce(cast(is_best, DType::i32), Combine::max, kernel_axes(x));
  const Value rows = reshape(places, joined(best.shape(), {element_count(sliding.kernel)}));
  return {best, reshape(take_along(rows, x.rank(), unsqueeze(first, x.rank())), best.shape())};
}

Results average(NodeCall& call) {
  const Sliding sliding = sliding_of(call, call.tensor(0));
  const bool counts_padding = call.flag("count_include_pad");
  if (counts_padding && sliding.rounds_up && std::ranges::max(sliding.dilation) > 1)
    refuse("dilation with ceil_mode and count_include_pad, where ONNX and ONNX Runtime divide by different counts");
  return average_pool(call.graph_state, call.tensor(0), sliding, counts_padding);
}

Results norm_pool(NodeCall& call) {
  const Value x = call.tensor(0);
  const Value candidates = sliding_windows(call.graph_state, widen(x), sliding_of(call, x), int64_t{0});
  return cast(norm_over(candidates, call.real("p", 2), kernel_axes(x)), x.dtype());
}

Results global_pool(NodeCall& call) {
  const Value x = call.tensor(0);
  const std::vector<int> axes = axis_range(2, x.rank());
  if (call.op() == "GlobalLpPool") return cast(norm_over(widen(x), call.real("p", 2), axes, true), x.dtype());
  return call.op() == "GlobalMaxPool" ? reduce_over(x, Combine::max, axes, true) : mean_over(x, axes, true);
}

Results unpool(NodeCall& call) {
  const Value x = call.tensor(0);
  const Sliding sliding = sliding_of(call, x);
  Shape shape = x.shape();
  for (int d = 0; d < sliding.rank(); ++d)
    shape[2 + d] = valid_size(
        call, (shape[2 + d] - 1) * sliding.stride[d] + sliding.kernel[d] - sliding.before[d] - sliding.after[d]);
  if (call.has(2)) shape = call.sizes(2);
  for (Expr& size : shape) size = valid_size(call, size);
  const Value positions = checked(call.named, flat(with_shape(call, call.tensor(1), x.shape())), element_count(shape));
  return reshape(
      put(fill(call.graph, int64_t{0}, x.dtype(), {element_count(shape)}), 0, positions, flat(x), std::nullopt), shape);
}

Results columns_to_image(NodeCall& call) {
  const Value x = call.tensor(0);
  Shape image = call.sizes(1), kernel = call.sizes(2);
  if (image.size() > 4) refuse("an image of {} dimensions", image.size());
  for (Expr& size : image) size = valid_size(call, size);
  for (Expr& size : kernel) size = valid_size(call, size);
  const Shape leading{x.size(0), x.size(1) / max(element_count(kernel), 1)};
  const Value blank = fill(call.graph, int64_t{0}, x.dtype(), joined(leading, image));
  const Sliding sliding = sliding_of(call, blank, kernel);
  Shape patches = part_of(sliding_windows(call.graph_state, blank, sliding, int64_t{0}).shape(), 2, blank.rank());
  for (Expr& size : patches) size = max(size, 0);
  return add_patches(reshaped(call, x, joined(joined(leading, kernel), patches)), image, sliding);
}

}  // namespace

NodeLowerings window_nodes() {
  return {
      {"Conv ConvTranspose", convolution},
      {"CausalConvWithState", causal_convolution},
      {"DeformConv", deformable_convolution},
      {"MaxPool", maximum_pool},
      {"AveragePool", average},
      {"LpPool", norm_pool},
      {"GlobalAveragePool GlobalMaxPool GlobalLpPool", global_pool},
      {"MaxUnpool", unpool},
      {"Col2Im", columns_to_image},
  };
}

}  // namespace pumice::aten::onnx

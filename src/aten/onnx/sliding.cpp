#include "aten/onnx/sliding.h"

#include <algorithm>

#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {

Sliding sliding_of(NodeCall& call, const Value& x, std::optional<Shape> kernel, bool is_transposed) {
  enum Automatic : uint8_t { none, valid, upper, lower };
  const int spatial = x.rank() - 2;
  if (spatial < 1) refuse("a tensor of {} dimensions", x.rank());
  const auto list = [&](const char* name, int count, int64_t otherwise) {
    std::vector<int64_t> given = call.integers(name);
    if (given.empty()) given.assign(count, otherwise);
    if (std::ssize(given) != count || std::ranges::min(given) < otherwise)
      refuse("the {} {}", name, to_string(to_shape(given)));
    return given;
  };
  const Shape pads = to_shape(list("pads", 2 * spatial, 0)), given_kernel = to_shape(list("kernel_shape", spatial, 1));
  Sliding sliding{kernel.value_or(given_kernel), list("strides", spatial, 1),         list("dilations", spatial, 1),
                  part_of(pads, 0, spatial),     part_of(pads, spatial, 2 * spatial), call.flag("ceil_mode")};
  const int automatic = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const std::vector<int64_t> extra = is_transposed ? list("output_padding", spatial, 0) : std::vector<int64_t>(spatial);
  const std::vector<int64_t> output = is_transposed ? call.integers("output_shape") : std::vector<int64_t>();
  for (int d = 0; d < spatial; ++d) {
    const Expr size = x.size(2 + d);
    const int64_t stride = sliding.stride[d];
    if (automatic == upper || automatic == lower || !output.empty()) {
      const Expr wanted = output.empty() ? size * stride : output.at(output.size() - spatial + d);
      const Expr total = is_transposed ? (size - 1) * stride + extra[d] + sliding.span(d) - wanted
                                       : max((ceil_div(size, stride) - 1) * stride + sliding.span(d) - size, 0);
      sliding.before[d] = automatic == upper ? max(total, 0) / 2 : ceil_div(max(total, 0), 2);
      sliding.after[d] = total - sliding.before[d];
    }
    sliding.after[d] = sliding.after[d] - extra[d];
  }
  return sliding;
}

Value convolution_of(NodeCall& call, const Value& x, const Value& weight, const std::optional<Value>& bias) {
  const bool is_transposed = call.op() == "ConvTranspose";
  const int64_t groups = call.integer("group", 1);
  const Sliding sliding = sliding_of(call, x, part_of(weight.shape(), 2, weight.rank()), is_transposed);
  const Value image =
      with_shape(call, x, with_size(x.shape(), 1, is_transposed ? weight.size(0) : weight.size(1) * groups));
  return convolve(call.graph_state, image, weight, bias, sliding, groups, is_transposed);
}

}  // namespace pumice::aten::onnx

// Convolutions of any dimension, and unfolding into patches and back.
#include <algorithm>

#include "aten/calls/lowering.h"
#include "aten/formulas/windows.h"

namespace pumice::aten {
namespace {

Item convolution(Call& call) {
  call.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32", "output_padding"});
  const Value weight = call.tensor("weight");
  const int spatial = weight.rank() - 2;
  if (spatial < 1) refuse("a weight of {} dimensions", weight.rank());
  const bool is_batched = call.input().rank() == weight.rank();
  const Value x = is_batched ? call.input() : unsqueeze(call.input(), 0);
  const bool is_named = call.item("padding").as<std::string>() != nullptr;
  const bool is_transposed = call.flag("transposed") || call.op().starts_with("conv_transpose");
  Sliding sliding{part_of(weight.shape(), 2, weight.rank()), call.integers("stride", spatial),
                  call.integers("dilation", spatial),
                  is_named ? Shape(spatial) : to_shape(call.integers("padding", spatial))};
  sliding.after = sliding.before;
  for (int d = 0; d < spatial; ++d) {
    if (is_named && call.text("padding") == "same") {
      sliding.before[d] = (sliding.span(d) - 1) / 2;
      sliding.after[d] = sliding.span(d) / 2;
    } else if (is_transposed) {
      sliding.after[d] = sliding.after[d] - call.sizes("output_padding", spatial)[d];
    }
  }
  const Value result = convolve(call.graph_state, x, weight, call.optional_tensor("bias"), sliding,
                                call.integer("groups"), is_transposed);
  return is_batched ? result : element_at(result, 0, 0);
}

Window patches_of(Call& call, const Shape& image) {
  Window window{{},
                call.sizes("kernel_size", 2),
                call.integers("stride", 2),
                call.integers("padding", 2),
                call.integers("dilation", 2)};
  for (int d = 0; d < 2; ++d) {
    window.output.push_back(
        (image[d] + 2 * window.padding[d] - (window.kernel[d] - 1) * window.dilation[d] - 1) / window.stride[d] + 1);
  }
  return window;
}

Item image_to_columns(Call& call) {
  const Value x = call.input();
  const int rank = x.rank();
  const Window window = patches_of(call, part_of(x.shape(), rank - 2, rank));
  std::vector<int> order = axis_range(0, rank - 2);
  order.insert(order.end(), {rank, rank + 1, rank - 2, rank - 1});
  const Shape shape = joined(part_of(x.shape(), 0, rank - 3),
                             {x.size(-3) * element_count(window.kernel), element_count(window.output)});
  return reshape(permute(windows(x, window, int64_t{0}), order), shape);
}

Item columns_to_image(Call& call) {
  const Value x = call.input();
  const Shape image = call.sizes("output_size", 2);
  const Window window = patches_of(call, image);
  const Shape leading = joined(part_of(x.shape(), 0, x.rank() - 2), {x.size(-2) / element_count(window.kernel)});
  return add_patches(reshape(x, joined(joined(leading, window.kernel), window.output)), image,
                     {window.kernel, window.stride, window.dilation, to_shape(window.padding)});
}

}  // namespace

Lowerings convolution_lowerings() {
  return {
      {"convolution _convolution _convolution_mode conv1d conv2d conv3d", convolution},
      {"conv_transpose1d conv_transpose2d conv_transpose3d", convolution},
      {"im2col", image_to_columns},
      {"col2im", columns_to_image},
  };
}

}  // namespace pumice::aten

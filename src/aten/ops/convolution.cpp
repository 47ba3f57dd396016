// Convolutions of any dimension, and unfolding into patches and back.
#include <algorithm>

#include "aten/calls/lowering.h"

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
  op::Conv how{call.integers("stride", spatial),
               is_named ? std::vector<int64_t>(spatial) : call.integers("padding", spatial),
               call.integers("dilation", spatial), call.integer("groups"),
               call.flag("transposed") || call.op().starts_with("conv_transpose")};
  Shape output;
  for (int d = 0; d < spatial; ++d) {
    const Expr size = x.size(2 + d);
    const Expr reach = (weight.size(2 + d) - 1) * how.dilation[d];
    if (is_named && call.text("padding") == "same") {
      how.padding[d] = reach.value() / 2;
      output.push_back(size);
    } else if (how.transposed) {
      output.push_back((size - 1) * how.stride[d] - 2 * how.padding[d] + reach +
                       call.sizes("output_padding", spatial)[d] + 1);
    } else {
      output.push_back((size + 2 * how.padding[d] - reach - 1) / how.stride[d] + 1);
    }
    call.graph_state.require(is_less(0, output.back()),
                             "the input of a convolution must be at least as large as its kernel");
  }
  if (x.dtype() != weight.dtype()) refuse("operands of two dtypes");
  const DType dtype = call.has("bias") ? biased_product_dtype(weight) : x.dtype();
  Value result = conv(cast(x, dtype), cast(weight, dtype), how, output);
  if (call.has("bias")) result = cast(result + along(call.operand("bias", dtype), 1, result.rank()), x.dtype());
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

/// Each pixel sums, over the kernel, the one patch (if any) that holds it at that place. No two writes meet.
Item columns_to_image(Call& call) {
  const Value x = call.input();
  const Shape image = call.sizes("output_size", 2);
  const Window window = patches_of(call, image);
  const Shape leading = joined(part_of(x.shape(), 0, x.rank() - 2), {x.size(-2) / element_count(window.kernel)});
  const int first = static_cast<int>(leading.size());
  const Shape shape = joined(joined(leading, image), window.kernel);
  const Index place = axes_of(shape);
  op::View map{joined(part_of(place, 0, first), part_of(place, first + 2, first + 4))};
  for (int d = 0; d < 2; ++d) {
    const Expr origin = place[first + d] + window.padding[d] - place[first + 2 + d] * window.dilation[d];
    const Expr patch = origin / window.stride[d];
    map.index.push_back(patch);
    map.conditions.insert(map.conditions.end(), {patch, window.output[d] - 1 - patch, -(origin % window.stride[d])});
  }
  return sum_over(view(reshape(x, joined(joined(leading, window.kernel), window.output)), shape, map),
                  {first + 2, first + 3});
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

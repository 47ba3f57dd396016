// Batch, instance, layer, group, RMS and weight normalisation.
#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

struct Moments {
  Value mean, variance;  ///< With the reduced dimensions kept; the variance is the biased one.
};

Moments moments_of(const Value& x, const std::vector<int>& axes) {
  const Value mean = mean_over(widen(x), axes, true);
  return {mean, mean_over(power(widen(x) - mean, 2), axes, true)};
}

Value inverse_deviation(const Value& variance, double epsilon) { return 1 / sqrt(variance + epsilon); }

/// Scales and shifts by `weight` and `bias`, which lie along the channels or else along the last dimensions.
Value affine(Call& call, Value x, bool by_channel) {
  const auto parameter = [&](Call::Name name) {
    const Value value = call.operand(name, x.dtype());
    return by_channel ? along(value, 1, x.rank()) : value;
  };
  if (call.has("weight")) x = x * parameter("weight");
  if (call.has("bias")) x = x + parameter("bias");
  return cast(x, call.input().dtype());
}

/// PyTorch keeps statistics in the parameters' dtype where that is wider than the input's.
DType statistics_dtype(Call& call) { return call.promoted({"input", "weight", "bias", "running_mean"}); }

Value with_running_statistics(Call& call) {
  if (element_count(call.input().shape()) == Expr(0)) {
    call.ignore({"weight", "bias", "eps"});
    return call.input();
  }
  const Value x = widen(call.input());
  const auto parameter = [&](Call::Name name) { return call.operand(name, x.dtype()); };
  Value scale = inverse_deviation(parameter("running_var"), call.real("eps"));
  if (call.has("weight")) scale = scale * parameter("weight");
  const Value offset = parameter("running_mean") * scale;
  const Value shift = call.has("bias") ? parameter("bias") - offset : -offset;
  return cast(x * along(scale, 1, x.rank()) + along(shift, 1, x.rank()), call.input().dtype());
}

/// The running mean and variance after a step of training.
Item::List updated_statistics(Call& call, const Moments& moments, const Expr& count) {
  const double momentum = call.real("momentum");
  const Value unbiased = moments.variance * size_like(moments.variance, count) / size_like(moments.variance, count - 1);
  Item::List updated;
  for (const auto& [name, observed] : {std::pair{"running_mean", moments.mean}, std::pair{"running_var", unbiased}}) {
    if (!call.has(name)) continue;
    const Value old = call.tensor(name);
    const Value now = cast(widen(old) * (1 - momentum) + flat(mean_over(observed, {0})) * momentum, old.dtype());
    if (!call.op().ends_with("functional")) call.item(name).handle()->write(now);
    updated.emplace_back(now);
  }
  return updated;
}

Item batch_norm(Call& call) {
  call.ignore({"momentum", "cudnn_enabled"});
  const Value x = call.input();
  const bool gives_one = call.op() == "batch_norm" || call.op() == "instance_norm";
  const formats::Unusable for_training{"a result of batch norm that serves only the backward pass"};
  Item::List results;
  Item::List running;
  if (call.flag("training") || call.flag("use_input_stats")) {
    const std::vector<int> axes = call.op() == "instance_norm" ? axis_range(2, x.rank()) : other_axes({1}, x.rank());
    const Moments moments = moments_of(x, axes);
    const DType dtype = statistics_dtype(call);
    results = {affine(call, norm(widen(x), axes, call.real("eps")), true), cast(flat(moments.mean), dtype),
               cast(flat(inverse_deviation(moments.variance, call.real("eps"))), dtype)};
    running = updated_statistics(call, moments, element_count(pick(x.shape(), axes)));
  } else {
    // The saved statistics are empty on a CPU, but not with CUDA.
    const formats::Declaration* saved = call.declared_result(1);
    const bool is_empty = saved != nullptr && saved->dtype && saved->shape == Shape{0};
    const Item statistic = is_empty ? Item(fill(call.graph, int64_t{0}, narrowed(*saved->dtype), {0})) : for_training;
    results = {with_running_statistics(call), statistic, statistic};
    running = {call.tensor("running_mean"), call.tensor("running_var")};
  }
  if (call.op().starts_with("_batch_norm")) results.emplace_back(for_training);
  if (call.op().ends_with("functional")) results.insert(results.end(), running.begin(), running.end());
  return gives_one ? results[0] : results;
}

std::vector<int> normalized_axes(Call& call) {
  const int rank = call.input().rank();
  return axis_range(rank - static_cast<int>(call.sizes("normalized_shape").size()), rank);
}

Item layer_norm(Call& call) {
  call.ignore({"cudnn_enable"});
  const Value x = widen(call.input());
  const Value result = affine(call, norm(x, normalized_axes(call), call.real("eps")), false);
  if (call.op() == "layer_norm") return result;
  const Moments moments = moments_of(x, normalized_axes(call));
  const DType dtype = statistics_dtype(call);
  return Item::List{result, cast(moments.mean, dtype),
                    cast(inverse_deviation(moments.variance, call.real("eps")), dtype)};
}

Item rms_norm(Call& call) {
  const Value x = widen(call.input());
  const formats::Declaration* declared = call.declared_result();
  const bool is_double = declared != nullptr && declared->dtype == DType::f64;
  const double usual = is_double ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const double epsilon = call.has("eps") ? call.real("eps") : usual;
  const Value result = affine(call, norm(x, normalized_axes(call), epsilon, false), false);
  if (call.op() == "rms_norm") return result;
  return Item::List{result, inverse_deviation(mean_over(x * x, normalized_axes(call), true), epsilon)};
}

Item group_norm(Call& call) {
  call.ignore({"cudnn_enabled", "N", "C", "HxW"});
  const Value x = widen(call.input());
  const Expr groups = call.size(call.takes("group") ? "group" : "num_groups");
  const Value grouped = reshape(x, joined({x.size(0), groups, x.size(1) / groups}, part_of(x.shape(), 2, x.rank())));
  const std::vector<int> axes = axis_range(2, grouped.rank());
  const Value result = affine(call, reshape(norm(grouped, axes, call.real("eps")), x.shape()), true);
  if (call.op() == "group_norm") return result;
  const Moments moments = moments_of(grouped, axes);
  const auto statistic = [&](const Value& value) {
    return cast(reshape(value, {x.size(0), groups}), statistics_dtype(call));
  };
  return Item::List{result, statistic(moments.mean), statistic(inverse_deviation(moments.variance, call.real("eps")))};
}

Item weight_norm(Call& call) {
  const Value direction = widen(call.tensor("v"));
  const bool is_whole = call.integer("dim") == -1;
  const Value length = norm_over(
      direction, 2, is_whole ? all_axes(direction) : other_axes({call.axis("dim", direction.rank())}, direction.rank()),
      true);
  const Value result = cast(direction * (widen(call.tensor("g")) / length), call.input().dtype());
  return call.op() == "_weight_norm" ? Item(result) : Item::List{result, length};
}

}  // namespace

Lowerings normalization_lowerings() {
  return {
      {"batch_norm instance_norm native_batch_norm _batch_norm_no_update", batch_norm},
      {"_native_batch_norm_legit _native_batch_norm_legit_no_training _native_batch_norm_legit_functional", batch_norm},
      {"layer_norm native_layer_norm", layer_norm},
      {"rms_norm _fused_rms_norm", rms_norm},
      {"group_norm native_group_norm", group_norm},
      {"_weight_norm _weight_norm_interface", weight_norm},
  };
}

}  // namespace pumice::aten

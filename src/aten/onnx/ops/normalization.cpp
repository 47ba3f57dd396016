// Normalisation, with the forms that ONNX Runtime fuses into transformers.
#include "aten/formulas/positions.h"
#include "aten/formulas/windows.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

constexpr double usual_epsilon = 1e-5;

Value channel_vector(NodeCall& call, size_t position, const Value& x) {
  return along(with_shape(call, widen(call.tensor(position)), {x.size(1)}), 1, x.rank());
}

Results batch_norm(NodeCall& call) {
  call.ignore({"momentum"});
  if (call.flag("training_mode") || !call.flag("spatial", true)) refuse("training mode, or statistics for each pixel");
  const Value x = call.tensor(0);
  const auto vector = [&](size_t position) { return flat(channel_vector(call, position, x)); };
  return call.aten("aten.batch_norm.default", {x, vector(1), vector(2), vector(3), vector(4), false, 0.0,
                                               call.real("epsilon", usual_epsilon), false});
}

Results group_norm(NodeCall& call) {
  call.ignore({"stash_type"});
  const bool has_channels_last = !call.is_standard() && call.flag("channels_last", true);
  const Value given = call.tensor(0), x = widen(has_channels_last ? move_axis(given, given.rank() - 1, 1) : given);
  const double epsilon = call.real("epsilon", usual_epsilon);
  Value y;
  if (call.op() == "InstanceNormalization") {
    y = norm(x, axis_range(2, x.rank()), epsilon);
  } else {
    const int64_t groups = call.integer(call.is_standard() ? "num_groups" : "groups");
    if (groups < 1) refuse("{} groups", groups);
    const Shape apart = joined({x.size(0), groups, x.size(1) / groups}, part_of(x.shape(), 2, x.rank()));
    y = reshape(norm(reshaped(call, x, apart), axis_range(2, x.rank() + 1), epsilon), x.shape());
  }
  // Opset 18 has a scale for each group.
  const auto vector = [&](size_t position) {
    return along(repeated_to(flat(widen(call.tensor(position))), 0, x.size(1)), 1, x.rank());
  };
  y = y * vector(1) + vector(2);
  if (call.flag("activation")) y = y * unary(Function::sigmoid, y);
  return cast(has_channels_last ? move_axis(y, 1, y.rank() - 1) : y, given.dtype());
}

/// The result, the mean and the reciprocal of the deviation. The scale is the input at `first`, and any shift follows
/// it.
std::vector<Value> layer_norm_of(NodeCall& call, const Value& x, int axis, size_t first, bool is_centered,
                                 double epsilon) {
  const std::vector<int> axes = axis_range(axis, x.rank());
  const auto parameter = [&](size_t position) { return broadcast_to(call, widen(call.tensor(position)), x.shape()); };
  Value y = norm(x, axes, epsilon, is_centered) * parameter(first);
  if (is_centered && call.has(first + 1)) y = y + parameter(first + 1);
  const Value mean = mean_over(x, axes, true), deviation = is_centered ? x - mean : x;
  return {cast(y, call.tensor(first).dtype()), mean, 1 / sqrt(mean_over(deviation * deviation, axes, true) + epsilon)};
}

Results layer_norm(NodeCall& call) {
  call.ignore({"stash_type"});
  const Value x = widen(call.tensor(0));
  const bool is_centered = call.op() == "LayerNormalization";
  std::vector<Value> results =
      layer_norm_of(call, x, call.axis(x.rank(), -1), 1, is_centered, call.real("epsilon", usual_epsilon));
  if (!is_centered) results.erase(results.begin() + 1);
  return results;
}

Results skip_layer_norm(NodeCall& call) {
  const bool is_centered = call.op() == "SkipLayerNormalization";
  const size_t bias = is_centered ? 4 : 3;
  Value x = widen(call.tensor(0));
  if (call.has(bias)) x = x + broadcast_to(call, widen(call.tensor(bias)), x.shape());
  x = x + broadcast_to(call, widen(call.tensor(1)), x.shape());
  std::vector<Value> results = layer_norm_of(call, x, x.rank() - 1, 2, is_centered, call.real("epsilon", 1e-12));
  results.push_back(cast(x, call.tensor(0).dtype()));
  return results;
}

Results embed_layer_norm(NodeCall& call) {
  call.ignore({"mask_index_type"});
  const Value tokens = call.tensor(0);
  const auto embedded = [&](size_t table, const Value& ids) {
    return widen(take(call.tensor(table), 0,
                      checked(call.named, broadcast_to(call, ids, tokens.shape()), call.tensor(table).size(0))));
  };
  Value x =
      embedded(2, tokens) + embedded(3, call.has(8) ? call.tensor(8) : iota(call.graph, tokens.size(1), DType::i32));
  if (call.has(1)) x = x + embedded(4, call.tensor(1));
  const Value lengths = call.has(7) ? sum_over(cast(equal(call.tensor(7), 1), DType::i32), {1})
                                    : fill(call.graph, int64_t{0}, DType::i32, {tokens.size(0)});
  const Value y = layer_norm_of(call, x, 2, 5, true, call.real("epsilon", 1e-12))[0];
  return {y, lengths, cast(x, y.dtype())};
}

Results unit_vectors(NodeCall& call) {
  const Value x = widen(call.tensor(0));
  const Value length = norm_over(x, call.real("p", 2), {call.axis(x.rank(), -1)}, true);
  return cast(replace(x / length, equal(length, 0), 0), call.tensor(0).dtype());
}

Results standardize(NodeCall& call) {
  const Value x = widen(call.tensor(0));
  const std::vector<int> axes = wrapped_axes(call.integers("axes", {0, 2, 3}), x.rank());
  const Value deviation = x - mean_over(x, axes, true);
  return cast(deviation / (sqrt(mean_over(deviation * deviation, axes, true)) + call.real("epsilon", 1e-9)),
              call.tensor(0).dtype());
}

Results local_response(NodeCall& call) {
  const Value x = move_axis(widen(call.tensor(0)), 1, call.tensor(0).rank() - 1);
  const int64_t size = call.integer("size");
  const Value mean =
      average_pool(call.graph_state, x * x, {{valid_size(call, size)}, {1}, {1}, {(size - 1) / 2}, {size / 2}}, true);
  const Value y = x / power(mean * call.real("alpha", 1e-4) + call.real("bias", 1), call.real("beta", 0.75));
  return cast(move_axis(y, y.rank() - 1, 1), call.tensor(0).dtype());
}

}  // namespace

NodeLowerings normalization_nodes() {
  return {
      {"BatchNormalization", batch_norm},
      {"InstanceNormalization GroupNormalization ms.GroupNorm", group_norm},
      {"LayerNormalization RMSNormalization SimplifiedLayerNormalization", layer_norm},
      {"ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", skip_layer_norm},
      {"ms.EmbedLayerNormalization", embed_layer_norm},
      {"LpNormalization", unit_vectors},
      {"MeanVarianceNormalization", standardize},
      {"LRN", local_response},
  };
}

}  // namespace pumice::aten::onnx

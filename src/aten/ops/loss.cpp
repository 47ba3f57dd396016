// Losses, which models that score their input compute at inference too.
#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

enum Reduction : uint8_t { none, mean, sum };

Value reduced(Call& call, const Value& losses) {
  const int64_t reduction = call.integer("reduction");
  if (reduction == none) return losses;
  return reduction == mean ? mean_over(losses, all_axes(losses)) : sum_over(losses, all_axes(losses));
}

template <Value (*Loss)(Call&, const Value& x, const Value& target)>
Item elementwise_loss(Call& call) {
  Value losses = Loss(call, call.operand("self", DType::f32), call.operand("target", DType::f32));
  if (call.has("weight")) losses = losses * call.operand("weight", DType::f32);
  return cast(reduced(call, losses), call.promoted({"self", "target"}));
}

Value absolute(Call& /*call*/, const Value& x, const Value& target) { return abs(x - target); }
Value squared(Call& /*call*/, const Value& x, const Value& target) { return power(x - target, 2); }

Value smooth_absolute(Call& call, const Value& x, const Value& target) {
  const double knee = call.real(call.takes("beta") ? "beta" : "delta");
  const Value error = abs(x - target);
  return select(error < knee, error * error * 0.5 / knee, error - 0.5 * knee) * (call.takes("beta") ? 1 : knee);
}

Value binary_entropy(Call& call, const Value& x, const Value& target) {
  call.graph_state.check((x >= 0) & (x <= 1), "binary_cross_entropy: an input is not between 0 and 1");
  return (target - 1) * at_least(unary(Function::log1p, -x), -100) - target * at_least(log(x), -100);
}

Value binary_entropy_of_logits(Call& call, const Value& x, const Value& target) {
  Value log_sigmoid = at_most(x, 0) - unary(Function::log1p, exp(-abs(x)));
  if (call.has("pos_weight")) log_sigmoid = log_sigmoid * ((call.operand("pos_weight", DType::f32) - 1) * target + 1);
  return (1 - target) * x - log_sigmoid;
}

Value divergence(Call& call, const Value& x, const Value& target) {
  if (call.flag("log_target")) return exp(target) * (target - x);
  return replace(target * log(target), equal(target, 0), 0) - target * x;
}

Item class_loss(Call& call) {
  const int axis = call.input().rank() > 1 ? 1 : 0;
  Value scores = call.operand("self", DType::f32);
  if (call.op() == "cross_entropy_loss") scores = softmax(scores, axis, true);
  const Value classes = size_like(scores, scores.size(axis));
  const Value weights =
      call.has("weight") ? call.operand("weight", DType::f32) : fill(call.graph, 1.0, DType::f32, {scores.size(axis)});
  const Value weighted = -scores * along(weights, axis, scores.rank());
  const double smoothing = call.has("label_smoothing") ? call.real("label_smoothing") : 0;
  if (is_float(call.tensor("target").dtype())) {
    call.ignore({"ignore_index"});
    const Value shares = call.operand("target", DType::f32) * (1 - smoothing) + smoothing / classes;
    return cast(reduced(call, sum_over(weighted * shares, {axis})), call.input().dtype());
  }
  const Shape shape = pick(scores.shape(), other_axes({axis}, scores.rank()));
  const Value given = reshape(call.operand("target", DType::i64), shape);
  const Value is_ignored = equal(given, call.operand("ignore_index", DType::i64));
  const Value target = checked(call, replace(given, is_ignored, 0), scores.size(axis));
  Value losses = reshape(take_along(weighted, axis, unsqueeze(target, axis)), shape);
  if (smoothing != 0) losses = losses * (1 - smoothing) + sum_over(weighted, {axis}) * (smoothing / classes);
  losses = replace(losses, is_ignored, 0);
  const Value total_weight = sum_over(replace(take(weights, 0, target), is_ignored, 0), all_axes(target));
  if (call.integer("reduction") != none) losses = sum_over(losses, all_axes(losses));
  const Value result = cast(call.integer("reduction") == mean ? losses / total_weight : losses, call.input().dtype());
  if (!call.op().ends_with("forward")) return result;
  return Item::List{result, formats::Unusable{"the total weight of nll_loss"}};
}

}  // namespace

Lowerings loss_lowerings() {
  return {
      {"l1_loss", elementwise_loss<absolute>},
      {"mse_loss", elementwise_loss<squared>},
      {"smooth_l1_loss huber_loss", elementwise_loss<smooth_absolute>},
      {"binary_cross_entropy", elementwise_loss<binary_entropy>},
      {"binary_cross_entropy_with_logits", elementwise_loss<binary_entropy_of_logits>},
      {"kl_div", elementwise_loss<divergence>},
      {"cross_entropy_loss nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward", class_loss},
  };
}

}  // namespace pumice::aten

// Models spell norms out, as `x * rsqrt(mean(x * x) + epsilon)` or `(x - mean) / sqrt(variance + epsilon)`. As a
// primitive a norm takes one dispatch at most, and its squares never meet fp16.
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace pumice::passes {
namespace {

/// Follows a statistic of each row of a tensor back towards its reduction.
class Statistic {
 public:
  explicit Statistic(const Value& broadcast) : shape_(broadcast.shape()), index_(axes_of(shape_)) {
    move_to(broadcast);
  }

  /// These step to the operand if the present value is such a function of it.
  bool undo(Function function) {
    if (!value_.node().is(function)) return false;
    move_to(value_.operand(0));
    return true;
  }
  std::optional<double> undo_number(Function function) {
    const bool commutes = function == Function::add || function == Function::mul;
    for (int side = 1; value_.node().is(function) && side >= (commutes ? 0 : 1); --side) {
      const std::optional<double> number = number_in(value_.operand(side));
      if (!number) continue;
      move_to(value_.operand(1 - side));
      return number;
    }
    return std::nullopt;
  }

  /// The power that roots and reciprocals have raised it to.
  double undo_powers() {
    for (double power = 1;;) {
      if (value_.node().is(Function::div) && number_in(value_.operand(0)) == 1.0) {
        move_to(value_.operand(1));
        power = -power;
      } else if (undo(Function::sqrt)) {
        power *= 0.5;
      } else if (undo(Function::rsqrt)) {
        power *= -0.5;
      } else if (const std::optional<double> exponent = undo_number(Function::pow)) {
        power *= *exponent;
      } else {
        return power;
      }
    }
  }

  /// A multiple of the mean of `terms` along `axes`.
  struct Mean {
    Value terms;
    std::vector<int> axes;
    double multiple;
  };
  std::optional<Mean> as_mean() {
    double multiple = 1;
    for (bool found = true; found;) {
      const std::optional<double> divisor = undo_number(Function::div);
      const std::optional<double> factor = undo_number(Function::mul);
      multiple *= factor.value_or(1) / divisor.value_or(1);
      found = divisor || factor;
    }
    const auto* sum = value_.node().as<op::Reduce>();
    if (sum == nullptr || sum->combine != Combine::sum || value_.operand(0).shape() != shape_) return std::nullopt;
    const Expr length = element_count(pick(shape_, sum->axes));
    if (!length.is_constant() ||
        index_ != pick(axes_of(shape_), other_axes(sum->axes, static_cast<int>(shape_.size()))))
      return std::nullopt;
    multiple *= static_cast<double>(length.value());
    // The reciprocal of the length may have been rounded.
    return Mean{value_.operand(0), sum->axes, std::abs(multiple - 1) < 1e-7 ? 1 : multiple};
  }

 private:
  void move_to(const Value& x) {
    value_ = x;
    if (!is_plain_view(x)) return;
    index_ = compose(x.node().as<op::View>()->index, index_);
    value_ = x.operand(0);
  }

  Shape shape_;
  Index index_;  ///< Into the present value, in terms of the tensor's axes.
  Value value_;
};

/// What `x` is the deviation of from its mean along `axes`.
std::optional<Value> uncentered(const Value& x, const std::vector<int>& axes) {
  if (!x.node().is(Function::sub)) return std::nullopt;
  const auto mean = Statistic(x.operand(1)).as_mean();
  const bool is_own = mean && mean->terms.id == x.operand(0).id && mean->axes == axes && mean->multiple == 1;
  return is_own ? std::optional(x.operand(0)) : std::nullopt;
}

/// `x` times `factor` to the power of `sign`, if that is a norm, perhaps with a gain that was applied first.
std::optional<Value> as_norm(const Value& x, const Value& factor, double sign) {
  Statistic statistic(factor);
  if (statistic.undo_powers() * sign != -0.5) return std::nullopt;
  const std::optional<double> epsilon = statistic.undo_number(Function::add);
  const auto mean = epsilon ? statistic.as_mean() : std::nullopt;
  if (!epsilon || !mean || !(mean->multiple > 0) || !std::isfinite(mean->multiple)) return std::nullopt;
  const Node& squares = mean->terms.node();
  if (!squares.is(Function::mul) || squares.inputs[0] != squares.inputs[1]) return std::nullopt;
  const Value deviation = mean->terms.operand(0);
  const std::optional<Value> source = uncentered(deviation, mean->axes);
  const auto is_deviation = [&](const Value& y) {
    const std::optional<Value> theirs = uncentered(y, mean->axes);
    return y.id == deviation.id || (source && theirs && theirs->id == source->id);
  };
  std::optional<Value> gain;
  if (!is_deviation(x)) {
    if (!x.node().is(Function::mul) || (!is_deviation(x.operand(0)) && !is_deviation(x.operand(1))))
      return std::nullopt;
    gain = x.operand(is_deviation(x.operand(0)) ? 1 : 0);
  }
  // An unbiased variance is such a multiple.
  Value result = norm(source.value_or(deviation), mean->axes, *epsilon / mean->multiple, source.has_value());
  if (mean->multiple != 1) result = result * fill_like(result, 1 / std::sqrt(mean->multiple));
  return gain ? result * *gain : result;
}

}  // namespace

Graph recognize_norms(const Graph& graph) {
  return rewrite(graph, [&](Graph& /*result*/, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    if (graph[id].dtype != DType::f32) return std::nullopt;
    if (graph[id].is(Function::div)) return as_norm(operands[0], operands[1], -1);
    if (!graph[id].is(Function::mul)) return std::nullopt;
    const std::optional<Value> found = as_norm(operands[0], operands[1], 1);
    return found ? found : as_norm(operands[1], operands[0], 1);
  });
}

}  // namespace pumice::passes

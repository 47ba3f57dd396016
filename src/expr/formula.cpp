#include "expr/formula.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"

namespace pumice {
namespace {

struct Spelling {
  std::string_view name;
  size_t arity;
};

Spelling spelling_of(FloatOp op) {
  // clang-format off
  switch (op) {
    case FloatOp::constant: case FloatOp::operand: return {"", 0};
    case FloatOp::neg: return {"-", 1};
    case FloatOp::abs: return {"abs", 1};
    case FloatOp::sqrt: return {"sqrt", 1};
    case FloatOp::log2: return {"log2", 1};
    case FloatOp::floor: return {"floor", 1};
    case FloatOp::ceil: return {"ceil", 1};
    case FloatOp::trunc: return {"int", 1};
    case FloatOp::round: return {"round", 1};
    case FloatOp::to_float32_bits: return {"float32_bits", 1};
    case FloatOp::from_float32_bits: return {"float32", 1};
    case FloatOp::add: return {"+", 2};
    case FloatOp::sub: return {"-", 2};
    case FloatOp::mul: return {"*", 2};
    case FloatOp::div: return {"/", 2};
    case FloatOp::floor_div: return {"//", 2};
    case FloatOp::mod: return {"%", 2};
    case FloatOp::pow: return {"**", 2};
    case FloatOp::min: return {"min", 2};
    case FloatOp::max: return {"max", 2};
    case FloatOp::less: return {"<", 2};
    case FloatOp::less_equal: return {"<=", 2};
    case FloatOp::equal: return {"==", 2};
    default: return {"select", 3};
  }
  // clang-format on
}

/// Runs the steps on a stack of `T`. `leaf` gets a step without arguments, and the position of the next operand.
template <class T, class Leaf, class Apply>
T fold(const Formula& formula, const Leaf& leaf, const Apply& apply) {
  std::vector<T> stack;
  size_t next = 0;
  for (const Formula::Step& step : formula.steps) {
    const size_t arity = spelling_of(step.op).arity;
    T result = arity == 0 ? leaf(step, next) : apply(step.op, std::span<const T>(stack).last(arity));
    if (step.op == FloatOp::operand) ++next;
    stack.resize(stack.size() - arity);
    stack.push_back(std::move(result));
  }
  return stack.at(0);
}

/// The remainder has the divisor's sign.
double python_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double compute(FloatOp op, std::span<const double> x) {
  // clang-format off
  switch (op) {
    case FloatOp::neg: return -x[0];
    case FloatOp::abs: return std::abs(x[0]);
    case FloatOp::sqrt: return std::sqrt(x[0]);
    case FloatOp::log2: return std::log2(x[0]);
    case FloatOp::floor: return std::floor(x[0]);
    case FloatOp::ceil: return std::ceil(x[0]);
    case FloatOp::trunc: return std::trunc(x[0]);
    case FloatOp::round: return std::nearbyint(x[0]);
    case FloatOp::to_float32_bits: return std::bit_cast<int32_t>(static_cast<float>(x[0]));
    case FloatOp::from_float32_bits: return std::bit_cast<float>(static_cast<int32_t>(x[0]));
    case FloatOp::add: return x[0] + x[1];
    case FloatOp::sub: return x[0] - x[1];
    case FloatOp::mul: return x[0] * x[1];
    case FloatOp::div: return x[0] / x[1];
    case FloatOp::floor_div: return std::round((x[0] - python_mod(x[0], x[1])) / x[1]);
    case FloatOp::mod: return python_mod(x[0], x[1]);
    case FloatOp::pow: return std::pow(x[0], x[1]);
    case FloatOp::min: return std::min(x[0], x[1]);
    case FloatOp::max: return std::max(x[0], x[1]);
    case FloatOp::less: return x[0] < x[1] ? 1 : 0;
    case FloatOp::less_equal: return x[0] <= x[1] ? 1 : 0;
    case FloatOp::equal: return x[0] == x[1] ? 1 : 0;
    default: return x[0] != 0 ? x[1] : x[2];
  }
  // clang-format on
}

struct Interval {
  double low = -HUGE_VAL, high = HUGE_VAL;
};

/// For a function that is monotonic in each argument. Rounding keeps order, so the corners bound it exactly.
Interval over_corners(FloatOp op, std::span<const Interval> x) {
  Interval result{HUGE_VAL, -HUGE_VAL};
  for (const double a : {x.front().low, x.front().high}) {
    for (const double b : {x.back().low, x.back().high}) {
      const double corner = compute(op, std::vector{a, b});
      // 0 * inf and inf / inf lie between the other corners.
      if (std::isnan(corner) && (op == FloatOp::mul || op == FloatOp::div)) continue;
      if (std::isnan(corner)) return {};
      result = {std::min(result.low, corner), std::max(result.high, corner)};
    }
  }
  return result.low <= result.high ? result : Interval{};
}

Interval bound(FloatOp op, std::span<const Interval> x) {
  switch (op) {
    case FloatOp::abs:
      return {0, std::max(-x[0].low, x[0].high)};
    case FloatOp::to_float32_bits:
      return {INT32_MIN, INT32_MAX};
    case FloatOp::from_float32_bits:
      return {};
    case FloatOp::div:
      return x[1].low > 0 || x[1].high < 0 ? over_corners(op, x) : Interval{};
    case FloatOp::floor_div:
    case FloatOp::mod:
      return x[0].low >= 0 && x[1].low >= 0 ? Interval{.low = 0} : Interval{};
    case FloatOp::pow:
      return x[0].low >= 0 ? Interval{.low = 0} : Interval{};
    case FloatOp::less:
    case FloatOp::less_equal:
    case FloatOp::equal:
      return {0, 1};
    case FloatOp::select:
      return {std::min(x[1].low, x[2].low), std::max(x[1].high, x[2].high)};
    default:
      return over_corners(op, x);
  }
}

int64_t to_integer(double value) {
  constexpr auto most = static_cast<double>(Range::unbounded);
  return std::isnan(value) ? 0 : static_cast<int64_t>(std::clamp(value, -most, most));
}

}  // namespace

bool operator==(const Formula::Step& a, const Formula::Step& b) {
  return a.op == b.op && std::bit_cast<uint64_t>(a.constant) == std::bit_cast<uint64_t>(b.constant);
}

bool Formula::takes(size_t operands) const {
  size_t depth = 0;
  for (const Step& step : steps) {
    if (depth < spelling_of(step.op).arity) return false;
    depth = depth + 1 - spelling_of(step.op).arity;
  }
  return depth == 1 && static_cast<size_t>(std::ranges::count(steps, FloatOp::operand, &Step::op)) == operands;
}

double Formula::evaluate(std::span<const int64_t> operands) const {
  const auto leaf = [&](const Step& step, size_t next) {
    return step.op == FloatOp::constant ? step.constant : static_cast<double>(operands[next]);
  };
  return fold<double>(*this, leaf, compute);
}

int64_t Formula::evaluate_integer(std::span<const int64_t> operands) const { return to_integer(evaluate(operands)); }

Range Formula::range(std::span<const Expr> operands) const {
  const auto leaf = [&](const Step& step, size_t next) -> Interval {
    if (step.op == FloatOp::constant) return {step.constant, step.constant};
    const auto [low, high] = operands[next].range();
    return {low <= -Range::unbounded ? -HUGE_VAL : static_cast<double>(low),
            high >= Range::unbounded ? HUGE_VAL : static_cast<double>(high)};
  };
  const auto [low, high] = fold<Interval>(*this, leaf, bound);
  return {to_integer(low), to_integer(high)};
}

uint64_t Formula::hash() const {
  uint64_t hash = 0;
  for (const Step& step : steps)
    hash = hash_mix(hash_mix(hash, static_cast<uint64_t>(step.op)), std::bit_cast<uint64_t>(step.constant));
  return hash;
}

std::string Formula::str(std::span<const Expr> operands) const {
  const auto leaf = [&](const Step& step, size_t next) {
    if (step.op == FloatOp::constant) return fmt::format("{}", step.constant);
    const std::string text = operands[next].str();
    return text.find(' ') == std::string::npos ? text : "(" + text + ")";
  };
  return fold<std::string>(*this, leaf, [](FloatOp op, std::span<const std::string> x) {
    const std::string_view name = spelling_of(op).name;
    if (x.size() == 2 && op != FloatOp::min && op != FloatOp::max) return fmt::format("({} {} {})", x[0], name, x[1]);
    std::string text = fmt::format("{}({}", name, x[0]);
    for (const std::string& argument : x.subspan(1)) text += ", " + argument;
    return text + ")";
  });
}

}  // namespace pumice

#include "formats/python_number.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace pumice::formats {
namespace {

/// Bounds on what is multiplied out, so that no file can overflow a coefficient or blow up an expression.
constexpr double largest_product = 0x1p62;
constexpr size_t most_terms = 256;
constexpr size_t most_steps = 512;
constexpr int64_t largest_exponent = 62;

double magnitude(const Expr& e) {
  double largest = std::abs(static_cast<double>(e.offset()));
  for (const Term& term : e.terms()) largest = std::max(largest, std::abs(static_cast<double>(term.coefficient)));
  return largest;
}

std::optional<Expr> product(const Expr& a, const Expr& b) {
  const bool is_small =
      magnitude(a) * magnitude(b) < largest_product && (a.terms().size() + 1) * (b.terms().size() + 1) <= most_terms;
  return is_small ? std::optional(a * b) : std::nullopt;
}

Expr is_true(const Expr& x) { return x.range().low >= 0 && x.range().high <= 1 ? x : 1 - is_equal(x, 0); }

bool is_power_of_two(const Expr& e) {
  return e.is_constant() && e.value() > 0 && std::has_single_bit(static_cast<uint64_t>(e.value()));
}

std::optional<Expr> power(const Expr& base, const Expr& exponent) {
  if (!exponent.is_constant() && is_power_of_two(base)) {
    // Doubles hold powers of two exactly.
    const Formula formula{{{FloatOp::operand}, {FloatOp::operand}, {FloatOp::pow}}};
    return Expr::formula(std::make_shared<Formula>(formula), {base, exponent});
  }
  if (!exponent.is_constant() || exponent.value() < 0 || exponent.value() > largest_exponent) return std::nullopt;
  std::optional<Expr> result = 1;
  for (int64_t i = 0; i < exponent.value() && result; ++i) result = product(*result, base);
  return result;
}

std::optional<Expr> of_integer(std::string_view function, const Expr& x) {
  if (function == "neg") return -x;
  if (function == "abs") return max(x, -x);
  for (const char* same : {"floor", "ceil", "trunc", "round"}) {
    if (function == same) return x;
  }
  return std::nullopt;
}

std::optional<Expr> of_integers(std::string_view function, const Expr& a, const Expr& b) {
  if (function == "add") return a + b;
  if (function == "sub") return a - b;
  if (function == "mul") return product(a, b);
  if (function == "pow") return power(a, b);
  if (function == "min") return min(a, b);
  if (function == "max") return max(a, b);
  if (function == "eq") return is_equal(a, b);
  if (function == "lt") return is_less(a, b);
  if (function == "le") return 1 - is_less(b, a);
  if (function == "floordiv") return a / b;
  if (function == "mod") return a % b;
  if (function != "lshift" && function != "rshift") return std::nullopt;
  const std::optional<Expr> factor = power(2, b);
  return factor ? of_integers(function == "lshift" ? "mul" : "floordiv", a, *factor) : std::nullopt;
}

std::optional<Expr> integer_result(std::string_view function, std::span<const Number> x) {
  if (x.size() == 1) return of_integer(function, x[0].integer());
  if (x.size() == 2) return of_integers(function, x[0].integer(), x[1].integer());
  const std::optional<Expr> step = product(x[0].truth(), x[1].integer() - x[2].integer());
  return step ? std::optional(x[2].integer() + *step) : std::nullopt;
}

struct FloatFunction {
  std::string_view name;
  FloatOp op;
  size_t arity;
  bool gives_integer = false;
};

// clang-format off
constexpr auto float_functions = std::to_array<FloatFunction>({
    {"neg", FloatOp::neg, 1}, {"abs", FloatOp::abs, 1}, {"sqrt", FloatOp::sqrt, 1}, {"log2", FloatOp::log2, 1},
    {"floor", FloatOp::floor, 1, true}, {"ceil", FloatOp::ceil, 1, true}, {"trunc", FloatOp::trunc, 1, true},
    {"round", FloatOp::round, 1, true}, {"add", FloatOp::add, 2}, {"sub", FloatOp::sub, 2}, {"mul", FloatOp::mul, 2},
    {"truediv", FloatOp::div, 2}, {"floordiv", FloatOp::floor_div, 2}, {"mod", FloatOp::mod, 2},
    {"pow", FloatOp::pow, 2}, {"min", FloatOp::min, 2}, {"max", FloatOp::max, 2}, {"lt", FloatOp::less, 2, true},
    {"le", FloatOp::less_equal, 2, true}, {"eq", FloatOp::equal, 2, true}, {"where", FloatOp::select, 3}});
// clang-format on

}  // namespace

/// Builds formulas. Beside them it keeps exact fractions for as long as doubles cannot round: sums and products of
/// sizes and short binary fractions are exact, and one quotient of those lies between the same integers as on paper.
class FloatArithmetic {
 public:
  static Number to_float(Number x) {
    if (!x.is_integer()) return x;
    if (const std::optional<double> value = x.constant()) return Number::of_float(*value);
    x.formula_.steps = {{FloatOp::operand}};
    x.fraction_ = {x.operands_[0]};
    return x;
  }

  static Expr to_integer(FloatOp op, Number x) {
    x.formula_.steps.push_back({op});
    return Expr::formula(std::make_shared<Formula>(std::move(x.formula_)), std::move(x.operands_));
  }

  static std::optional<Number> apply(const FloatFunction& function, std::span<const Number> given) {
    std::vector<Number> operands;
    for (const Number& operand : given) operands.push_back(to_float(operand));
    // One spelling for `0.3 * n` and `n * 0.3`.
    if ((function.op == FloatOp::add || function.op == FloatOp::mul) && operands[0].constant())
      std::swap(operands[0], operands[1]);
    Number result;
    for (const Number& operand : operands) {
      result.formula_.steps.insert(result.formula_.steps.end(), operand.formula_.steps.begin(),
                                   operand.formula_.steps.end());
      result.operands_.insert(result.operands_.end(), operand.operands_.begin(), operand.operands_.end());
    }
    if (result.formula_.steps.size() > most_steps) return std::nullopt;
    if (function.gives_integer) {
      const std::optional<Fraction> exact = operands.size() == 1 ? operands[0].fraction_ : std::nullopt;
      return Number::of_integer(exact ? rounded(function.op, *exact) : to_integer(function.op, std::move(result)));
    }
    result.formula_.steps.push_back({function.op});
    if (result.operands_.empty()) return Number::of_float(result.formula_.evaluate({}));
    if (operands.size() == 2 && is_exact(operands[0]) && is_exact(operands[1]))
      result.fraction_ = on_fractions(function.op, operands[0].fraction_.value(), operands[1].fraction_.value());
    return result;
  }

  using Fraction = Number::Fraction;
  /// With coefficients up to this, a size of 2^31 stays well within the 53 bits of a double.
  static constexpr double largest_exact = 1 << 20;

  static Fraction reduced(const Expr& numerator, const Expr& denominator) {
    const Expr common = std::max<int64_t>(std::gcd(numerator.divisor(), denominator.divisor()), 1);
    return {numerator / common, denominator / common};
  }

 private:
  static bool is_exact(const Number& x) {
    return x.fraction_ && is_power_of_two(x.fraction_->denominator) && x.fraction_->numerator.terms().size() < 8 &&
           std::max(magnitude(x.fraction_->numerator), magnitude(x.fraction_->denominator)) <= largest_exact;
  }

  static std::optional<Fraction> on_fractions(FloatOp op, const Fraction& a, const Fraction& b) {
    const Expr left = a.numerator * b.denominator;
    const Expr right = b.numerator * a.denominator;
    const Expr common = a.denominator * b.denominator;
    if (op == FloatOp::div) return right.range().low > 0 ? std::optional(reduced(left, right)) : std::nullopt;
    if (op == FloatOp::add) return reduced(left + right, common);
    if (op == FloatOp::sub) return reduced(left - right, common);
    const bool scales = op == FloatOp::mul && b.numerator.is_constant();
    return scales ? std::optional(reduced(a.numerator * b.numerator, common)) : std::nullopt;
  }

  static Expr rounded(FloatOp op, const Fraction& x) {
    const auto& [n, d] = x;
    if (d == 1) return n;
    if (op == FloatOp::floor) return n / d;
    if (op == FloatOp::ceil) return ceil_div(n, d);
    if (op == FloatOp::trunc) return max(n, 0) / d - max(-n, 0) / d;
    const Expr half_up = (2 * n + d) / (2 * d);
    return half_up - is_equal((2 * n + d) % (2 * d), 0) * (half_up % 2);
  }
};

Number Number::of_integer(Expr value) {
  Number number;
  number.operands_ = {std::move(value)};
  return number;
}

Number Number::of_float(double value) {
  constexpr int64_t unit = 1 << 10;
  Number number;
  number.formula_.steps = {{FloatOp::constant, value}};
  if (const double units = value * unit;
      std::abs(value) <= FloatArithmetic::largest_exact && units == std::trunc(units))
    number.fraction_ = FloatArithmetic::reduced(static_cast<int64_t>(units), unit);
  return number;
}

Number Number::of_float32_bits(const Expr& bits) {
  Number number = of_integer(bits);
  number.formula_.steps = {{FloatOp::operand}, {FloatOp::from_float32_bits}};
  return number;
}

const Expr& Number::integer() const {
  ensure(is_integer(), "a float is rounded before it serves as an integer");
  return operands_[0];
}

std::optional<double> Number::constant() const {
  if (!is_integer()) return operands_.empty() ? std::optional(formula_.evaluate({})) : std::nullopt;
  return integer().is_constant() ? std::optional(static_cast<double>(integer().value())) : std::nullopt;
}

Expr Number::float32_bits() const {
  return FloatArithmetic::to_integer(FloatOp::to_float32_bits, FloatArithmetic::to_float(*this));
}

Expr Number::truth() const {
  if (is_integer()) return is_true(integer());
  Number compared = *this;
  compared.formula_.steps.push_back({FloatOp::constant, 0});
  return 1 - FloatArithmetic::to_integer(FloatOp::equal, std::move(compared));
}

std::optional<Number> calculate(std::string_view function, std::span<const Number> operands) {
  const size_t count = operands.size();
  if (count > 2 && function != "where") {
    std::optional<Number> result = operands[0];
    for (size_t i = 1; i < count && result; ++i) result = calculate(function, {*result, operands[i]});
    return result;
  }
  if (count == 1) {
    if (function == "pos") return operands[0];
    if (function == "float") return FloatArithmetic::to_float(operands[0]);
    if (function == "not_") return Number::of_integer(1 - operands[0].truth());
  } else if (count == 2) {
    const Number& a = operands[0];
    const Number& b = operands[1];
    if (function == "gt" || function == "ge") return calculate(function == "gt" ? "lt" : "le", {b, a});
    if (function == "and_") return Number::of_integer(min(a.truth(), b.truth()));
    if (function == "or_") return Number::of_integer(max(a.truth(), b.truth()));
    if (function == "ne") {
      const std::optional<Number> same = calculate("eq", operands);
      return same ? calculate("not_", {*same}) : std::nullopt;
    }
    if ((function == "truediv" || function == "floordiv" || function == "mod") && b.constant() == 0.0)
      return std::nullopt;
  } else if (count != 3) {
    return std::nullopt;
  }
  const bool gives_float = function == "truediv" || function == "sqrt" || function == "log2" ||
                           (function == "pow" && operands.back().constant().value_or(0) < 0);
  if (!gives_float && std::ranges::all_of(operands, &Number::is_integer)) {
    const std::optional<Expr> result = integer_result(function, operands);
    return result ? std::optional(Number::of_integer(*result)) : std::nullopt;
  }
  const auto known = std::ranges::find(float_functions, function, &FloatFunction::name);
  if (known == float_functions.end() || known->arity != count) return std::nullopt;
  return FloatArithmetic::apply(*known, operands);
}

}  // namespace pumice::formats

#include "graph/primitives.h"

#include <array>
#include <bit>
#include <limits>
#include <map>

namespace pumice {
namespace {

/// Tells 0.0 from -0.0, and finds NaN equal to itself.
bool same_bits(const Literal& a, const Literal& b) {
  const auto bits = [](auto value) { return std::bit_cast<uint64_t>(value); };
  return a.index() == b.index() && std::visit(bits, a) == std::visit(bits, b);
}

}  // namespace

double to_double(const Literal& literal) {
  return std::visit([](auto value) { return static_cast<double>(value); }, literal);
}

Literal identity_of(Combine combine, DType dtype) {
  if (combine == Combine::sum || combine == Combine::product) return int64_t{combine == Combine::product ? 1 : 0};
  const bool is_greatest = combine == Combine::min;
  if (is_float(dtype)) return (is_greatest ? 1 : -1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::boolean) return int64_t{is_greatest ? 1 : 0};
  const int64_t most = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype));
  if (is_unsigned(dtype)) return is_greatest ? 2 * most + 1 : 0;
  return is_greatest ? most : -most - 1;
}

bool op::Fill::operator==(const Fill& other) const { return same_bits(value, other.value); }

bool op::View::operator==(const View& other) const {
  return index == other.index && conditions == other.conditions && (conditions.empty() || same_bits(fill, other.fill));
}

const FunctionTraits& traits_of(Function function) {
  static const auto table = [] {
    using enum Function;
    constexpr auto any = FunctionTraits::Domain::any, floats = FunctionTraits::Domain::floats,
                   integers = FunctionTraits::Domain::integers;
    std::map<Function, FunctionTraits> traits;
    const auto rows = [&](FunctionTraits shared, std::initializer_list<std::pair<Function, std::string_view>> named) {
      for (const auto& [member, name] : named) {
        shared.name = name;
        traits[member] = shared;
      }
    };
    // clang-format off
    rows({.operands = 1, .domain = any}, {{cast, "cast"}, {bitcast, "bitcast"}, {neg, "neg"}, {abs, "abs"}});
    rows({.operands = 1, .domain = integers}, {{bit_not, "bit_not"}});
    rows({.operands = 1, .domain = floats, .rounds = true},
         {{floor, "floor"}, {ceil, "ceil"}, {trunc, "trunc"}, {round, "round"}});
    rows({.operands = 1, .domain = floats, .is_slow = true},
         {{sqrt, "sqrt"}, {rsqrt, "rsqrt"}, {exp, "exp"}, {expm1, "expm1"}, {log, "log"}, {log1p, "log1p"},
          {sin, "sin"}, {cos, "cos"}, {tan, "tan"}, {asin, "asin"}, {acos, "acos"}, {atan, "atan"}, {sinh, "sinh"},
          {cosh, "cosh"}, {tanh, "tanh"}, {asinh, "asinh"}, {acosh, "acosh"}, {atanh, "atanh"}, {erf, "erf"},
          {erfc, "erfc"}, {sigmoid, "sigmoid"}});
    rows({.operands = 2, .domain = any}, {{add, "add"}, {sub, "sub"}, {mul, "mul"}, {min, "min"}, {max, "max"}});
    rows({.operands = 2, .domain = any, .is_slow = true},
         {{div, "div"}, {fmod, "fmod"}, {floor_div, "floor_div"}, {remainder, "remainder"}, {pow, "pow"}});
    rows({.operands = 2, .domain = floats, .is_slow = true}, {{atan2, "atan2"}});
    rows({.operands = 2, .domain = floats}, {{copysign, "copysign"}});
    rows({.operands = 2, .domain = integers},
         {{bit_and, "bit_and"}, {bit_or, "bit_or"}, {bit_xor, "bit_xor"}, {shift_left, "shift_left"},
          {shift_right, "shift_right"}});
    rows({.operands = 2, .domain = any, .compares = true},
         {{equal, "equal"}, {not_equal, "not_equal"}, {less, "less"}, {less_equal, "less_equal"}});
    rows({.operands = 3, .domain = any}, {{select, "select"}});
    rows({.operands = 1, .domain = any}, {{real, "real"}, {imag, "imag"}});
    rows({.operands = 2, .domain = floats}, {{complex, "complex"}});
    rows({.operands = 2, .domain = integers, .is_slow = true}, {{threefry, "threefry"}});
    // clang-format on
    return traits;
  }();
  return table.at(function);
}

std::string_view name_of(const Op& op) {
  constexpr auto names = std::to_array<std::string_view>(
      {"input",       "state",  "constant",   "fill",    "index_value", "elementwise", "view",
       "materialize", "concat", "gather",     "scatter", "reduce",      "arg_reduce",  "scan",
       "arg_sort",    "matmul", "conv",       "softmax", "norm",        "attention",   "suppress",
       "packed",      "fft",    "recurrence", "carried", "loop",        "final"});
  static_assert(names.size() == std::variant_size_v<Op>);
  if (const auto* elementwise = std::get_if<op::Elementwise>(&op)) return name_of(elementwise->function);
  return names.at(op.index());
}

std::vector<Expr> expressions_of(const Op& op) {
  std::vector<Expr> expressions;
  if (const auto* value = std::get_if<op::IndexValue>(&op)) {
    expressions.push_back(value->expression);
  } else if (const auto* view = std::get_if<op::View>(&op)) {
    expressions = view->index;
    expressions.insert(expressions.end(), view->conditions.begin(), view->conditions.end());
  } else if (const auto* gather = std::get_if<op::Gather>(&op)) {
    for (const std::optional<Expr>& position : gather->index) {
      if (position) expressions.push_back(*position);
    }
  } else if (const auto* loop = std::get_if<op::Loop>(&op); loop != nullptr && loop->most_rounds) {
    expressions.push_back(*loop->most_rounds);
  }
  return expressions;
}

}  // namespace pumice

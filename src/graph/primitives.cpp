#include "graph/primitives.h"

#include <array>
#include <bit>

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

bool op::Fill::operator==(const Fill& other) const { return same_bits(value, other.value); }

bool op::View::operator==(const View& other) const {
  return index == other.index && conditions == other.conditions && (conditions.empty() || same_bits(fill, other.fill));
}

std::string_view name_of(Function function) {
  // clang-format off
  constexpr auto names = std::to_array<std::string_view>({
      "cast", "bitcast", "neg", "abs", "bit_not",
      "floor", "ceil", "trunc", "round", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin",
      "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "sigmoid",
      "add", "sub", "mul", "div", "fmod", "floor_div", "remainder", "pow", "min", "max", "atan2", "copysign",
      "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right", "equal", "not_equal", "less", "less_equal",
      "select"});
  // clang-format on
  static_assert(names.size() == static_cast<size_t>(Function::select) + 1);
  return names.at(static_cast<size_t>(function));
}

int operand_count(Function function) {
  if (function == Function::select) return 3;
  return function < Function::add ? 1 : 2;
}

std::string_view name_of(const Op& op) {
  constexpr auto names = std::to_array<std::string_view>(
      {"input",  "state",   "constant", "fill",      "index_value", "elementwise", "view",     "materialize",
       "concat", "gather",  "scatter",  "reduce",    "arg_reduce",  "scan",        "arg_sort", "matmul",
       "conv",   "softmax", "norm",     "attention", "suppress",    "packed"});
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
  }
  return expressions;
}

}  // namespace pumice

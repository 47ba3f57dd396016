#include "aten/calls/graph_state.h"

#include <algorithm>

#include "aten/calls/loop_builder.h"
#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

/// The names under which `formats::calculate` knows the integer functions that it has.
std::string_view python_name(Function function) {
  switch (function) {
    case Function::add:
      return "add";
    case Function::sub:
      return "sub";
    case Function::mul:
      return "mul";
    case Function::neg:
      return "neg";
    case Function::min:
      return "min";
    case Function::max:
      return "max";
    default:
      return "";
  }
}

}  // namespace

void GraphState::check(const Value& holds, const std::string& message) {
  if (element_count(holds.shape()) == Expr(0)) return;
  Value all = reduce_over(holds, Combine::min, all_axes(holds));
  if (is_taken) all = all | ~*is_taken;
  std::vector<Check>& checks = loop != nullptr ? loop->checks : graph.checks;
  if (std::ranges::find(checks, all.id, &Check::holds) == checks.end()) checks.push_back({all.id, message});
}

void GraphState::require(const Expr& holds, const std::string& message) {
  if (holds.range().low > 0) return;
  if (is_conditional() || depends_on_data(holds)) return check(index_value(graph, holds, DType::boolean), message);
  if (holds.is_constant()) refuse("{}", message);
  if (std::ranges::find(graph.guards, holds, &Guard::holds) == graph.guards.end())
    graph.guards.push_back({holds, message});
}

bool GraphState::depends_on_data(const Expr& size) const {
  for (int id = 0; id < static_cast<int>(graph.symbols.size()); ++id) {
    if (graph.symbols[id].source && size.has(AtomKind::symbol, id)) return true;
  }
  return false;
}

Expr GraphState::size_of(const Scalar& number) {
  if (is_inexact(number.dtype)) refuse("a float where an integer is needed");
  return number_of(number).integer();
}

formats::Number GraphState::number_of(const Scalar& number) {
  using formats::Number;
  if (number.exact) return *number.exact;
  const Value node = number.node.value();
  if (number.derivation) {
    std::vector<Number> operands;
    for (const Scalar& operand : number.derivation->operands) operands.push_back(number_of(operand));
    const std::optional<Number> result = formats::calculate(number.derivation->function, operands);
    if (!result) refuse("a size that takes '{}' of a float, or too much float arithmetic", number.derivation->function);
    const auto known = known_ranges.find(node.id);
    if (known == known_ranges.end() || !result->is_integer() || known->second.low < 0) return *result;
    const Expr least = known->second.low;
    require(1 - is_less(result->integer(), least),
            fmt::format("a size computed from data must be at least {}", least.value()));
    return Number::of_integer(max(result->integer(), least));
  }
  if (is_float(number.dtype)) {
    return Number::of_float32_bits(
        symbol_for(cast(bitcast(node, DType::i32), DType::i64), {INT32_MIN, INT32_MAX}, "float"));
  }
  return Number::of_integer(number.dtype == DType::boolean ? symbol_for(cast(node, DType::i64), {0, 1}, "flag")
                                                           : expression_of(node, 0));
}

/// Sees through arithmetic, so that `n` and `n + 1` share a symbol.
Expr GraphState::expression_of(const Value& integer, int depth) {
  constexpr int deepest = 6;
  const Node& node = integer.node();
  if (const auto* index = node.as<op::IndexValue>()) return index->expression;
  if (const auto* filled = node.as<op::Fill>(); filled != nullptr && std::holds_alternative<int64_t>(filled->value)) {
    return std::get<int64_t>(filled->value);
  }
  if (const auto known = known_ranges.find(integer.id); known != known_ranges.end()) {
    const Range range = known->second;
    check((size_like(integer, range.low) <= integer) & (integer <= size_like(integer, range.high)),
          "a number from a tensor is outside the range that the model declares for it");
    return symbol_for(integer, range, "item");
  }
  const std::string_view function = node.is<op::Elementwise>() ? python_name(node.as<op::Elementwise>()->function) : "";
  if (!function.empty() && depth < deepest) {
    std::vector<formats::Number> operands;
    for (const NodeId input : node.inputs)
      operands.push_back(formats::Number::of_integer(expression_of({&graph, input}, depth + 1)));
    if (const auto result = formats::calculate(function, operands)) return result->integer();
  }
  return symbol_for(integer, {}, "item");
}

Expr GraphState::count_of(const Value& count, const std::optional<Expr>& most, const std::string& name) {
  if (most == Expr(0)) return 0;
  return symbol_for(cast(count, DType::i64), {0, most ? most->range().high : Range::unbounded}, name, most);
}

Value GraphState::random_key() {
  // Any odd step meets every key once.
  constexpr int64_t step = 0x1e3779b97f4a7c15;
  if (!may_draw) refuse("a random op");
  if (loop != nullptr) return loop->random_key();
  if (graph.states.empty() || !graph.states.back().is_random_key) {
    const Value key = add_node(graph, op::State{static_cast<int>(graph.states.size())}, {}, DType::i64, {});
    graph.states.push_back({"random key", key.id, (key + fill_like(key, step)).id, Tensor(DType::i64, {}), true});
  }
  return {&graph, graph.states.back().node};
}

Expr GraphState::symbol_for(const Value& integer, Range range, const std::string& name,
                            const std::optional<Expr>& bound) {
  Value source = integer;
  // A branch that is not taken may compute any number, which must not fail the run.
  if (is_taken) source = select(*is_taken, integer, fill_like(integer, std::clamp<int64_t>(0, range.low, range.high)));
  const auto found = std::ranges::find(graph.symbols, std::optional(source.id), &Symbol::source);
  if (found != graph.symbols.end()) return Expr::symbol(static_cast<int>(found - graph.symbols.begin()), found->range);
  constexpr int64_t typical = 64;
  return graph.add_symbol({name + std::to_string(graph.symbols.size()), range,
                           std::clamp(typical, range.low, range.high), source.id, bound});
}

}  // namespace pumice::aten

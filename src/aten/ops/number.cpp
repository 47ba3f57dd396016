// Python's arithmetic on numbers. Sizes stay exact expressions; anything else is computed as a 0-d tensor.
#include <algorithm>
#include <array>
#include <numbers>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

struct Operator {
  std::string_view name;
  Function function;
};

// clang-format off
constexpr auto operators = std::to_array<Operator>({
    {"add", Function::add}, {"sub", Function::sub}, {"mul", Function::mul}, {"truediv", Function::div},
    {"floordiv", Function::floor_div}, {"mod", Function::remainder}, {"pow", Function::pow}, {"neg", Function::neg},
    {"abs", Function::abs}, {"min", Function::min}, {"max", Function::max}, {"eq", Function::equal},
    {"ne", Function::not_equal}, {"lt", Function::less}, {"le", Function::less_equal}, {"gt", Function::less},
    {"ge", Function::less_equal}, {"and_", Function::bit_and}, {"or_", Function::bit_or}, {"xor", Function::bit_xor},
    {"not_", Function::bit_not}, {"lshift", Function::shift_left}, {"rshift", Function::shift_right},
    {"floor", Function::floor}, {"ceil", Function::ceil}, {"trunc", Function::trunc}, {"round", Function::round},
    {"sqrt", Function::sqrt}, {"log2", Function::log}, {"where", Function::select}, {"float", Function::cast},
    {"pos", Function::cast}});
// clang-format on

/// "operator.add" as "add", and "torch.sym_max" as "max".
std::string function_name(const std::string& op) {
  std::string name = op.substr(op.find('.') + 1);
  if (const size_t mark = name.find("sym_"); mark != std::string::npos) name = name.substr(mark + 4);
  if (name == "int") return "trunc";
  if (name == "not") return "not_";
  return name == "ite" ? "where" : name;
}

/// The dtype in which the operands meet.
DType working_dtype(const Operator& op, const std::vector<Scalar>& operands) {
  if (op.name == "truediv" || op.name == "float" || op.name == "sqrt" || op.name == "log2") return DType::f32;
  if (op.name == "not_") return DType::boolean;
  DType dtype = DType::boolean;
  for (const Scalar& operand : operands) dtype = promote(dtype, operand.dtype);
  const bool is_logical = op.name == "and_" || op.name == "or_" || op.name == "xor" || op.name == "where";
  return summed(dtype, is_logical);
}

Value computed(Graph& graph, const Operator& op, const std::vector<Scalar>& operands, DType dtype) {
  std::vector<Value> values;
  for (const Scalar& operand : operands)
    values.push_back(operand.to_value(graph, op.name == "where" && values.empty() ? DType::boolean : dtype));
  if (op.function == Function::cast || (traits_of(op.function).rounds && !is_float(dtype))) return values.at(0);
  if (op.name == "gt" || op.name == "ge") std::ranges::reverse(values);
  const Value result = pumice::apply(op.function, values);
  return op.name == "log2" ? result * std::numbers::log2e : result;
}

std::optional<formats::Number> exact_result(Call& call, const Operator& op, const std::vector<Scalar>& operands) {
  std::vector<formats::Number> numbers;
  for (const Scalar& operand : operands) {
    const bool is_bitwise = op.function == Function::bit_and || op.function == Function::bit_or;
    if (!operand.exact || (is_bitwise && operand.dtype != DType::boolean)) return std::nullopt;
    numbers.push_back(*operand.exact);
    // Comparisons with the greatest int64 are common, and mean the same with any bound that no size reaches.
    if (traits_of(op.function).compares && operand.literal && !is_float(operand.dtype)) {
      numbers.back() = formats::Number::of_integer(
          std::clamp(operand.exact->integer().value(), -Range::unbounded / 2, Range::unbounded / 2));
    }
  }
  if (op.function == Function::div || op.function == Function::floor_div || op.function == Function::remainder)
    call.graph_state.require(numbers[1].truth(), "a size must not be divided by zero");
  return formats::calculate(op.name, numbers);
}

Item calculate(Call& call) {
  const Operator& op = *std::ranges::find(operators, function_name(call.op()), &Operator::name);
  std::vector<Scalar> operands;
  for (const Call::Argument& argument : call.arguments()) operands.push_back(argument.item.scalar());
  if (std::ssize(operands) != operand_count(op.function)) refuse("{} operands", operands.size());
  // Unlike `**`, it gives a float for integers too.
  if (call.op() == "math.pow" && operands[0].exact)
    operands[0] = Scalar::of_number(formats::calculate("float", {*operands[0].exact}).value());
  const DType working = working_dtype(op, operands);
  DType dtype = traits_of(op.function).rounds ? DType::i64 : working;
  if (traits_of(op.function).compares) dtype = DType::boolean;
  if (const std::optional<formats::Number> exact = exact_result(call, op, operands))
    return Scalar::of_number(*exact, dtype);
  Scalar result = Scalar::of_element(cast(computed(call.graph, op, operands, working), dtype));
  if (is_float(working) ||
      std::ranges::any_of(operands, [](const Scalar& operand) { return operand.derivation != nullptr; }))
    result.derivation = std::make_shared<Scalar::Derivation>(Scalar::Derivation{op.name, operands});
  return result;
}

Item sum_of_list(Call& call) {
  Expr total = 0;
  for (const Call::Argument& argument : call.arguments()) {
    const auto* list = argument.item.as<Item::List>();
    for (const Item& term : list != nullptr ? *list : Item::List{argument.item})
      total = total + call.graph_state.size_of(term.scalar());
  }
  return Scalar::of_integer(total);
}

Item get_item(Call& call) {
  const Item::List& list = call.arguments().at(0).item.list();
  return list.at(call.graph_state.size_of(call.arguments().at(1).item.scalar()).value());
}

}  // namespace

Lowerings number_lowerings() {
  return {
      {"operator.add operator.sub operator.mul operator.truediv operator.floordiv operator.mod operator.pow",
       calculate},
      {"operator.neg operator.pos operator.abs operator.lshift operator.rshift", calculate},
      {"operator.eq operator.ne operator.lt operator.le operator.gt operator.ge", calculate},
      {"operator.and_ operator.or_ operator.xor operator.not_ torch.sym_not torch.sym_ite", calculate},
      {"torch.sym_int torch.sym_float torch.sym_min torch.sym_max torch._sym_sqrt torch.sym_sqrt torch._sym_log2",
       calculate},
      {"math.floor math.ceil math.trunc math.pow builtins.round", calculate},
      {"torch.sym_sum", sum_of_list},
      {"operator.getitem", get_item},
      {"sym_size",
       [](Call& call) -> Item { return Scalar::of_integer(call.input().size(call.axis("dim", call.input().rank()))); }},
      {"sym_numel", [](Call& call) -> Item { return Scalar::of_integer(element_count(call.input().shape())); }},
      {"item _local_scalar_dense", [](Call& call) -> Item { return call.scalar("self"); }},
      {"is_nonzero", [](Call& call) -> Item { return Scalar::of_element(cast(call.input(), DType::boolean)); }},
  };
}

}  // namespace pumice::aten

#include "aten/onnx/known_numbers.h"

#include <algorithm>
#include <cmath>

#include "aten/formulas/tensor_math.h"
#include "reference/reference.h"

namespace pumice::aten::onnx {
namespace {

using formats::calculate;

constexpr int64_t most_elements = 1024;
/// No shape, nor any list of paddings, is longer.
constexpr int64_t most_folded = 32;
constexpr int deepest = 48;
constexpr int64_t most_atoms = 256;
/// Files spell "to the end" as the greatest int64, which arithmetic on sizes must not meet.
constexpr int64_t beyond_any_size = int64_t{1} << 48;

std::optional<int64_t> small_count(const Shape& shape) {
  if (!is_static(shape)) return std::nullopt;
  double count = 1;
  for (const Expr& size : shape) count *= static_cast<double>(size.value());
  return count <= most_elements ? std::optional(static_cast<int64_t>(count)) : std::nullopt;
}

Number number_at(const Tensor& tensor, int64_t position) {
  const Tensor one = Tensor::borrow(tensor.dtype(), {}, tensor.data() + position * size_of(tensor.dtype()));
  if (is_float(tensor.dtype())) return Number::of_float(reference::convert(one, DType::f64).elements<double>()[0]);
  return Number::of_integer(reference::convert(one, DType::i64).elements<int64_t>()[0]);
}

bool is_tame(const Number& x) {
  if (!x.is_integer()) return true;
  const Expr& e = x.integer();
  const auto is_small = [](int64_t n) { return n > -beyond_any_size && n < beyond_any_size; };
  return e.atom_count() <= most_atoms && is_small(e.offset()) &&
         std::ranges::all_of(e.terms(), [&](const Term& term) { return is_small(term.coefficient); });
}

std::optional<Number> converted(const std::optional<Number>& x, DType dtype) {
  if (!x) return std::nullopt;
  if (dtype == DType::boolean) return Number::of_integer(x->truth());
  if (dtype == DType::f32) return as_float32(*x);
  return dtype == DType::i32 || dtype == DType::i64 ? calculate("trunc", {*x}) : std::nullopt;
}

std::optional<Number> truncated_quotient(const Expr& a, const Expr& b) {
  if (b.range().low < 0 || b == Expr(0)) return std::nullopt;
  const Expr divisor = max(b, 1);
  return Number::of_integer(max(a, 0) / divisor - max(-a, 0) / divisor);
}

std::optional<Number> applied(Function function, DType dtype, const std::vector<Number>& x) {
  if (function == Function::cast) return x[0];
  if (function == Function::select && x[0].constant()) return x[x[0].constant() != 0.0 ? 1 : 2];
  if (!std::ranges::all_of(x, is_tame)) return std::nullopt;
  const bool is_logic = dtype == DType::boolean;
  switch (function) {
    case Function::div:
      return x[0].is_integer() ? truncated_quotient(x[0].integer(), x[1].integer()) : calculate("truediv", x);
    case Function::remainder:
      return x[1].is_integer() && x[1].integer().range().low > 0 ? calculate("mod", x) : std::nullopt;
    case Function::bit_not:
      return is_logic ? calculate("not_", x) : std::nullopt;
    case Function::bit_and:
    case Function::bit_or:
      return is_logic ? calculate(function == Function::bit_and ? "and_" : "or_", x) : std::nullopt;
    case Function::equal:
      return calculate("eq", x);
    case Function::not_equal:
      return calculate("ne", x);
    case Function::less:
      return calculate("lt", x);
    case Function::less_equal:
      return calculate("le", x);
    case Function::select:
      return calculate("where", x);
    default:
      // Python has the same names for the functions that it shares with the graph.
      return calculate(name_of(function), x);
  }
}

}  // namespace

Number compute(std::string_view function, std::initializer_list<Number> operands) {
  const std::optional<Number> result =
      std::ranges::all_of(operands, is_tame) ? calculate(function, operands) : std::nullopt;
  if (!result) refuse("arithmetic on sizes that divides by 0, or is too long");
  return *result;
}

Number as_float32(const Number& x) {
  if (const std::optional<double> constant = x.constant()) return Number::of_float(static_cast<float>(*constant));
  if (x.is_integer()) return compute("float", {x});
  // A size times a short fraction needs no rounding, and stays a plain expression.
  const std::optional<Number> whole = calculate("floor", {x});
  return whole && !whole->integer().has(AtomKind::formula) ? x : Number::of_float32_bits(x.float32_bits());
}

bool KnownNumbers::is_cheap_constant(NodeId id) {
  while (std::ssize(is_cheap_) <= id) {
    const Node& node = graph_[static_cast<NodeId>(is_cheap_.size())];
    const auto has_symbol = [](const Expr& e) { return e.has(AtomKind::symbol); };
    is_cheap_.push_back(small_count(node.shape) && !is_complex(node.dtype) &&
                        node.is<op::Constant, op::Fill, op::IndexValue, op::Elementwise, op::View, op::Concat,
                                op::Gather, op::Scatter, op::Reduce, op::Scan>() &&
                        std::ranges::none_of(expressions_of(node.op), has_symbol) &&
                        std::ranges::all_of(node.inputs, [&](NodeId input) { return bool{is_cheap_[input]}; }));
  }
  return is_cheap_[id];
}

std::optional<Number> KnownNumbers::element(NodeId id, int64_t position, int depth, Forced* forced) {
  const Node& node = graph_[id];
  if (is_cheap_constant(id)) {
    if (!constants_.contains(id)) constants_[id] = reference::evaluate(graph_, {&id, 1})[0];
    return number_at(constants_[id], position);
  }
  const auto follow = [&](Forced* with) {
    const bool is_followed = depth < deepest && small_count(node.shape);
    return is_followed ? converted(derived(node, position, depth + 1, with), node.dtype) : std::nullopt;
  };
  const std::pair key(id, position);
  if (!elements_.contains(key)) {
    std::optional<Number> found = follow(nullptr);
    elements_[key] = std::move(found);
  }
  if (elements_[key] || forced == nullptr) return elements_[key];
  if (const auto found = forced->find(key); found != forced->end()) return found->second;
  // The device does the arithmetic on floats and the reductions, and the host reads their one result.
  const bool is_on_device = node.is<op::Reduce>() ||
                            (node.is<op::Elementwise>() && !node.is(Function::cast) && is_float(node.dtype)) ||
                            (node.is<op::Elementwise>() && is_float(graph_[node.inputs[0]].dtype));
  const std::optional<Number> found = is_on_device ? std::nullopt : follow(forced);
  return forced->emplace(key, found ? *found : from_data(id, position)).first->second;
}

std::optional<Number> KnownNumbers::derived(const Node& node, int64_t position, int depth, Forced* forced) {
  Index place = unflatten(position, node.shape);
  const auto operand_at = [&](size_t which, const Index& index) -> std::optional<Number> {
    const Shape& shape = graph_[node.inputs[which]].shape;
    if (!is_static(index) || !small_count(shape)) return std::nullopt;
    const int64_t flat = flatten(index, shape).value();
    return flat >= 0 && flat < small_count(shape) ? element(node.inputs[which], flat, depth, forced) : std::nullopt;
  };
  if (const auto* value = node.as<op::IndexValue>()) return Number::of_integer(value->expression.at(place));
  if (const auto* map = node.as<op::View>())
    return map->conditions.empty() ? operand_at(0, compose(map->index, place)) : std::nullopt;
  if (const auto* joined = node.as<op::Concat>()) {
    for (size_t part = 0; part < node.inputs.size(); ++part) {
      const Expr& size = graph_[node.inputs[part]].shape[joined->axis];
      if (proves_less_equal(place[joined->axis] + 1, size)) return operand_at(part, place);
      place[joined->axis] = place[joined->axis] - size;
    }
  }
  if (const auto* gathered = node.as<op::Gather>()) {
    Index index;
    size_t next = 1;
    for (const std::optional<Expr>& fixed : gathered->index) {
      const auto given =
          fixed ? Number::of_integer(fixed->at(place)) : element(node.inputs[next++], position, depth, nullptr);
      if (!given) return std::nullopt;
      index.push_back(max(min(given->integer(), graph_[node.inputs[0]].shape[index.size()] - 1), 0));
    }
    return operand_at(0, index);
  }
  if (const auto* reduction = node.as<op::Reduce>(); reduction != nullptr && graph_[node.inputs[0]].rank() == 1) {
    const int64_t count = small_count(graph_[node.inputs[0]].shape).value_or(0);
    constexpr std::array functions{Function::add, Function::mul, Function::min, Function::max};
    std::optional<Number> total = count > 0 && count <= most_folded ? operand_at(0, {0}) : std::nullopt;
    for (int64_t i = 1; total && i < count; ++i) {
      const std::optional<Number> next = operand_at(0, {i});
      total = next ? applied(functions.at(static_cast<size_t>(reduction->combine)), node.dtype, {*total, *next}) : next;
    }
    return total;
  }
  const auto* elementwise = node.as<op::Elementwise>();
  std::vector<Number> operands;
  for (size_t i = 0; elementwise != nullptr && i < node.inputs.size(); ++i) {
    const std::optional<Number> operand = element(node.inputs[i], position, depth, forced);
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  return elementwise != nullptr ? applied(elementwise->function, node.dtype, operands) : std::nullopt;
}

Number KnownNumbers::from_data(NodeId id, int64_t position) {
  Scalar number = Scalar::of_element(element_at(flat({&graph_, id}), 0, position));
  if (Value& value = number.node.value(); number.dtype == DType::i64) {
    const auto bound = static_cast<double>(beyond_any_size);
    value = replace(replace(value, value > bound, bound), value < -bound, -bound);
  }
  return graph_state_.number_of(number);
}

std::optional<Number> KnownNumbers::known(const Value& x, int64_t position) {
  return position < small_count(x.shape()) && !is_complex(x.dtype()) ? element(x.id, position, 0, nullptr)
                                                                     : std::nullopt;
}

std::vector<Number> KnownNumbers::numbers(const Value& x) {
  const std::optional<int64_t> count = small_count(x.shape());
  if (!count || is_complex(x.dtype())) refuse("a list of numbers with the shape {}", to_string(x.shape()));
  Forced forced;
  std::vector<Number> all;
  for (int64_t i = 0; i < *count; ++i) all.push_back(element(x.id, i, 0, &forced).value());
  return all;
}

Value KnownNumbers::folded(const Value& x) {
  const int64_t count = small_count(x.shape()).value_or(0);
  if (count == 0 || x.node().is<op::Fill>()) return x;
  if (is_cheap_constant(x.id)) {
    if (count > 1)
      return x.node().is<op::Constant>() ? x : constant(graph_, reference::evaluate(graph_, {&x.id, 1})[0]);
    return fill(graph_, Scalar::of_number(known(x, 0).value()).literal.value(), x.dtype(), x.shape());
  }
  std::vector<Value> parts;
  for (int64_t i = 0; count <= most_folded && i < count; ++i) {
    // Floats are looked at too, so that a long chain of them is followed a step at a time.
    const std::optional<Number> number = known(x, i);
    if (number && number->is_integer()) parts.push_back(index_value(graph_, number->integer(), x.dtype(), {1}));
  }
  if (std::ssize(parts) != count) return x;
  if (count == 1) return index_value(graph_, known(x, 0).value().integer(), x.dtype(), x.shape());
  return reshape(concat(parts, 0), x.shape());
}

}  // namespace pumice::aten::onnx

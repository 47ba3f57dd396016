// Nested graphs (`cond`, `map`, `no_grad` and autocast regions) and assertions.
#include <algorithm>
#include <utility>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

/// Gives a variable another value for as long as it lives.
template <class T>
class Scoped {
 public:
  Scoped(T& variable, T value) : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = old_; }

 private:
  T& variable_;
  T old_;
};

const Item& argument_at(Call& call, size_t position) { return call.arguments().at(position).item; }

Item::List run_graph(Call& call, size_t position, const Item::List& operands) {
  const auto* block = argument_at(call, position).as<const formats::Block*>();
  if (block == nullptr) refuse("an argument that is not a graph");
  return call.graph_state.run_block(**block, operands);
}

/// Runs the graph at `position` on the arguments that follow it.
Item region(Call& call, size_t position) {
  Item::List operands;
  for (size_t i = position + 1; i < call.arguments().size(); ++i) operands.push_back(argument_at(call, i));
  return run_graph(call, position, operands);
}

Item autocast_region(Call& call) {
  const std::optional<Literal> is_enabled = argument_at(call, 2).scalar().literal;
  const Scoped scope(call.graph_state.in_autocast, call.graph_state.in_autocast || to_double(is_enabled.value()) != 0);
  return region(call, 4);
}

Item::List run_branch(Call& call, size_t position, const Value& is_taken) {
  GraphState& graph_state = call.graph_state;
  const Scoped<std::optional<Value>> scope(graph_state.is_taken,
                                           graph_state.is_taken ? *graph_state.is_taken & is_taken : is_taken);
  const Item::List& operands = argument_at(call, 3).list();
  Item::List copies;
  for (const Item& operand : operands) {
    copies.push_back(operand.as<Item::Handle>() != nullptr ? Item(operand.tensor()) : operand);
    if (operand.as<Item::Handle>() != nullptr) copies.back().handle()->declared = operand.handle()->declared;
  }
  const Item::List results = run_graph(call, position, copies);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (copies[i].as<Item::Handle>() == nullptr || !copies[i].handle()->was_written()) continue;
    operands[i].handle()->write(select(is_taken, copies[i].tensor(), operands[i].tensor()));
  }
  return results;
}

Item either(Call& call, const Scalar& predicate, const Item& if_true, const Item& if_false) {
  const Value holds = predicate.to_value(call.graph, DType::boolean);
  if (if_true.is_none()) return {};
  if (const auto* number = if_true.as<Scalar>()) {
    return Scalar::of_element(select(holds, number->to_value(call.graph, number->dtype),
                                     if_false.scalar().to_value(call.graph, number->dtype)));
  }
  const Value a = if_true.tensor();
  const Value b = if_false.tensor();
  if (a.shape() == b.shape()) return select(holds, a, b);
  const Expr flag = call.graph_state.size_of(predicate.exact ? predicate : Scalar::of_element(holds));
  Shape shape;
  for (int d = 0; d < a.rank(); ++d) shape.push_back(b.size(d) + flag * (a.size(d) - b.size(d)));
  const auto resized = [&](const Value& x) {
    Shape after;
    for (int d = 0; d < x.rank(); ++d) after.push_back(shape.at(d) - x.size(d));
    return pad(x, Shape(x.rank()), after, int64_t{0});
  };
  return select(holds, resized(a), resized(b));
}

/// Both branches are computed and one is chosen, so that the host need not wait for the predicate.
Item cond(Call& call) {
  const Scalar predicate = argument_at(call, 0).scalar();
  if (predicate.literal)
    return run_graph(call, to_double(*predicate.literal) != 0 ? 1 : 2, argument_at(call, 3).list());
  const Value holds = predicate.to_value(call.graph, DType::boolean);
  Item::List results = run_branch(call, 1, holds);
  const Item::List otherwise = run_branch(call, 2, ~holds);
  for (size_t i = 0; i < results.size(); ++i) results[i] = either(call, predicate, results[i], otherwise.at(i));
  return results;
}

/// `map` and `scan`, unrolled. The graph takes what is carried, a row of each sequence, and the shared operands.
Item unrolled(Call& call, Item::List carried, const Item::List& sequences, const Item::List& shared) {
  constexpr int64_t most_rounds = 1 << 12;
  const Expr length = sequences.at(0).tensor().size(0);
  if (!length.is_constant() || length.value() < 1 || length.value() > most_rounds)
    refuse("a length that is not a fixed number from 1 to {}", most_rounds);
  std::vector<std::vector<Value>> rows;
  for (int64_t round = 0; round < length.value(); ++round) {
    Item::List operands = carried;
    for (const Item& sequence : sequences) operands.emplace_back(element_at(sequence.tensor(), 0, round));
    operands.insert(operands.end(), shared.begin(), shared.end());
    const Item::List results = run_graph(call, 0, operands);
    for (size_t i = 0; i < carried.size(); ++i) carried[i] = results.at(i);
    rows.resize(results.size() - carried.size());
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(unsqueeze(results[carried.size() + i].tensor(), 0));
  }
  for (const std::vector<Value>& parts : rows) carried.emplace_back(concat(parts, 0));
  return carried;
}

bool is_made_up(const GraphState& state, const Expr& holds) {
  return std::ranges::any_of(state.nms_counts, [&](const Expr& count) { return holds == 1 - is_less(count, 2); });
}

Item assertion(Call& call) {
  const std::string message = call.has("assert_msg") ? call.text("assert_msg") : "an assertion of the model failed";
  const Scalar holds = call.scalar("self");
  if (!holds.exact) {
    call.graph_state.check(holds.to_value(call.graph, DType::boolean), message);
  } else if (!is_made_up(call.graph_state, holds.exact->truth())) {
    call.graph_state.require(holds.exact->truth(), message);
  }
  return {};
}

Item constrain_range(Call& call) {
  const Value number = call.operand("size", DType::i64);
  const std::string message = "a number is outside the range that the model declares for it";
  if (call.op().ends_with("size")) call.graph_state.check(number >= 0, message);
  if (call.has("min")) call.graph_state.check(call.operand("min", DType::i64) <= number, message);
  if (call.has("max")) call.graph_state.check(number <= call.operand("max", DType::i64), message);
  return {};
}

/// Every result has been held against its declaration already.
Item assert_metadata(Call& call) {
  call.ignore({"a", "size", "stride", "dtype"});
  return {};
}

}  // namespace

Lowerings control_lowerings() {
  return {
      {"higher_order.wrap_with_set_grad_enabled", [](Call& call) { return region(call, 1); }},
      {"higher_order.wrap_with_autocast", autocast_region},
      {"higher_order.cond", cond},
      {"higher_order.map_impl",
       [](Call& call) { return unrolled(call, {}, argument_at(call, 1).list(), argument_at(call, 2).list()); }},
      {"higher_order.scan",
       [](Call& call) {
         return unrolled(call, argument_at(call, 1).list(), argument_at(call, 2).list(), argument_at(call, 3).list());
       }},
      {"_assert_scalar _assert_async", assertion},
      {"sym_constrain_range sym_constrain_range_for_size", constrain_range},
      {"_assert_tensor_metadata", assert_metadata},
  };
}

}  // namespace pumice::aten

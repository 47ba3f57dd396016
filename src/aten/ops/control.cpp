// Nested graphs: `cond`, loops, and `no_grad` and autocast regions.
#include <algorithm>

#include "aten/calls/loop_builder.h"
#include "aten/calls/lowering.h"
#include "aten/formulas/branches.h"
#include "base/scoped.h"
#include "reference/reference.h"

namespace pumice::aten {
namespace {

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

Item cond(Call& call) {
  const auto side = [&](size_t position) {
    return [&call, position](const Item::List& operands) { return run_graph(call, position, operands); };
  };
  return branch(call.graph_state, argument_at(call, 0).scalar(), side(1), side(2), argument_at(call, 3).list());
}

/// Runs a loop's graph on `own` and on the operands that all rounds share, which it must leave as they are.
Item::List run_round(Call& call, size_t position, Item::List own, const Item::List& shared) {
  const size_t first = own.size();
  for (const Item& item : shared) own.push_back(item.as<Item::Handle>() != nullptr ? like(item, item.tensor()) : item);
  const Item::List results = run_graph(call, position, own);
  for (const Item& item : std::span(own).subspan(first)) {
    if (item.as<Item::Handle>() != nullptr && item.handle()->was_written())
      refuse("a loop that writes to a tensor which it does not carry");
  }
  return results;
}

/// The variables of a loop, as its graph takes and gives them.
class Variables {
 public:
  Variables(Call& call, LoopBuilder& loop, const Item::List& initial) : call_(call), loop_(loop), initial_(initial) {
    for (const Item& item : initial) carried.push_back(loop.carry(value_of(call.graph, item)));
  }

  Item::List as_items(const std::vector<Value>& values) const {
    Item::List items;
    for (size_t i = 0; i < initial_.size(); ++i) items.push_back(like(initial_[i], values[i]));
    return items;
  }

  void set_next(const Item::List& results) {
    for (size_t i = 0; i < carried.size(); ++i) {
      next.push_back(value_of(call_.graph, results.at(i)));
      loop_.set_next(carried[i], next.back());
    }
  }

  Item::List final_items() const {
    std::vector<Value> values;
    for (const Value& variable : carried) values.push_back(loop_.final_value(variable));
    return as_items(values);
  }

  std::vector<Value> carried, next;

 private:
  Call& call_;
  LoopBuilder& loop_;
  const Item::List& initial_;
};

/// `map` and `scan`. The graph takes what is carried, a row of each sequence, and the shared operands.
Item over_rows(Call& call, const Item::List& initial, const Item::List& sequences, const Item::List& shared) {
  const Expr length = sequences.at(0).tensor().size(0);
  LoopBuilder loop(call.graph_state);
  Variables variables(call, loop, initial);
  Item::List operands = variables.as_items(variables.carried);
  for (const Item& sequence : sequences) operands.emplace_back(take(sequence.tensor(), 0, loop.round()));
  const Item::List results = run_round(call, 0, operands, shared);
  variables.set_next(results);
  std::vector<Value> stacks;
  for (const Item& row : std::span(results).subspan(initial.size())) stacks.push_back(loop.stack(row.tensor(), length));
  loop.finish(length);
  Item::List finals = variables.final_items();
  for (const Value& stack : stacks) finals.emplace_back(loop.final_value(stack));
  return finals;
}

/// The 0-d integer `x`, if it follows from the sizes.
std::optional<Expr> as_size(const Value& x) {
  if (x.dtype() != DType::i32 && x.dtype() != DType::i64) return std::nullopt;
  if (const auto* value = x.node().as<op::IndexValue>()) return value->expression;
  if (!x.graph->known_at_load()[x.id]) return std::nullopt;
  const int64_t number =
      reference::convert(reference::evaluate(*x.graph, {&x.id, 1})[0], DType::i64).elements<int64_t>()[0];
  return number >= INT32_MIN && number < INT32_MAX ? std::optional<Expr>(number) : std::nullopt;
}

/// The rounds of a loop whose condition is `i < n`, with `i` counting up. The host then never waits for the condition.
std::optional<Expr> counted_rounds(const Value& goes_on, const Variables& variables) {
  if (!goes_on.node().is_any_of({Function::less, Function::less_equal})) return std::nullopt;
  const Value next = goes_on.operand(0);
  const auto found = std::ranges::find(variables.next, next.id, &Value::id);
  if (found == variables.next.end() || !next.node().is(Function::add)) return std::nullopt;
  const Value& counter = variables.carried[found - variables.next.begin()];
  const std::optional<Expr> first = as_size(counter.operand(0)), end = as_size(goes_on.operand(1));
  if (next.operand(0).id != counter.id || as_size(next.operand(1)) != Expr(1) || !first || !end) return std::nullopt;
  return max(*end - *first + (goes_on.node().is(Function::less) ? 0 : 1), 0);
}

Item while_loop(Call& call) {
  const Item::List& initial = argument_at(call, 2).list();
  const Item::List& shared = argument_at(call, 3).list();
  const auto condition = [&](const Item::List& items) {
    return run_round(call, 0, items, shared).at(0).scalar().to_value(call.graph, DType::boolean);
  };
  const Value starts = condition(initial);
  LoopBuilder loop(call.graph_state);
  Variables variables(call, loop, initial);
  variables.set_next(run_round(call, 1, variables.as_items(variables.carried), shared));
  const Value goes_on = condition(variables.as_items(variables.next));
  const std::optional<Expr> rounds = counted_rounds(goes_on, variables);
  rounds ? loop.finish(rounds) : loop.finish(std::nullopt, starts, goes_on);
  return variables.final_items();
}

}  // namespace

Lowerings control_lowerings() {
  return {
      {"higher_order.wrap_with_set_grad_enabled", [](Call& call) { return region(call, 1); }},
      {"higher_order.wrap_with_autocast", autocast_region},
      {"higher_order.cond", cond},
      {"higher_order.while_loop", while_loop},
      {"higher_order.map_impl",
       [](Call& call) { return over_rows(call, {}, argument_at(call, 1).list(), argument_at(call, 2).list()); }},
      {"higher_order.scan",
       [](Call& call) {
         return over_rows(call, argument_at(call, 1).list(), argument_at(call, 2).list(), argument_at(call, 3).list());
       }},
  };
}

}  // namespace pumice::aten

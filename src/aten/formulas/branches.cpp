#include "aten/formulas/branches.h"

#include <algorithm>

#include "aten/calls/loop_builder.h"
#include "aten/formulas/tensor_math.h"
#include "base/scoped.h"
#include "graph/work.h"

namespace pumice::aten {
namespace {

/// Whether the nodes from `first` on cost more than it does to wait for the predicate.
bool is_worth_skipping(const Graph& graph, NodeId first) {
  constexpr double least_work = 1 << 22;
  constexpr double work_of_a_dispatch = least_work / 16;
  const SymbolValues hints = graph.hints();
  const std::vector<bool> known = graph.known_at_load();
  const auto count_of = [&](const Shape& shape) { return static_cast<double>(element_count(shape).evaluate(hints)); };
  double work = 0;
  for (NodeId id = first; id < graph.size(); ++id) {
    if (graph[id].is<op::Loop>()) return true;
    if (!known[id]) work += work_of(graph, graph[id], count_of) + (is_anchor(graph[id]) ? work_of_a_dispatch : 0);
  }
  return work >= least_work;
}

/// One side of a `cond`, as a loop of one round or none. A cheap side is computed whether it is taken or not.
Item::List run_side(GraphState& graph_state, const Side& side, const Item::List& operands, const Value& is_taken,
                    const std::optional<Expr>& rounds) {
  const Scoped<std::optional<Value>> scope(graph_state.is_taken,
                                           graph_state.is_taken ? *graph_state.is_taken & is_taken : is_taken);
  const NodeId first = graph_state.graph.size();
  LoopBuilder loop(graph_state);
  Item::List copies = operands;
  for (Item& copy : copies) {
    if (copy.as<Item::Handle>() != nullptr) copy = like(copy, copy.tensor());
  }
  const std::vector<bool> is_fixed = fixed_nodes(graph_state.graph);
  for (Item& copy : copies) {
    if (copy.as<Item::Handle>() != nullptr && !is_fixed[copy.tensor().id]) copy = like(copy, loop.carry(copy.tensor()));
  }
  Item::List results = side(copies);

  std::vector<Item*> leaving;
  for (Item& result : results) {
    if (!result.is_none()) leaving.push_back(&result);
  }
  std::vector<size_t> written;
  for (size_t i = 0; i < copies.size(); ++i) {
    if (copies[i].as<Item::Handle>() == nullptr || !copies[i].handle()->was_written()) continue;
    written.push_back(i);
    leaving.push_back(&copies[i]);
  }
  const auto has_inner_size = [&](const Item* item) { return loop.has_inner_size(value_of(graph_state.graph, *item)); };
  if (!is_worth_skipping(graph_state.graph, first) || std::ranges::any_of(leaving, has_inner_size)) {
    loop.dissolve();
  } else {
    std::vector<Value> variables;
    for (const Item* item : leaving) {
      variables.push_back(loop.carry(fill_like(value_of(graph_state.graph, *item), int64_t{0})));
      loop.set_next(variables.back(), value_of(graph_state.graph, *item));
    }
    loop.finish(rounds.value_or(1), rounds ? std::nullopt : std::optional(is_taken));
    for (size_t i = 0; i < leaving.size(); ++i) *leaving[i] = like(*leaving[i], loop.final_value(variables[i]));
  }
  for (const size_t i : written)
    operands[i].handle()->write(select(is_taken, copies[i].tensor(), operands[i].tensor()));
  return results;
}

Item either(GraphState& graph_state, const Scalar& predicate, const Item& if_true, const Item& if_false) {
  const Value holds = predicate.to_value(graph_state.graph, DType::boolean);
  if (if_true.is_none()) return {};
  if (const auto* number = if_true.as<Scalar>()) {
    return Scalar::of_element(select(holds, number->to_value(graph_state.graph, number->dtype),
                                     if_false.scalar().to_value(graph_state.graph, number->dtype)));
  }
  const Value a = if_true.tensor();
  const Value b = if_false.tensor();
  if (a.shape() == b.shape()) return select(holds, a, b);
  const Expr flag = graph_state.size_of(predicate.exact ? predicate : Scalar::of_element(holds));
  Shape shape;
  for (int d = 0; d < a.rank(); ++d) shape.push_back(b.size(d) + flag * (a.size(d) - b.size(d)));
  const auto resized = [&](const Value& x) {
    Shape after;
    for (int d = 0; d < x.rank(); ++d) after.push_back(shape.at(d) - x.size(d));
    return pad(x, Shape(x.rank()), after, int64_t{0});
  };
  return select(holds, resized(a), resized(b));
}

}  // namespace

Value value_of(Graph& graph, const Item& item) {
  const auto* number = item.as<Scalar>();
  return number != nullptr ? number->to_value(graph, number->dtype) : item.tensor();
}

Item like(const Item& model, const Value& value) {
  if (model.as<Scalar>() != nullptr) return Scalar::of_element(value);
  const Item tensor(value);
  tensor.handle()->declared = model.handle()->declared;
  return tensor;
}

Item::List branch(GraphState& graph_state, const Scalar& predicate, const Side& if_true, const Side& if_false,
                  const Item::List& operands) {
  if (predicate.literal) return (to_double(*predicate.literal) != 0 ? if_true : if_false)(operands);
  const Value holds = predicate.to_value(graph_state.graph, DType::boolean);
  const std::optional<Expr> truth = predicate.exact ? std::optional(predicate.exact->truth()) : std::nullopt;
  Item::List results = run_side(graph_state, if_true, operands, holds, truth);
  const Item::List otherwise =
      run_side(graph_state, if_false, operands, ~holds, truth ? std::optional(1 - *truth) : std::nullopt);
  for (size_t i = 0; i < results.size(); ++i) results[i] = either(graph_state, predicate, results[i], otherwise.at(i));
  return results;
}

}  // namespace pumice::aten

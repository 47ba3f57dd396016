#include "aten/calls/loop_builder.h"

#include <algorithm>
#include <utility>

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {

LoopBuilder::LoopBuilder(GraphState& state)
    : state_(state),
      outer_(std::exchange(state.loop, this)),
      id_(state.loop_count++),
      outer_symbols_(state.graph.symbols.size()) {}

Value LoopBuilder::carry(const Value& initial) {
  const op::Carried variable{id_, static_cast<int>(carried_.size())};
  carried_.push_back(add_node(state_.graph, variable, {initial}, initial.dtype(), initial.shape()));
  next_.push_back(carried_.back());
  return carried_.back();
}

bool LoopBuilder::has_inner_size(const Value& x) const {
  for (auto id = static_cast<int>(outer_symbols_); id < std::ssize(state_.graph.symbols); ++id) {
    if (std::ranges::any_of(x.shape(), [id](const Expr& size) { return size.has(AtomKind::symbol, id); })) return true;
  }
  return false;
}

void LoopBuilder::set_next(const Value& carried, const Value& next) {
  const Shape& shape = carried.shape();
  if (next.dtype() != carried.dtype() || next.rank() != carried.rank() || has_inner_size(next))
    refuse("a variable whose dtype or shape changes from round to round");
  for (int d = 0; d < next.rank(); ++d)
    state_.require(is_equal(next.size(d), shape[d]), "a loop's variable must keep its shape");
  next_.at(carried.node().as<op::Carried>()->slot) = view(next, shape, {axes_of(shape)});
}

Value LoopBuilder::round() {
  if (!round_) {
    round_ = carry(fill(state_.graph, int64_t{0}, DType::i64));
    set_next(*round_, *round_ + 1);
  }
  return *round_;
}

Value LoopBuilder::stack(const Value& row, const Expr& rounds) {
  if (has_inner_size(row)) refuse("a result whose shape changes from round to round");
  const Value rows = carry(fill(state_.graph, int64_t{0}, row.dtype(), joined({rounds}, row.shape())));
  set_next(rows, put(rows, 0, round(), unsqueeze(row, 0), std::nullopt));
  return rows;
}

Value LoopBuilder::random_key() {
  if (!key_) {
    state_.loop = outer_;
    const Value outer_key = state_.random_key();
    state_.loop = this;
    key_ = binary(Function::threefry, outer_key, round() + fill_like(outer_key, state_.new_random_stream() << 32U));
  }
  return *key_;
}

void LoopBuilder::finish(const std::optional<Expr>& most_rounds, const std::optional<Value>& starts,
                         std::optional<Value> goes_on) {
  const Value always = fill(state_.graph, int64_t{1}, DType::boolean);
  std::vector<Value> verdicts;
  for (const Check& check : checks) {
    const Value holds{&state_.graph, check.holds};
    verdicts.push_back(carry(always));
    set_next(verdicts.back(), verdicts.back() & holds);
    // After a failed check the condition means nothing, and might hold for ever.
    if (goes_on) goes_on = *goes_on & holds;
  }
  std::vector<Value> operands{starts.value_or(always), goes_on.value_or(always)};
  // The side of a `cond` that is not taken may be computed all the same, and might never end.
  if (state_.is_taken && goes_on) operands[op::Loop::starts] = operands[op::Loop::starts] & *state_.is_taken;
  operands.insert(operands.end(), carried_.begin(), carried_.end());
  operands.insert(operands.end(), next_.begin(), next_.end());
  loop_ = add_node(state_.graph, op::Loop{id_, most_rounds}, operands, DType::boolean, {});
  state_.loop = outer_;
  for (size_t i = 0; i < checks.size(); ++i) state_.check(final_value(verdicts[i]), checks[i].message);
}

Value LoopBuilder::final_value(const Value& carried) const {
  return add_node(state_.graph, op::Final{}, {loop_.value(), carried}, carried.dtype(), carried.shape());
}

void LoopBuilder::dissolve() {
  state_.loop = outer_;
  for (const Value& carried : carried_) state_.dissolved[carried.id] = carried.operand(0).id;
  for (const Check& check : checks) state_.check({&state_.graph, check.holds}, check.message);
}

}  // namespace pumice::aten

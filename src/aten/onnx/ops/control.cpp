// If, Loop and Scan.
#include <algorithm>

#include "aten/calls/loop_builder.h"
#include "aten/formulas/branches.h"
#include "aten/formulas/fourier.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

constexpr int64_t most_unrolled = 1024;

std::vector<Value> tensors_of(const std::vector<Operand>& operands) {
  std::vector<Value> tensors;
  for (const Operand& operand : operands) tensors.push_back(operand.tensor());
  return tensors;
}

Value truth_of(NodeCall& call, const Value& x) { return cast(reshaped(call, x, {}), DType::boolean); }

std::optional<Expr> known_truth(NodeCall& call, const Value& truth) {
  const std::optional<Number> number = call.known_numbers.known(truth, 0);
  return number ? std::optional(number->truth()) : std::nullopt;
}

/// Runs `lower`. If that gives false, the conditions that it set are taken back, and what it built is left unused.
bool attempt(NodeCall& call, const std::function<bool()>& lower) {
  std::vector<Check>& checks = call.graph_state.loop != nullptr ? call.graph_state.loop->checks : call.graph.checks;
  const size_t check_count = checks.size(), guard_count = call.graph.guards.size();
  if (lower()) return true;
  checks.resize(check_count);
  call.graph.guards.resize(guard_count);
  return false;
}

struct RanksDiffer : std::exception {};

Results conditional(NodeCall& call) {
  const Subgraph &if_true = call.subgraph("then_branch"), &if_false = call.subgraph("else_branch");
  const Value holds = truth_of(call, call.tensor(0));
  const std::optional<Expr> known = known_truth(call, holds);
  if (known && known->is_constant()) return call.nesting.run(known->value() != 0 ? if_true : if_false, {}, {});

  // What is made of sizes stays outside, where it remains known.
  std::vector<std::string_view> names;
  Item::List operands;
  for (const Subgraph* side : {&if_true, &if_false}) {
    for (const std::string_view name : side->captured) {
      const Operand operand = call.nesting.look_up(name);
      if (!operand.held || operand.packed_bits != 0 || std::ranges::count(names, name) != 0 ||
          call.known_numbers.known(*operand.held, 0))
        continue;
      names.push_back(name);
      operands.emplace_back(*operand.held);
    }
  }
  std::optional<std::vector<int>> ranks;
  const auto side_of = [&](const Subgraph& graph) {
    return [&](const Item::List& given) {
      Captures captures;
      for (size_t i = 0; i < names.size(); ++i) captures.emplace_back(names[i], given[i].tensor());
      const std::vector<Value> results = tensors_of(call.nesting.run(graph, {}, captures));
      std::vector<int> own;
      for (const Value& result : results) own.push_back(result.rank());
      if (ranks.value_or(own) != own) throw RanksDiffer();
      ranks = own;
      return Item(results).list();
    };
  };
  std::vector<Value> results;
  const bool fits = attempt(call, [&] {
    try {
      const Scalar predicate = known ? Scalar::of_bool(*known) : Scalar::of_element(holds);
      for (const Item& item : branch(call.graph_state, predicate, side_of(if_true), side_of(if_false), operands))
        results.push_back(item.tensor());
    } catch (const RanksDiffer&) {
      return false;
    }
    return true;
  });
  if (fits) return results;
  // PyTorch exports `squeeze(dim)` of a dynamic size in this way, and only where its example had the size 1.
  if (!known) refuse("branches whose results differ in rank");
  call.require(*known, "its branches differ in rank, so only the first may be taken");
  return call.nesting.run(if_true, {}, {});
}

/// One round of a loop: from its number and its variables to the condition, the new variables and the rows to stack.
using Round = std::function<std::vector<Operand>(const Value& number, const std::vector<Operand>& variables)>;

struct Looping {
  Round round;
  std::vector<Operand> variables;
  std::optional<Expr> most_rounds;
  std::optional<Value> starts;  ///< Missing if the loop has no condition.
};

bool keeps_form(const Value& before, const Operand& after) {
  if (!after.held || after.held->rank() != before.rank()) return false;
  return std::ranges::equal(before.shape(), after.held->shape(),
                            [](const Expr& a, const Expr& b) { return is_equal(a, b) != 0; });
}

/// The variables at the end, then the stacked rows, then the number of rounds. Nothing if a variable changes its shape.
std::optional<std::vector<Value>> as_loop(NodeCall& call, const Looping& looping, bool stacks) {
  const size_t count = looping.variables.size();
  std::vector<Value> kept;
  LoopBuilder loop(call.graph_state);
  for (const Operand& variable : looping.variables) {
    if (!variable.held) return std::nullopt;
    kept.push_back(loop.carry(*variable.held));
  }
  const std::vector<Operand> results = looping.round(loop.round(), {kept.begin(), kept.end()});
  for (size_t i = 0; i < count; ++i) {
    if (!keeps_form(kept[i], results.at(1 + i)) || loop.has_inner_size(results[1 + i].tensor())) return std::nullopt;
    loop.set_next(kept[i], results[1 + i].tensor());
  }
  for (size_t i = 1 + count; stacks && i < results.size(); ++i)
    kept.push_back(loop.stack(results[i].tensor(), looping.most_rounds.value()));
  kept.push_back(loop.round());
  const Value goes_on = truth_of(call, results[0].tensor());
  const bool never_ends = !looping.starts || known_truth(call, goes_on) == Expr(1);
  if (never_ends && !looping.most_rounds) refuse("a loop that never ends");
  loop.finish(looping.most_rounds, looping.starts, never_ends ? std::nullopt : std::optional(goes_on));
  for (Value& value : kept) value = loop.final_value(value);
  if (never_ends && (!looping.starts || known_truth(call, *looping.starts) == Expr(1)))
    kept.back() = index_value(call.graph, looping.most_rounds.value(), DType::i64);
  return kept;
}

std::vector<Operand> unrolled(NodeCall& call, const Looping& looping) {
  std::vector<Operand> variables = looping.variables;
  std::vector<std::vector<Value>> rows(call.output_count() - std::min(variables.size(), call.output_count()));
  std::optional<Expr> goes_on = looping.starts ? known_truth(call, *looping.starts) : 1;
  for (int64_t number = 0; goes_on != Expr(0) && looping.most_rounds != Expr(number); ++number) {
    if (goes_on != Expr(1) || number == most_unrolled || !looping.most_rounds.value_or(0).is_constant())
      refuse("a variable that is a sequence or changes its shape, in a loop whose length varies or exceeds {}",
             most_unrolled);
    const std::vector<Operand> results = looping.round(fill(call.graph, number, DType::i64), variables);
    if (looping.starts) goes_on = known_truth(call, truth_of(call, results.at(0).tensor()));
    for (size_t i = 0; i < variables.size(); ++i) variables[i] = results.at(1 + i);
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(results.at(1 + variables.size() + i).tensor());
  }
  for (const std::vector<Value>& all : rows) variables.emplace_back(stacked(all, 0));
  return variables;
}

std::vector<Operand> run_loop(NodeCall& call, Looping looping) {
  const size_t count = looping.variables.size();
  const bool stacks = call.output_count() > count;
  std::optional<std::vector<Value>> results;
  const auto rounds_of = [&] { return max(call.known_numbers.numbers(results.value().back())[0].integer(), 0); };
  attempt(call, [&] {
    if (stacks && !looping.most_rounds) {
      // The rows need room, so a first pass counts the rounds.
      if (!(results = as_loop(call, looping, false))) return false;
      looping.most_rounds = rounds_of();
    }
    return (results = as_loop(call, looping, stacks)).has_value();
  });
  if (!results) return unrolled(call, looping);
  for (size_t i = count; i + 1 < results->size(); ++i)
    (*results)[i] = with_length((*results)[i], 0, min(rounds_of(), looping.most_rounds.value()));
  return {results->begin(), results->end() - 1};
}

Results loop_node(NodeCall& call) {
  const Subgraph& body = call.subgraph("body");
  Looping looping{.round = [&](const Value& number, const std::vector<Operand>& variables) {
    // In a round that runs, the condition holds.
    std::vector<Operand> inputs{number, fill(call.graph, int64_t{1}, DType::boolean)};
    inputs.insert(inputs.end(), variables.begin(), variables.end());
    return call.nesting.run(body, inputs, {});
  }};
  for (size_t i = 2; i < call.input_count(); ++i) looping.variables.push_back(call.operand(i));
  // The greatest integer stands for no limit.
  if (call.has(0) && call.size(0).range().low < INT32_MAX) looping.most_rounds = max(call.size(0), 0);
  if (call.has(1)) looping.starts = truth_of(call, call.tensor(1));
  return run_loop(call, std::move(looping));
}

Results scan_node(NodeCall& call) {
  if (call.opset < 9) refuse("the form that it has in opset 8");
  const Subgraph& body = call.subgraph("body");
  const std::vector<Value> inputs = call.tensors();
  const int64_t scanned = call.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs)) refuse("{} inputs to scan", scanned);
  const auto setting = [&](const char* name, size_t position) {
    return call.has(name) ? call.integers(name).at(position) : 0;
  };
  std::vector<Value> sequences;
  for (const Value& given : std::span(inputs).last(scanned)) {
    const size_t k = sequences.size();
    Value x = move_axis(given, wrap_axis(setting("scan_input_axes", k), given.rank()), 0);
    if (k > 0) x = with_shape(call, x, with_size(x.shape(), 0, sequences[0].size(0)));
    sequences.push_back(setting("scan_input_directions", k) != 0 ? reversed(x, 0) : x);
  }
  const auto round = [&](const Value& number, std::vector<Operand> given) {
    for (const Value& sequence : sequences) given.emplace_back(take(sequence, 0, number));
    std::vector<Operand> results = call.nesting.run(body, given, {});
    results.insert(results.begin(), fill(call.graph, int64_t{1}, DType::boolean));
    return results;
  };
  std::vector<Operand> results =
      run_loop(call, {round, {inputs.begin(), inputs.end() - scanned}, sequences[0].size(0)});
  for (size_t first = inputs.size() - scanned, i = first; i < results.size(); ++i) {
    const Value rows = results[i].tensor();
    results[i] = move_axis(setting("scan_output_directions", i - first) != 0 ? reversed(rows, 0) : rows, 0,
                           wrap_axis(setting("scan_output_axes", i - first), rows.rank()));
  }
  return results;
}

}  // namespace

NodeLowerings control_nodes() {
  return {
      {"If", conditional},
      {"Loop", loop_node},
      {"Scan", scan_node},
  };
}

}  // namespace pumice::aten::onnx

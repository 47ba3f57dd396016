#include "engine/execution/segments.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/build.h"
#include "graph/scopes.h"
#include "graph/work.h"
#include "passes/precision.h"

namespace pumice::engine {
namespace {

class Splitter {
 public:
  explicit Splitter(const Graph& graph)
      : graph_(graph),
        positions_(positions_of(graph)),
        is_fixed_(fixed_nodes(graph)),
        needs_(passes::find_needs(graph, {})) {}

  Segmentation split() {
    for (const Port& input : graph_.inputs) buffer_of(input.node);
    for (const StateSlot& state : graph_.states) buffer_of(state.node);
    for (const StateSlot& state : graph_.states) add_variable(outermost_scope, {state.node, state.updated});
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].is<op::Loop>()) add_loop(id);
    }
    for (const Port& output : graph_.outputs) result_.outputs.push_back(keep_to_the_end(output.node));
    for (const Check& check : graph_.checks) work_at(positions_[check.holds]).reports.insert(check.holds);
    for (const Symbol& symbol : graph_.symbols) {
      if (symbol.source) await(*symbol.source);
    }
    // From the inside out and from the last to the first, since each segment adds to what earlier ones hand over.
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      for (int stage = static_cast<int>(scope->second.stages.size()) - 1; stage >= 0; --stage)
        extract({scope->first, stage});
    }
    result_.phases = phases_of(outermost_scope);
    return std::move(result_);
  }

 private:
  /// What one stage of one scope has to do. Its loops run after its segment.
  struct Work {
    std::map<size_t, NodeId> outputs;  ///< By buffer.
    std::set<NodeId> reports;
    std::vector<LoopVariable> updates;
    std::vector<NodeId> loops;
    Segment segment;
  };
  struct Scope {
    NodeId loop = -1;
    std::deque<Work> stages;
    std::vector<LoopVariable> variables;  ///< Those that no segment updates yet.
  };

  Work& work_at(const Position& position) {
    std::deque<Work>& stages = scopes_[position.scope].stages;
    stages.resize(std::max<size_t>(stages.size(), position.stage + 1));
    return stages[position.stage];
  }

  size_t new_buffer(NodeId id) {
    result_.buffers.push_back(id);
    return result_.buffers.size() - 1;
  }

  size_t buffer_of(NodeId id) {
    if (graph_[id].is<op::Final>()) id = graph_[id].inputs[1];
    const auto [entry, is_new] = buffers_.try_emplace(id);
    if (is_new) entry->second = new_buffer(id);
    return entry->second;
  }

  bool is_given(NodeId id) const {
    return graph_[id].is<op::Input, op::State, op::Carried, op::Final>() && !is_unchanging(id);
  }
  bool is_unchanging(NodeId id) const {
    return unchanging_.contains(graph_[id].is<op::Final>() ? graph_[id].inputs[1] : id);
  }
  /// What a variable that never changes stands for.
  NodeId first_value(NodeId id) const {
    return graph_[graph_[id].is<op::Final>() ? graph_[id].inputs[1] : id].inputs[0];
  }

  size_t hand_over(NodeId id) {
    while (is_unchanging(id)) id = first_value(id);
    if (!is_given(id)) work_at(positions_[id]).outputs[buffer_of(id)] = id;
    return buffer_of(id);
  }

  size_t keep_to_the_end(NodeId id) {
    while (is_unchanging(id)) id = first_value(id);
    if (!graph_[id].is<op::State>()) return hand_over(id);
    const size_t copy = new_buffer(id);
    work_at({}).outputs[copy] = id;
    return copy;
  }

  void await(NodeId id) {
    work_at(positions_[id]).reports.insert(id);
    work_at(positions_[id]).segment.is_awaited = true;
  }

  void add_variable(int scope, const LoopVariable& variable) {
    if (variable.carried == variable.next) return;
    scopes_[scope].variables.push_back(variable);
    const Position& next = positions_[variable.next];
    update_no_sooner_than({scope, next.scope == scope ? next.stage : 0}, variable.carried);
  }

  void update_no_sooner_than(const Position& position, NodeId variable) {
    work_at(position);
    earliest_update_[variable] = std::max(earliest_update_[variable], position.stage);
  }

  void add_loop(NodeId id) {
    const Node& node = graph_[id];
    const int scope = node.as<op::Loop>()->loop;
    scopes_[scope].loop = id;
    work_at(positions_[id]).loops.push_back(id);
    for (const int condition : {op::Loop::starts, op::Loop::goes_on}) {
      if (!graph_[node.inputs[condition]].is<op::Fill>()) await(node.inputs[condition]);
    }
    for (const LoopVariable& variable : variables_of(node)) {
      if (variable.carried == variable.next) {
        unchanging_.insert(variable.carried);
      } else {
        work_at(positions_[id]).outputs[buffer_of(variable.carried)] = first_value(variable.carried);
        add_variable(scope, variable);
      }
    }
  }

  /// A variable keeps its old value until the loops that read it have ended.
  void note_read(NodeId id, Position reader) {
    if (!graph_[id].is<op::State, op::Carried>()) return;
    while (reader.scope != positions_[id].scope) {
      reader = positions_[scopes_.at(reader.scope).loop];
      ++reader.stage;
    }
    update_no_sooner_than(reader, id);
  }

  /// Weights, views and generated values cost less to repeat than to hand over.
  bool is_computed_at(const Position& position, NodeId id) const {
    const bool is_own = positions_[id].scope == position.scope && positions_[id].stage == position.stage;
    return !is_given(id) && (is_own || is_fixed_[id] || is_unchanging(id) || graph_[id].is<op::View>());
  }

  std::vector<bool> needed_at(const Position& position) {
    const Work& work = work_at(position);
    std::vector<bool> needed(graph_.size());
    for (const auto& [buffer, id] : work.outputs) needed[id] = true;
    for (const NodeId id : work.reports) needed[id] = true;
    for (const LoopVariable& variable : work.updates) needed[variable.carried] = needed[variable.next] = true;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (!needed[id] || !is_computed_at(position, id)) continue;
      for (const NodeId input : is_unchanging(id) ? std::vector{first_value(id)} : graph_[id].inputs)
        needed[input] = true;
    }
    return needed;
  }

  /// A variable is updated by the last segment that reads it, or else by the one that computes its next value.
  std::vector<bool> choose_updates(const Position& position) {
    std::vector<LoopVariable>& waiting = scopes_.at(position.scope).variables;
    while (true) {
      std::vector<bool> needed = needed_at(position);
      const size_t taken = std::erase_if(waiting, [&](const LoopVariable& variable) {
        const bool is_due = needed[variable.carried] || earliest_update_[variable.carried] >= position.stage;
        if (is_due) work_at(position).updates.push_back(variable);
        return is_due;
      });
      if (taken == 0) return needed;
    }
  }

  void extract(const Position& position) {
    const std::vector<bool> needed = choose_updates(position);
    Work& work = work_at(position);
    Graph& part = work.segment.graph;
    part.symbols = graph_.symbols;
    part.guards = graph_.guards;
    for (Symbol& symbol : part.symbols) symbol.source.reset();
    std::vector<NodeId> copies(graph_.size(), -1);
    for (const LoopVariable& variable : work.updates) {
      const Node& node = graph_[variable.carried];
      part.current_origin = node.origin;
      copies[variable.carried] = part.add(op::State{static_cast<int>(part.states.size())}, {}, node.dtype, node.shape);
      part.states.push_back({node.origin, copies[variable.carried]});
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!needed[id] || copies[id] >= 0) continue;
      const Node& node = graph_[id];
      part.current_origin = node.origin;
      if (is_unchanging(id)) {
        copies[id] = copies[first_value(id)];
      } else if (is_computed_at(position, id)) {
        std::vector<NodeId> operands = node.inputs;
        for (NodeId& operand : operands) operand = copies[operand];
        copies[id] = part.add(node.op, std::move(operands), node.dtype, node.shape);
      } else {
        copies[id] = add_input(part, node.origin, node.dtype, node.shape).id;
        work.segment.inputs.push_back(hand_over(id));
        note_read(id, position);
      }
    }
    for (size_t i = 0; i < work.updates.size(); ++i) {
      part.states[i].updated = copies[work.updates[i].next];
      work.segment.inputs.push_back(buffer_of(work.updates[i].carried));
    }
    for (const auto& [buffer, id] : work.outputs) {
      add_output({&part, copies[id]});
      part.outputs.back().keeps_digits = needs_[id].digits;
      work.segment.outputs.push_back(buffer);
    }
    for (const NodeId id : work.reports) add_output({&part, copies[id]});
    work.segment.reports.assign(work.reports.begin(), work.reports.end());
  }

  std::vector<Phase> phases_of(int scope) {
    std::vector<Phase> phases;
    for (Work& work : scopes_[scope].stages) {
      if (work.segment.graph.size() > 0) {
        phases.push_back({result_.segments.size()});
        result_.segments.push_back(std::move(work.segment));
      }
      for (const NodeId loop : work.loops) phases.push_back({{}, loop, phases_of(graph_[loop].as<op::Loop>()->loop)});
    }
    return phases;
  }

  const Graph& graph_;
  std::vector<Position> positions_;
  std::vector<bool> is_fixed_;
  std::vector<passes::Needs> needs_;
  std::map<int, Scope> scopes_;
  std::map<NodeId, size_t> buffers_;
  std::set<NodeId> unchanging_;
  std::map<NodeId, int> earliest_update_;  ///< A stage of the variable's own scope.
  Segmentation result_;
};

}  // namespace

Segmentation split_into_segments(const Graph& graph) { return Splitter(graph).split(); }

}  // namespace pumice::engine

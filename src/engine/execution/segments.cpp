#include "engine/execution/segments.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "graph/build.h"
#include "passes/precision.h"

namespace pumice::engine {
namespace {

/// For each node, the first segment that can compute it.
std::vector<int> stages_of(const Graph& graph) {
  std::vector<int> stages(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const NodeId input : node.inputs) stages[id] = std::max(stages[id], stages[input]);
    std::vector<Expr> expressions = expressions_of(node.op);
    expressions.insert(expressions.end(), node.shape.begin(), node.shape.end());
    for (size_t symbol = 0; symbol < graph.symbols.size(); ++symbol) {
      const std::optional<NodeId>& source = graph.symbols[symbol].source;
      const auto mentions = [&](const Expr& e) { return e.has(AtomKind::symbol, static_cast<int>(symbol)); };
      if (!source || std::none_of(expressions.begin(), expressions.end(), mentions)) continue;
      ensure(*source < id, "a size is computed before it is used");
      stages[id] = std::max(stages[id], stages[*source] + 1);
    }
  }
  return stages;
}

class Splitter {
 public:
  explicit Splitter(const Graph& graph)
      : graph_(graph),
        stages_(stages_of(graph)),
        known_at_load_(graph.known_at_load()),
        needs_(passes::find_needs(graph, {})) {
    for (const NodeId root : graph.roots()) want(root);
  }

  std::deque<Segment> split() {
    std::deque<Segment> segments;
    // From the last, since each segment adds to what the earlier ones must hand over.
    for (int stage = static_cast<int>(wanted_.size()) - 1; stage >= 0; --stage) {
      if (!wanted_[stage].empty()) extract(stage, segments.emplace_front());
    }
    return segments;
  }

 private:
  bool is_given(NodeId id) const { return graph_[id].is<op::Input, op::State>(); }

  void want(NodeId id) {
    if (is_given(id)) return;
    wanted_.resize(std::max<size_t>(wanted_.size(), stages_[id] + 1));
    wanted_[stages_[id]].insert(id);
  }

  /// Weights, views and generated values cost less to repeat than to hand over.
  bool is_computed_in(int stage, NodeId id) const {
    return !is_given(id) &&
           (stages_[id] == stage || known_at_load_[id] || graph_[id].is<op::View, op::Fill, op::IndexValue>());
  }

  std::vector<bool> needed_by(int stage) const {
    std::vector<bool> needed(graph_.size());
    for (const NodeId id : wanted_[stage]) needed[id] = true;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (!needed[id] || !is_computed_in(stage, id)) continue;
      for (const NodeId input : graph_[id].inputs) needed[input] = true;
    }
    return needed;
  }

  void extract(int stage, Segment& segment) {
    Graph& part = segment.graph;
    part.symbols = graph_.symbols;
    for (Symbol& symbol : part.symbols) symbol.source.reset();
    const std::vector<bool> needed = needed_by(stage);
    std::vector<NodeId> copies(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!needed[id]) continue;
      const Node& node = graph_[id];
      part.current_origin = node.origin;
      if (is_computed_in(stage, id)) {
        std::vector<NodeId> operands = node.inputs;
        for (NodeId& operand : operands) operand = copies[operand];
        copies[id] = part.add(node.op, std::move(operands), node.dtype, node.shape);
      } else {
        copies[id] = add_input(part, node.origin, node.dtype, node.shape).id;
        segment.inputs.push_back(id);
        want(id);
      }
    }
    segment.outputs.assign(wanted_[stage].begin(), wanted_[stage].end());
    for (const NodeId id : segment.outputs) {
      add_output({&part, copies[id]});
      part.outputs.back().keeps_digits = needs_[id].digits;
    }
  }

  const Graph& graph_;
  std::vector<int> stages_;
  std::vector<bool> known_at_load_;
  std::vector<passes::Needs> needs_;
  std::vector<std::set<NodeId>> wanted_;
};

}  // namespace

bool has_data_dependent_sizes(const Graph& graph) {
  return std::any_of(graph.symbols.begin(), graph.symbols.end(), [](const Symbol& s) { return s.source.has_value(); });
}

std::deque<Segment> split_into_segments(const Graph& graph) { return Splitter(graph).split(); }

}  // namespace pumice::engine

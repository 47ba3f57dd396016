#include "graph/rewrite.h"

#include "base/error.h"

namespace pumice {
namespace {

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const NodeId root : graph.roots()) live[root] = true;
  for (const Port& input : graph.inputs) live[input.node] = true;
  for (const StateSlot& state : graph.states) live[state.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const NodeId input : graph[id].inputs) live[input] = true;
  }
  return live;
}

Value copy_node(Graph& graph, const Node& node, const std::vector<Value>& operands) {
  if (const auto* map = node.as<op::View>()) return view(operands[0], node.shape, *map);
  return add_node(graph, node.op, operands, node.dtype, node.shape);
}

Graph rewrite_live(const Graph& graph, const Rewriter& rewriter) {
  Graph result;
  result.inputs = graph.inputs;
  result.outputs = graph.outputs;
  result.states = graph.states;
  result.checks = graph.checks;
  result.symbols = graph.symbols;
  result.guards = graph.guards;
  result.input_structure = graph.input_structure;
  result.output_structure = graph.output_structure;

  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> moved(graph.size(), -1);
  std::vector<Value> operands;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph[id];
    operands.clear();
    for (const NodeId input : node.inputs) operands.push_back({&result, moved[input]});
    result.current_origin = node.origin;
    const std::optional<Value> replaced = rewriter ? rewriter(result, id, operands) : std::nullopt;
    ensure(!replaced || (replaced->dtype() == node.dtype && replaced->rank() == node.rank()),
           "a rewrite keeps the type");
    moved[id] = (replaced ? *replaced : copy_node(result, node, operands)).id;
  }

  for (Port& port : result.inputs) port.node = moved[port.node];
  for (Port& port : result.outputs) port.node = moved[port.node];
  for (Check& check : result.checks) check.holds = moved[check.holds];
  for (StateSlot& state : result.states) {
    state.node = moved[state.node];
    state.updated = moved[state.updated];
  }
  for (Symbol& symbol : result.symbols) {
    if (symbol.source) symbol.source = moved[*symbol.source];
  }
  return result;
}

}  // namespace

Graph rewrite(const Graph& graph, const Rewriter& rewriter) {
  return without_dead_nodes(rewrite_live(graph, rewriter));
}

Graph without_dead_nodes(const Graph& graph) { return rewrite_live(graph, nullptr); }

}  // namespace pumice

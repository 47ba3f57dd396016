#include "graph/rewrite.h"

#include "base/error.h"
#include "graph/scopes.h"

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

/// With no nodes yet.
Graph with_same_interface(const Graph& graph) {
  Graph result;
  result.inputs = graph.inputs;
  result.outputs = graph.outputs;
  result.states = graph.states;
  result.checks = graph.checks;
  result.symbols = graph.symbols;
  result.guards = graph.guards;
  result.input_structure = graph.input_structure;
  result.output_structure = graph.output_structure;
  return result;
}

void follow_moves(Graph& result, const std::vector<NodeId>& moved) {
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
}

Graph rewrite_live(const Graph& graph, const Rewriter& rewriter) {
  Graph result = with_same_interface(graph);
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

  follow_moves(result, moved);
  return result;
}

}  // namespace

Graph rewrite(const Graph& graph, const Rewriter& rewriter) {
  return without_dead_nodes(rewrite_live(graph, rewriter));
}

Graph replace_nodes(const Graph& graph, const std::map<NodeId, NodeId>& replacements) {
  Graph result = with_same_interface(graph);
  std::vector<NodeId> moved(graph.size(), -1);
  // In the order of the nodes, this recurses only into what replacements bring with them.
  const std::function<NodeId(NodeId)> move = [&](NodeId id) {
    if (moved[id] >= 0) return moved[id];
    if (const auto found = replacements.find(id); found != replacements.end()) return moved[id] = move(found->second);
    std::vector<Value> operands;
    for (const NodeId input : graph[id].inputs) operands.push_back({&result, move(input)});
    result.current_origin = graph[id].origin;
    return moved[id] = copy_node(result, graph[id], operands).id;
  };
  for (NodeId id = 0; id < graph.size(); ++id) move(id);
  follow_moves(result, moved);
  return without_dead_nodes(result);
}

Graph without_dead_nodes(const Graph& graph) { return rewrite_live(graph, nullptr); }

Graph without_dead_sizes(Graph graph) {
  const std::vector<Symbol> symbols = graph.symbols;
  for (Symbol& symbol : graph.symbols) symbol.source.reset();
  std::vector<bool> live = live_nodes(graph);
  graph.symbols = symbols;
  std::vector<bool> is_mentioned(symbols.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const NodeId needed : prerequisites_of(graph, graph[id])) live[needed] = true;
    for (const int symbol : data_symbols_of(graph, graph[id])) is_mentioned[symbol] = true;
  }
  for (size_t id = 0; id < symbols.size(); ++id) {
    if (!is_mentioned[id]) graph.symbols[id].source.reset();
  }
  return without_dead_nodes(graph);
}

}  // namespace pumice

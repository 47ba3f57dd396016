// What must hold between a graph's nodes and its lists. The builders see to it, but a file can say anything.
#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "graph/data_sizes.h"
#include "graph/scopes.h"

namespace pumice {
namespace {

void require(bool holds, const char* what) {
  if (!holds) fail(ErrorKind::invalid_argument, "a graph needs {}", what);
}

template <class Source, class Slot>
void verify_sources(const Graph& graph, const std::vector<Slot>& slots) {
  size_t count = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* source = graph[id].as<Source>();
    if (source == nullptr) continue;
    const auto position = static_cast<size_t>(source->position);
    require(position < slots.size() && slots[position].node == id, "a place for each input and state");
    ++count;
  }
  require(count == slots.size(), "a node for each input and state");
}

void verify_ports(const Graph& graph) {
  verify_sources<op::Input>(graph, graph.inputs);
  verify_sources<op::State>(graph, graph.states);
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) {
      const Node& node = graph[port.node];
      require(narrowed(port.dtype) == node.dtype, "inputs and outputs of their nodes' dtypes");
      require((!port.is_scalar && !port.value) || node.rank() == 0, "scalars without dimensions");
    }
  }
  for (const StateSlot& state : graph.states) {
    const Node &node = graph[state.node], &updated = graph[state.updated];
    require(node.dtype == updated.dtype && node.shape == updated.shape, "states that keep their types");
    require(!state.is_random_key || (node.dtype == DType::i64 && node.rank() == 0), "one int64 for a random key");
  }
  for (const Check& check : graph.checks)
    require(graph[check.holds].dtype == DType::boolean && graph[check.holds].rank() == 0, "one bool for each check");
}

void verify_symbols(const Graph& graph) {
  SymbolSet later(graph.symbols.size(), true);
  for (size_t id = 0; id < later.size(); later[id++] = false) {
    const Symbol& symbol = graph.symbols[id];
    require(symbol.range.low <= symbol.range.high, "sizes that can have a value");
    require(!symbol.bound || !mentions(*symbol.bound, later), "bounds in terms of earlier sizes");
    if (!symbol.source) continue;
    const Node& source = graph[*symbol.source];
    require(source.rank() == 0 && !is_float(source.dtype) && !is_complex(source.dtype), "an integer for each size");
  }
}

void verify_loops(const Graph& graph) {
  std::map<int, NodeId> loops;
  std::set<NodeId> open;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<op::Carried>()) open.insert(id);
    if (const auto* loop = node.as<op::Loop>()) {
      require(loop->loop >= 0 && loops.emplace(loop->loop, id).second, "a number of its own for each loop");
      require(node.dtype == DType::boolean && node.rank() == 0, "a bool for each loop");
      for (const LoopVariable& variable : variables_of(node))
        require(open.erase(variable.carried) == 1, "each variable once in its loop");
    }
    if (!node.is<op::Final>()) continue;
    const Node& carried = graph[node.inputs[1]];
    require(carried.as<op::Carried>()->loop == graph[node.inputs[0]].as<op::Loop>()->loop &&
                node.dtype == carried.dtype && node.rank() == carried.rank(),
            "last values that are those of their loops");
  }
  require(open.empty(), "a loop for each variable");
  const std::vector<Position> positions = positions_of(graph);
  for (const auto& [number, id] : loops) require(positions[id].scope < number, "inner loops with greater numbers");
  const auto is_outside = [&](NodeId id) { return positions[id].scope == outermost_scope; };
  require(std::ranges::all_of(graph.outputs, is_outside, &Port::node) &&
              std::ranges::all_of(graph.states, is_outside, &StateSlot::updated),
          "results outside its loops");
}

}  // namespace

void verify(const Graph& graph) {
  verify_ports(graph);
  verify_symbols(graph);
  verify_loops(graph);
}

}  // namespace pumice

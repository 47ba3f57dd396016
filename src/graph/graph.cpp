#include "graph/graph.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"

namespace pumice {
namespace {

uint64_t hash_of(const Node& node) {
  uint64_t hash = hash_mix(node.op.index(), static_cast<uint64_t>(node.dtype));
  for (const NodeId input : node.inputs) hash = hash_mix(hash, input);
  for (const Expr& size : node.shape) hash = hash_mix(hash, size.hash());
  for (const Expr& e : expressions_of(node.op)) hash = hash_mix(hash, e.hash());
  if (const auto* constant = node.as<op::Constant>()) {
    hash = hash_mix(hash, reinterpret_cast<uintptr_t>(constant->tensor.data()));
  } else if (const auto* fill = node.as<op::Fill>()) {
    hash = hash_mix(hash, std::bit_cast<uint64_t>(to_double(fill->value)));
  }
  return hash;
}

bool has_symbol(const std::vector<Expr>& expressions) {
  return std::any_of(expressions.begin(), expressions.end(), [](const Expr& e) { return e.has(AtomKind::symbol); });
}

}  // namespace

bool Node::is_any_of(std::initializer_list<Function> functions) const {
  return std::ranges::any_of(functions, [&](Function function) { return is(function); });
}

bool is_anchor(const Node& node) {
  return node.is<op::Scatter, op::Reduce, op::ArgReduce, op::Scan, op::ArgSort, op::Matmul, op::Conv, op::Softmax,
                 op::Norm, op::Attention, op::Nms, op::Fft, op::Recurrence>();
}

bool is_in_place(const Node& node) { return node.is<op::Scatter>() && node.as<op::Scatter>()->in_place; }

std::vector<int> data_symbols_of(const Graph& graph, const Node& node) {
  std::vector<Expr> expressions = expressions_of(node.op);
  expressions.insert(expressions.end(), node.shape.begin(), node.shape.end());
  std::erase_if(expressions, [](const Expr& e) { return !e.has(AtomKind::symbol); });
  std::vector<int> found;
  for (int id = 0; !expressions.empty() && id < std::ssize(graph.symbols); ++id) {
    const auto mentions = [id](const Expr& e) { return e.has(AtomKind::symbol, id); };
    if (graph.symbols[id].source && std::ranges::any_of(expressions, mentions)) found.push_back(id);
  }
  return found;
}

std::optional<NodeId> update_in_place(const Graph& graph, const StateSlot& state) {
  const NodeId id = graph[state.updated].is<op::View>() ? graph[state.updated].inputs[0] : state.updated;
  return is_in_place(graph[id]) ? std::optional(id) : std::nullopt;
}

NodeId Graph::add(Op op, std::vector<NodeId> operands, DType dtype, Shape shape) {
  Node node{std::move(op), std::move(operands), dtype, std::move(shape), current_origin};
  const uint64_t hash = hash_of(node);
  for (auto [it, end] = by_hash_.equal_range(hash); it != end; ++it) {
    const Node& known = nodes_[it->second];
    if (known.dtype == dtype && known.inputs == node.inputs && known.shape == node.shape && known.op == node.op) {
      return it->second;
    }
  }
  verify(*this, node);
  nodes_.push_back(std::move(node));
  by_hash_.emplace(hash, size() - 1);
  return size() - 1;
}

Expr Graph::add_symbol(Symbol symbol) {
  symbols.push_back(std::move(symbol));
  return Expr::symbol(static_cast<int>(symbols.size()) - 1, symbols.back().range);
}

SymbolValues Graph::hints() const {
  SymbolValues values;
  for (const Symbol& symbol : symbols) values.push_back(symbol.hint);
  return values;
}

std::vector<NodeId> Graph::roots() const {
  std::vector<NodeId> roots;
  for (const Port& output : outputs) roots.push_back(output.node);
  for (const StateSlot& state : states) roots.push_back(state.updated);
  for (const Check& check : checks) roots.push_back(check.holds);
  for (const Symbol& symbol : symbols) {
    if (symbol.source) roots.push_back(*symbol.source);
  }
  return roots;
}

std::vector<std::vector<NodeId>> Graph::users() const {
  std::vector<std::vector<NodeId>> users(nodes_.size());
  for (NodeId id = 0; id < size(); ++id) {
    for (const NodeId input : nodes_[id].inputs) users[input].push_back(id);
  }
  return users;
}

std::vector<bool> Graph::known_at_load() const {
  std::vector<bool> known(nodes_.size());
  for (NodeId id = 0; id < size(); ++id) {
    const Node& node = nodes_[id];
    known[id] = !node.is<op::Input, op::State, op::Packed, op::Carried, op::Loop>() && is_static(node.shape) &&
                !has_symbol(expressions_of(node.op)) &&
                std::all_of(node.inputs.begin(), node.inputs.end(), [&](NodeId input) { return known[input]; });
  }
  return known;
}

}  // namespace pumice

// The intermediate representation: a list of primitives in which operands come before their users.
#pragma once

#include <deque>
#include <initializer_list>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/primitives.h"

namespace pumice {

using NodeId = int32_t;

struct Node {
  Op op;
  std::vector<NodeId> inputs;
  DType dtype;
  Shape shape;
  std::string origin;  ///< The PyTorch module, or else the call, that it came from.

  int rank() const { return static_cast<int>(shape.size()); }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class... T>
  bool is() const {
    return (std::holds_alternative<T>(op) || ...);
  }
  bool is(Function function) const { return is<op::Elementwise>() && as<op::Elementwise>()->function == function; }
  bool is_any_of(std::initializer_list<Function> functions) const;
};

/// Whether the primitive needs a kernel of its own, as opposed to being computable one element at a time.
bool is_anchor(const Node& node);
/// Whether it writes into the memory of the state that it updates.
bool is_in_place(const Node& node);

/// A size that is not known at load. Symbol i of an `Expr` is `Graph::symbols[i]`.
struct Symbol {
  std::string name;
  Range range;
  int64_t hint = 1;  ///< A typical value.
  /// For a size that depends on data, the 0-d integer node that holds it. Otherwise the inputs determine it.
  std::optional<NodeId> source;
  /// For such a size, the most that it can be, in terms of earlier symbols. It may say more than `range`.
  std::optional<Expr> bound;
};

/// An input or output, as callers see it.
struct Port {
  std::string name;
  NodeId node;
  DType dtype;             ///< The node's, or else what `narrowed` takes to that.
  bool is_scalar = false;  ///< A Python number rather than a tensor; its node is 0-d.
  /// For an integer scalar input: what its value must equal, which may determine a symbol.
  std::optional<Expr> value;
  /// For an output that another graph goes on from: it becomes an angle, a coordinate or an index there.
  bool keeps_digits = false;
};

/// A mutable buffer, which lives on from run to run.
struct StateSlot {
  std::string name;
  NodeId node;     ///< The `op::State` that reads it.
  NodeId updated;  ///< What it holds after a run.
  Tensor initial;
  bool is_random_key = false;   ///< Its initial value follows from the seed.
  bool starts_at_zero = false;  ///< If set, nobody needs to read `initial`, which may be large.
};

/// A run fails with `message` unless the 0-d bool `holds` is true.
struct Check {
  NodeId holds;
  std::string message;
};

/// Inputs are refused unless `holds`, an expression of the symbols, is non-zero.
struct Guard {
  Expr holds;
  std::string text;
};

class Graph {
 public:
  /// Appends a node, or finds an equal one. Throws if it breaks the primitive's contract.
  NodeId add(Op op, std::vector<NodeId> operands, DType dtype, Shape shape);
  /// References stay valid as the graph grows.
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  Expr add_symbol(Symbol symbol);
  SymbolValues hints() const;

  /// The nodes that a run must produce: outputs, new states, checks and the sources of symbols.
  std::vector<NodeId> roots() const;
  /// For each node, the nodes that read it, once for each operand.
  std::vector<std::vector<NodeId>> users() const;
  /// For each node, whether it is known at load: no input, state, symbol, loop or packed weight reaches it.
  std::vector<bool> known_at_load() const;

  std::vector<Port> inputs, outputs;
  std::vector<StateSlot> states;
  std::vector<Check> checks;
  std::vector<Symbol> symbols;
  std::vector<Guard> guards;
  /// How Python nests the inputs and outputs, as PyTorch's pytree JSON; empty if unknown.
  std::string input_structure, output_structure;
  /// It has been through `passes::fold`. A rewritten graph has not.
  bool is_folded = false;
  /// Given to the nodes that are added next.
  std::string current_origin;

 private:
  std::deque<Node> nodes_;
  std::unordered_multimap<uint64_t, NodeId> by_hash_;
};

/// The symbols that depend on data and that the node's shape or attributes mention, ascending.
std::vector<int> data_symbols_of(const Graph& graph, const Node& node);
/// The scatter that writes straight into the state's memory, if there is one.
std::optional<NodeId> update_in_place(const Graph& graph, const StateSlot& state);
/// Throws unless `node` keeps its primitive's contract. Sizes are refused only where they are known to differ.
void verify(const Graph& graph, const Node& node);
/// Throws unless the graph's inputs, outputs, states, symbols and loops fit its nodes.
void verify(const Graph& graph);
/// One line for each node.
std::string to_string(const Graph& graph);

}  // namespace pumice

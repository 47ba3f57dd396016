#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace pumice {

/// Copies nodes into another graph, where equal computations on the same memory become the same node.
class Interner {
 public:
  Interner(const Graph& source, Graph& target) : source_(source), target_(target) {}

  NodeId operator()(NodeId id) {
    if (const auto found = copies_.find(id); found != copies_.end()) return found->second;
    const Node& node = source_[id];
    std::vector<NodeId> operands;
    for (const NodeId input : node.inputs) operands.push_back((*this)(input));
    return copies_[id] = target_.add(node.op, operands, node.dtype, node.shape);
  }

 private:
  const Graph& source_;
  Graph& target_;
  std::unordered_map<NodeId, NodeId> copies_;
};

}  // namespace pumice

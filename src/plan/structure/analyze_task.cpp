// Walks the nodes that one kernel takes in.
#include <algorithm>
#include <map>

#include "base/hash.h"
#include "plan/structure/placement.h"

namespace pumice::plan {
namespace {

uint64_t mix_all(uint64_t hash, const std::vector<Expr>& expressions) {
  for (const Expr& e : expressions) hash = hash_mix(hash, e.hash());
  return hash;
}

uint64_t hash_of(const kernels::Storage& storage) {
  return mix_all(static_cast<uint64_t>(storage.dtype), storage.strides);
}

class TaskAnalyzer {
 public:
  TaskAnalyzer(const Graph& graph, const kernels::Layout& layout, Task& task)
      : graph_(graph), layout_(layout), task_(task) {}

  uint64_t visit(NodeId id) {
    if (const auto found = seen_.find(id); found != seen_.end()) return found->second;
    const Node& node = graph_[id];
    const bool computed = id == task_.group.root && !task_.group.is_copy;
    uint64_t hash = mix_all(static_cast<uint64_t>(node.dtype), node.shape);
    if (const auto& home = layout_.homes[id]; home && !computed) {
      task_.plain.reads.push_back(id);
      return seen_[id] = hash_mix(hash, hash_of(*home));
    }
    for (const char letter : name_of(node.op)) hash = hash_mix(hash, letter);
    for (const NodeId input : node.inputs) hash = hash_mix(hash, visit(input));
    if (!node.is<op::View, op::Fill>()) note_origin(node.origin);
    return seen_[id] = mix_all(hash, expressions_of(node.op));
  }

  void note_origin(const std::string& origin) {
    if (origin.empty() || std::find(origins_.begin(), origins_.end(), origin) != origins_.end()) return;
    task_.origin += (origins_.empty() ? "" : ", ") + origin;
    origins_.push_back(origin);
  }

 private:
  const Graph& graph_;
  const kernels::Layout& layout_;
  Task& task_;
  std::map<NodeId, uint64_t> seen_;
  std::vector<std::string> origins_;
};

}  // namespace

void analyze_task(const Graph& graph, const kernels::Layout& layout, Task& task) {
  TaskAnalyzer analyzer(graph, layout, task);
  analyzer.note_origin(graph[task.group.anchor].origin);
  task.structure = hash_mix(analyzer.visit(task.group.root), hash_of(task.group.destination));
}

}  // namespace pumice::plan

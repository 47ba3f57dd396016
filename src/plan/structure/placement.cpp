#include "plan/structure/placement.h"

#include <algorithm>
#include <map>

#include "plan/structure/layout.h"

namespace pumice::plan {
namespace {

using kernels::Group;
using kernels::Storage;

class Placer {
 public:
  Placer(const Graph& graph, const Fusion& fusion, std::vector<DType> dtypes)
      : graph_(graph),
        fusion_(fusion),
        hints_(graph.hints()),
        arrangement_(arrange(graph, fusion)),
        dtypes_(std::move(dtypes)),
        groups_(fusion.groups),
        writers_(graph.size()),
        parts_(graph.size()) {
    result_.layout = {std::vector<std::optional<Storage>>(graph.size()), arrangement_.strides};
  }

  Placement run(Arena state_arena) {
    for (const Port& input : graph_.inputs) result_.inputs.push_back(settle(input.node, Arena::inputs));
    for (const StateSlot& state : graph_.states) place_state(state, state_arena);
    place_outputs();
    // Later concats go first, so that earlier ones can lie inside them.
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (fusion_.keep[id] == Keep::joined) place_concat(id);
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (fusion_.keep[id] != Keep::inlined && !home(id))
        settle(id, fusion_.keep[id] == Keep::weight ? Arena::weights : Arena::scratch);
    }
    for (size_t i = 0; i < fusion_.groups.size(); ++i) {
      groups_[i].destination = home(groups_[i].root).value();
      writers_[groups_[i].root].push_back(i);
    }
    const size_t first_commit = groups_.size();
    for (const StateSlot& state : graph_.states) {
      if (state.updated != state.node && !update_in_place(graph_, state))
        add_copy(state.updated, home(state.node).value());
    }
    order_tasks(first_commit);
    return std::move(result_);
  }

 private:
  /// One part of a joined concat: either a tensor that lives there, or a copy into it.
  struct Part {
    NodeId node;
    std::optional<size_t> copy;
  };

  std::optional<Storage>& home(NodeId id) { return result_.layout.homes[id]; }

  Storage allocate(NodeId id, Arena arena) {
    const Node& node = graph_[id];
    const bool scratch = arena == Arena::scratch;
    const DType dtype = scratch || arena == Arena::state ? dtypes_[id] : node.dtype;
    result_.allocations.push_back({arena, dtype, element_count(node.shape), id});
    return {static_cast<int>(result_.allocations.size()) - 1, dtype, 0,
            dense_strides(node.shape, scratch ? arrangement_.orders[id] : other_axes({}, node.rank())),
            arena == Arena::weights};
  }

  int settle(NodeId id, Arena arena) { return home(id).emplace(allocate(id, arena)).allocation; }

  void place_state(const StateSlot& state, Arena arena) {
    const std::optional<NodeId> update = update_in_place(graph_, state);
    result_.states.push_back(settle(state.node, arena));
    if (!update) return;
    const Node& node = graph_[*update];
    home(*update) = {result_.states.back(), dtypes_[state.node], 0,
                     dense_strides(node.shape, other_axes({}, node.rank()))};
  }

  size_t add_copy(NodeId id, Storage destination) {
    groups_.push_back({id, id, axes_of(graph_[id].shape), true, std::move(destination)});
    return groups_.size() - 1;
  }

  void place_outputs() {
    std::vector<NodeId> nodes;
    for (const Port& output : graph_.outputs) nodes.push_back(output.node);
    for (const Check& check : graph_.checks) nodes.push_back(check.holds);
    std::vector<std::vector<NodeId>> users = graph_.users();
    for (const NodeId root : graph_.roots()) users[root].push_back(root);
    for (const NodeId id : nodes) {
      const Storage storage = allocate(id, Arena::outputs);
      result_.outputs.push_back(storage.allocation);
      if (fusion_.keep[id] == Keep::stored && users[id].size() == 1 && !home(id)) {
        home(id) = storage;
      } else {
        add_copy(id, storage);
      }
    }
  }

  Storage part_of(NodeId concat, size_t position) {
    const Node& node = graph_[concat];
    const int axis = node.as<op::Concat>()->axis;
    Storage storage = home(concat).value();
    for (size_t i = 0; i < position; ++i)
      storage.offset = storage.offset + graph_[node.inputs[i]].shape[axis] * storage.strides[axis];
    return storage;
  }

  /// A concat of some neighbouring parts of a later one, as in a dense block, is already there.
  bool lies_in_later_concat(NodeId id) {
    const Node& node = graph_[id];
    for (const auto& [later, position] : concats_with_[node.inputs[0]]) {
      const Node& other = graph_[later];
      const auto begin = other.inputs.begin() + static_cast<ptrdiff_t>(position);
      if (other.op != node.op || dtypes_[later] != dtypes_[id] || other.inputs.size() < position + node.inputs.size() ||
          !std::equal(node.inputs.begin(), node.inputs.end(), begin)) {
        continue;
      }
      home(id) = part_of(later, position);
      parts_[id].assign(parts_[later].begin() + static_cast<ptrdiff_t>(position),
                        parts_[later].begin() + static_cast<ptrdiff_t>(position + node.inputs.size()));
      return true;
    }
    return false;
  }

  void place_concat(NodeId id) {
    if (!home(id) && lies_in_later_concat(id)) return;
    if (!home(id)) settle(id, Arena::scratch);
    const Node& node = graph_[id];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const NodeId part = node.inputs[i];
      const Storage storage = part_of(id, i);
      const bool movable =
          fusion_.keep[part] == Keep::stored || (fusion_.keep[part] == Keep::joined && graph_[part].op == node.op);
      // A tensor that must stay in float32 for its other readers cannot live among halves.
      if (movable && !home(part) && size_of(storage.dtype) >= size_of(dtypes_[part])) {
        home(part) = storage;
        parts_[id].push_back({part});
      } else {
        parts_[id].push_back({part, add_copy(part, storage)});
      }
      concats_with_[part].emplace_back(id, i);
    }
  }

  void collect_writers(NodeId id, std::vector<size_t>& writers) const {
    writers.insert(writers.end(), writers_[id].begin(), writers_[id].end());
    for (const Part& part : parts_[id]) {
      if (part.copy) {
        writers.push_back(*part.copy);
      } else {
        collect_writers(part.node, writers);
      }
    }
  }

  /// A copy of a node follows the kernel that makes it, and new states are written last.
  void order_tasks(size_t first_commit) {
    std::vector<size_t> order(groups_.size());
    for (size_t i = 0; i < order.size(); ++i) order[i] = i;
    std::stable_sort(order.begin(), order.begin() + static_cast<ptrdiff_t>(first_commit),
                     [&](size_t a, size_t b) { return groups_[a].root < groups_[b].root; });
    std::vector<size_t> position(order.size());
    std::map<int, std::vector<size_t>> readers;
    for (const size_t index : order) {
      Task task{groups_[index]};
      Group& group = task.group;
      const kernels::StrideEstimates strides =
          estimate_strides(group.destination.strides, graph_[group.root].shape, hints_);
      group.result_strides = strides_through(strides, group.root_index, graph_[group.anchor].shape, hints_);
      analyze_task(graph_, result_.layout, task);
      offer_norm(graph_, result_.layout, task);
      position[index] = result_.tasks.size();
      for (Sources* sources : {&task.plain, &task.with_norm}) {
        for (const NodeId read : sources->reads) collect_writers(read, sources->after);
        for (size_t& writer : sources->after) writer = position[writer];
        if (index >= first_commit) {
          const std::vector<size_t>& earlier = readers[group.destination.allocation];
          sources->after.insert(sources->after.end(), earlier.begin(), earlier.end());
        }
      }
      for (const Sources* sources : {&task.plain, &task.with_norm}) {
        for (const NodeId read : sources->reads) readers[home(read).value().allocation].push_back(position[index]);
      }
      result_.tasks.push_back(std::move(task));
    }
  }

  const Graph& graph_;
  const Fusion& fusion_;
  SymbolValues hints_;
  Arrangement arrangement_;
  std::vector<DType> dtypes_;
  std::vector<Group> groups_;
  std::vector<std::vector<size_t>> writers_;
  std::vector<std::vector<Part>> parts_;
  std::map<NodeId, std::vector<std::pair<NodeId, size_t>>> concats_with_;
  Placement result_;
};

}  // namespace

Placement place(const Graph& graph, const Fusion& fusion, std::vector<DType> dtypes, Arena state_arena) {
  return Placer(graph, fusion, std::move(dtypes)).run(state_arena);
}

}  // namespace pumice::plan

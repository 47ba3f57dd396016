#include "plan/structure/fusion.h"

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "kernels/access/operand.h"

namespace pumice::plan {
namespace {

/// What one kernel may take in. Larger expressions are cut, to bound shader size and push constants.
constexpr size_t most_fused_nodes = 128;
constexpr size_t most_fused_tensors = 12;
constexpr int64_t most_fused_atoms = 4096;
constexpr int64_t most_chained_atoms = 1024;

bool is_one_to_one(const Node& node) { return node.is<op::View>() && node.as<op::View>()->inverse; }

/// Whether an anchor's kernel reads each element of this operand more than once.
bool reads_repeatedly(const Node& node, size_t operand) {
  if (node.is<op::Attention>()) return operand != op::Attention::queries;
  if (node.is<op::Recurrence>()) return operand != op::Recurrence::input_gates;
  return node.is<op::Matmul, op::ArgSort, op::Scatter, op::Nms>() && !(is_in_place(node) && operand == 2);
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : graph_(graph),
        hints_(graph.hints()),
        known_(graph.known_at_load()),
        users_(graph.users()),
        wanted_(graph.size()),
        owner_(graph.size(), -1),
        keep_(graph.size(), Keep::inlined) {
    for (const NodeId root : graph.roots()) wanted_[root] = true;
  }

  Fusion run() {
    choose_weights();
    choose_joined_concats();
    for (const NodeId anchor : anchors_deepest_first()) grow_epilogue(anchor);
    cut_large_expressions();
    choose_stored_pointwise();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (keep_[id] == Keep::stored && owner_[id] < 0) groups_.push_back({id, id, axes_of(graph_[id].shape)});
    }
    std::sort(groups_.begin(), groups_.end(), [](const auto& a, const auto& b) { return a.root < b.root; });
    return {std::move(keep_), std::move(groups_)};
  }

 private:
  /// The nodes that inlining one would bring along.
  struct Cone {
    std::set<NodeId> nodes, tensors;
    int64_t atoms = 0;  ///< Of the views along its costliest path.
  };
  /// The kernels and index maps under which a node is read, and how many of those read each element repeatedly.
  struct Reads {
    std::set<uint64_t> places;
    int repetition = 0;
  };

  int64_t count(NodeId id) const { return element_count(graph_[id].shape).evaluate(hints_); }
  bool is_free(NodeId id) const { return keep_[id] == Keep::inlined && owner_[id] < 0; }
  bool must_be_stored(NodeId id) const {
    return wanted_[id] || graph_[id].is<op::Materialize>() || is_in_place(graph_[id]);
  }

  /// Known nodes are stored as late as possible, but before views and the widening of packed weights.
  void choose_weights() {
    std::vector<bool> needed = wanted_;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      if (node.is<op::Input, op::State>()) keep_[id] = Keep::given;
      if (known_[id] && !needed[id]) continue;
      const bool widens = node.is(Function::cast) && graph_[node.inputs[0]].is<op::Materialize>();
      if (known_[id] && !widens && !node.is<op::View, op::Fill, op::IndexValue>()) {
        keep_[id] = Keep::weight;
      } else {
        for (const NodeId input : node.inputs) needed[input] = true;
      }
    }
  }

  /// As a class token is added. Elementwise readers choose between the parts for less than a copy would cost.
  bool only_adds_constants(NodeId concat) const {
    const std::vector<NodeId>& parts = graph_[concat].inputs;
    const auto is_constant = [&](NodeId id) {
      return known_[id] || graph_[id].is<op::Fill>() || (graph_[id].is<op::View>() && known_[graph_[id].inputs[0]]);
    };
    return parts.size() <= 3 && !wanted_[concat] &&
           std::ranges::count_if(parts, is_constant) + 1 == std::ssize(parts) &&
           std::ranges::all_of(users_[concat], [&](NodeId user) { return graph_[user].is<op::Elementwise>(); });
  }

  void choose_joined_concats() {
    std::vector<bool> from_anchor(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (known_[id]) continue;
      const bool inherits =
          std::any_of(node.inputs.begin(), node.inputs.end(), [&](NodeId input) { return from_anchor[input]; });
      from_anchor[id] =
          is_anchor(node) || (inherits && (node.is<op::Elementwise, op::Concat>() || is_one_to_one(node)));
      if (!node.is<op::Concat>() || !(inherits || node.inputs.size() > 4) || only_adds_constants(id)) continue;
      keep_[id] = Keep::joined;
      for (const NodeId part : node.inputs) wanted_[part] = true;
    }
  }

  /// Where two anchors meet in one elementwise op, the one that finishes later should take it.
  std::vector<NodeId> anchors_deepest_first() const {
    std::vector<int> depth(graph_.size());
    std::vector<NodeId> anchors;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId input : graph_[id].inputs) depth[id] = std::max(depth[id], depth[input]);
      if (known_[id] || !is_anchor(graph_[id])) continue;
      ++depth[id];
      anchors.push_back(id);
    }
    std::sort(anchors.begin(), anchors.end(),
              [&](NodeId a, NodeId b) { return std::pair(depth[a], a) > std::pair(depth[b], b); });
    return anchors;
  }

  /// The shortest run of elementwise nodes that takes up all uses of `from` and leaves a single value; or none.
  std::vector<NodeId> closed_elementwise_run(const std::vector<NodeId>& from) const {
    std::set<NodeId> pending;
    for (const NodeId id : from) pending.insert(users_[id].begin(), users_[id].end());
    std::vector<NodeId> run;
    while (!pending.empty() && run.size() < most_fused_nodes / 2) {
      const NodeId next = pending.extract(pending.begin()).value();
      if (!is_free(next) || !graph_[next].is<op::Elementwise, op::Materialize>()) return {};
      run.push_back(next);
      if (pending.empty()) return run;
      if (must_be_stored(next)) return {};
      pending.insert(users_[next].begin(), users_[next].end());
    }
    return {};
  }

  /// Whether `id` is the even (0) or the odd (1) columns of a product, reshaped.
  bool takes_every_other_column(NodeId id, int first) const {
    const Node& node = graph_[id];
    const auto* view = node.as<op::View>();
    if (view == nullptr || !view->conditions.empty() || wanted_[id]) return false;
    const Shape& whole = graph_[node.inputs[0]].shape;
    return whole.back().divisor() % 2 == 0 && element_count(node.shape) * 2 == element_count(whole) &&
           recombine(flatten(view->index, whole)) == recombine(flatten(axes_of(node.shape), node.shape) * 2 + first);
  }

  /// Starts the epilogue of a product whose columns meet in pairs, and adds its nodes to `members`.
  void take_pair(kernels::Group& group, std::vector<NodeId>& members) const {
    std::vector<NodeId> views = users_[group.anchor];
    if (!graph_[group.anchor].is<op::Matmul>() || wanted_[group.anchor] || views.size() != 2) return;
    if (takes_every_other_column(views[1], 0)) std::swap(views[0], views[1]);
    const Shape& shape = graph_[views[0]].shape;
    if (!takes_every_other_column(views[0], 0) || !takes_every_other_column(views[1], 1) ||
        shape != graph_[views[1]].shape)
      return;
    const std::vector<NodeId> run = closed_elementwise_run(views);
    if (run.empty()) return;
    members.insert(members.end(), views.begin(), views.end());
    members.insert(members.end(), run.begin(), run.end());
    Shape halved = graph_[group.anchor].shape;
    halved.back() = halved.back() / 2;
    group.root_index.back() = group.root_index.back() / 2;
    group.root_index = unflatten(flatten(group.root_index, halved), shape);
    group.root = run.back();
    group.pair = {views[0], views[1]};
  }

  void grow_epilogue(NodeId anchor) {
    kernels::Group group{anchor, anchor, axes_of(graph_[anchor].shape)};
    std::vector<NodeId> members{anchor};
    take_pair(group, members);
    size_t taken = members.size();
    Index index = group.root_index;
    for (NodeId last = group.root; !must_be_stored(last) && members.size() < most_fused_nodes / 2;) {
      const bool through_view = users_[last].size() == 1 && is_one_to_one(graph_[users_[last][0]]);
      const std::vector<NodeId> run = through_view ? users_[last] : closed_elementwise_run({last});
      if (run.empty()) break;
      if (through_view) {
        const Index& inverse = graph_[run[0]].as<op::View>()->inverse.value();
        if (composition_exceeds(inverse, index, most_fused_atoms)) break;
        index = compose(inverse, index);
      }
      members.insert(members.end(), run.begin(), run.end());
      last = run.back();
      // A view at the end is left to the readers, for whom it is free.
      if (through_view && !wanted_[last]) continue;
      group.root = last;
      group.root_index = index;
      taken = members.size();
    }
    for (size_t i = 0; i < taken; ++i) owner_[members[i]] = group.root;
    keep_[group.root] = Keep::stored;
    groups_.push_back(std::move(group));
  }

  void cut_large_expressions() {
    cones_.resize(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      Cone& cone = cones_[id];
      if (is_free(id) && !known_[id] && must_be_stored(id) && !node.is<op::View, op::Fill>()) keep_[id] = Keep::stored;
      if (is_free(id)) {
        cone.nodes.insert(id);
        for (const NodeId input : node.inputs) {
          cone.nodes.insert(cones_[input].nodes.begin(), cones_[input].nodes.end());
          cone.tensors.insert(cones_[input].tensors.begin(), cones_[input].tensors.end());
          cone.atoms = std::max(cone.atoms, cones_[input].atoms);
        }
        if (const auto* view = node.as<op::View>()) cone.atoms += atom_count(view->index);
        const bool large = cone.nodes.size() > most_fused_nodes || cone.tensors.size() > most_fused_tensors;
        if (large && !known_[id] && !node.is<op::View>()) keep_[id] = Keep::stored;
        // A long chain of views is cut where that stores no broadcast.
        if (cone.atoms > most_chained_atoms && node.is<op::View>() && count(id) <= 2 * count(node.inputs[0]))
          keep_[id] = known_[id] ? Keep::weight : Keep::stored;
      }
      if (!is_free(id)) cone = {{}, {id}};
    }
  }

  bool is_unpacking(NodeId id) const {
    const Cone& cone = cones_[id];
    return std::ranges::any_of(cone.nodes, [&](NodeId node) { return graph_[node].is<op::Packed>(); }) &&
           std::ranges::all_of(cone.tensors, [&](NodeId tensor) { return keep_[tensor] == Keep::weight; });
  }

  /// A value that is read once is always inlined. Otherwise it is computed again only while that costs less than the
  /// dispatch and the memory traffic of storing it.
  bool is_worth_storing(NodeId id, const Reads& reads) const {
    if (reads.places.size() <= 1 && reads.repetition == 0) return false;
    // Storing an unpacked weight would undo its packing.
    if (is_unpacking(id)) return false;
    if (reads.places.size() > 4) return true;
    int cost = 0;
    for (const NodeId node : cones_[id].nodes) cost += kernels::work_of(graph_[node]);
    const auto large = std::count_if(cones_[id].tensors.begin(), cones_[id].tensors.end(),
                                     [&](NodeId tensor) { return count(tensor) * 4 > count(id); });
    if (reads.repetition == 0) return cost > 12 || large > 2;
    return cost > (reads.repetition == 1 ? 4 : 1) || large > 1;
  }

  void choose_stored_pointwise() {
    std::vector<Reads> reads(graph_.size());
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      if (known_[id] || keep_[id] == Keep::joined) continue;
      Reads own = std::move(reads[id]);
      if (wanted_[id]) own.places.insert(id);
      if (is_free(id) && !node.is<op::View, op::Fill, op::IndexValue>() && is_worth_storing(id, own))
        keep_[id] = Keep::stored;
      if (!is_free(id)) own = {{static_cast<uint64_t>(owner_[id] >= 0 && !is_anchor(node) ? owner_[id] : id)}, 0};
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const NodeId input = node.inputs[i];
        const bool moves = node.is<op::View, op::Concat>() || (node.is<op::Gather>() && i == 0) || is_anchor(node);
        const bool repeats =
            (node.is<op::View, op::Gather>() && moves && count(id) > count(input) + count(input) / 2) ||
            reads_repeatedly(node, i);
        Reads& theirs = reads[input];
        theirs.repetition = std::max(theirs.repetition, own.repetition + (repeats ? 1 : 0));
        for (const uint64_t place : own.places) {
          if (theirs.places.size() < 8) theirs.places.insert(moves ? hash_mix(hash_mix(place, id), i) : place);
        }
      }
    }
  }

  const Graph& graph_;
  SymbolValues hints_;
  std::vector<bool> known_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> wanted_;   ///< Needed in memory by an output, a state or a joined concat.
  std::vector<NodeId> owner_;  ///< For an anchor and its epilogue, their root.
  std::vector<Keep> keep_;
  std::vector<Cone> cones_;
  std::vector<kernels::Group> groups_;
};

}  // namespace

Fusion fuse(const Graph& graph) { return Fuser(graph).run(); }

}  // namespace pumice::plan

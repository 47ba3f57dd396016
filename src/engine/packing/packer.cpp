#include "engine/packing/packer.h"

#include <algorithm>
#include <set>

#include "base/parallel.h"
#include "engine/execution/segments.h"
#include "graph/interner.h"
#include "graph/nibbles.h"
#include "graph/scopes.h"
#include "passes/padding.h"
#include "passes/passes.h"
#include "reference/slabs.h"

namespace pumice::engine {
namespace {

using formats::packed::Weight;

/// Later passes look at these, and they cost next to nothing at load.
bool only_presents(const Graph& graph, const Node& node) {
  if (!node.is(Function::cast)) return node.is<op::View, op::Materialize>();
  const Node& operand = graph[node.inputs[0]];
  const Node& source = operand.is<op::View>() ? graph[operand.inputs[0]] : operand;
  return source.is<op::Constant>() && size_of(source.dtype) < size_of(node.dtype);
}

/// The results of all other work on constants. What is made of positions and numbers alone takes less room as it is.
std::vector<NodeId> nodes_to_store(const Graph& graph) {
  const std::vector<bool> known = graph.known_at_load();
  std::vector<bool> has_constant(graph.size()), needed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    has_constant[id] = graph[id].is<op::Constant>() ||
                       std::ranges::any_of(graph[id].inputs, [&](NodeId input) { return has_constant[input]; });
  }
  for (const NodeId id : graph.roots()) needed[id] = true;
  std::vector<NodeId> stored;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    if (known[id] && has_constant[id] && !only_presents(graph, graph[id])) {
      stored.push_back(id);
    } else {
      for (const NodeId input : graph[id].inputs) needed[input] = true;
    }
  }
  return stored;
}

/// Tells which known values a device reads only after they are rounded to halves, by making the plan's graphs.
class HalfFinder {
 public:
  HalfFinder(const Graph& graph, const passes::PrecisionOptions& precision, size_t shared_states)
      : intern_(graph, known_) {
    const auto add = [&](const Graph& part, size_t shared) {
      Capabilities ample;
      ample.max_binding_bytes = ample.max_buffer_bytes = UINT32_MAX;
      add_uses(passes::optimize(part, ample, precision, shared));
    };
    const Graph padded =
        has_data_sizes(graph) ? passes::pad_to_bounds(graph, passes::choose_padded_sizes(graph)) : graph;
    if (!needs_segments(padded)) {
      add(padded, shared_states);
      return;
    }
    for (const Segment& segment : split_into_segments(padded).segments) add(segment.graph, SIZE_MAX);
  }

  bool is_only_halved(NodeId id) {
    const NodeId common = intern_(id);
    return halved_.contains(common) && !exact_.contains(common);
  }

 private:
  void add_uses(const Graph& graph) {
    const std::vector<bool> known = graph.known_at_load();
    std::vector<bool> is_exact(graph.size());
    for (const NodeId id : graph.roots()) is_exact[id] = true;
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      const Node& node = graph[id];
      const bool moves = known[id] && node.is<op::View, op::Concat, op::Materialize>();
      if (moves ? !is_exact[id] : known[id] && node.is(Function::cast) && node.dtype == DType::f16) continue;
      for (const NodeId input : node.inputs) is_exact[input] = true;
    }
    Interner intern(graph, known_);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (known[id]) (is_exact[id] ? exact_ : halved_).insert(intern(id));
    }
  }

  Graph known_;
  Interner intern_;
  std::set<NodeId> exact_, halved_;
};

/// The least of 16 values, if every reader says that they hold all elements.
std::optional<int64_t> nibble_base_of(const Graph& graph, const std::vector<std::vector<NodeId>>& users, NodeId id) {
  std::optional<int64_t> base;
  for (const NodeId user : users[id]) {
    if (user == id) return std::nullopt;  // It is an output.
    const Node& node = graph[user];
    std::optional<int64_t> own = node.is<op::Packed>() ? node.as<op::Packed>()->nibble_base : std::nullopt;
    if (node.is<op::View>() && node.as<op::View>()->inverse) own = nibble_base_of(graph, users, user);
    if (!own || own != base.value_or(*own) || !fits_nibbles(node.dtype, *own)) return std::nullopt;
    base = own;
  }
  return base;
}

Tensor compute(const Graph& graph, NodeId id, const Weight& weight) {
  Graph own;
  Value x{&own, Interner(graph, own)(id)};
  if (weight.is_half) x = cast(x, DType::f16);
  if (weight.nibble_base) {
    const bool is_flat = nibble_words_for(x.shape()).size() == 1;
    x = to_nibbles(is_flat ? reshape(x, {element_count(x.shape())}) : x, *weight.nibble_base);
  }
  if (const auto* constant = x.node().as<op::Constant>()) return constant->tensor;
  const std::vector<reference::Box> slabs = reference::slabs_of(own, x.id, reference::slab_elements);
  std::vector<size_t> offsets{0};
  for (const reference::Box& slab : slabs) offsets.push_back(offsets.back() + slab.count() * size_of(x.dtype()));
  Tensor result = Tensor::uninitialized(x.dtype(), evaluate(x.shape(), {}));
  parallel_for(std::ssize(slabs), [&](int64_t i) {
    const Tensor part = reference::evaluate_box(own, x.id, slabs[i]);
    std::copy_n(part.data(), part.byte_count(), result.data() + offsets[i]);
  });
  return result;
}

}  // namespace

std::map<NodeId, Weight> stored_weights(const Graph& graph, const passes::PrecisionOptions& precision,
                                        size_t shared_states, const std::function<void()>& checkpoint) {
  std::vector<std::vector<NodeId>> users = graph.users();
  for (const NodeId root : graph.roots()) users[root].push_back(root);
  std::optional<HalfFinder> halves;
  if (precision.half) halves.emplace(graph, precision, shared_states);
  std::map<NodeId, Weight> weights;
  for (const NodeId id : nodes_to_store(graph)) {
    Weight weight{.is_half = halves && graph[id].dtype == DType::f32 && halves->is_only_halved(id),
                  .nibble_base = nibble_base_of(graph, users, id)};
    weight.elements = [&graph, id, weight, checkpoint] {
      checkpoint();
      Tensor elements = compute(graph, id, weight);
      checkpoint();
      return elements;
    };
    weights[id] = std::move(weight);
  }
  return weights;
}

}  // namespace pumice::engine

#include "plan/structure/structure.h"

#include "passes/passes.h"
#include "plan/memory.h"
#include "reference/reference.h"
#include "reference/slabs.h"

namespace pumice::plan {
namespace {

std::vector<NodeId> find_only_readers(const Graph& graph) {
  std::vector<NodeId> readers;
  for (const std::vector<NodeId>& users : graph.users()) readers.push_back(users.size() == 1 ? users[0] : -1);
  for (const NodeId root : graph.roots()) readers[root] = -1;
  return readers;
}

}  // namespace

Structure::Structure(const Graph& source, const Capabilities& device, const Options& wanted)
    : capabilities(device),
      options(wanted),
      graph(passes::optimize(source, device, wanted.precision, wanted.shared_states,
                             [&](std::string_view, const Graph&) { wanted.checkpoint(); })),
      precision(passes::assign_precision(graph, wanted.precision, wanted.shared_states)),
      placement(place(graph, fuse(graph), precision.storage, wanted.binds_states ? Arena::inputs : Arena::state)),
      only_readers(find_only_readers(graph)),
      resident_regions(placement.allocations.size()) {
  place_weights();
  if (!options.binds_states) place_states();
}

kernels::Problem Structure::problem(size_t task, const SymbolValues& symbols) const {
  const kernels::Group& group = placement.tasks[task].group;
  return {graph, placement.layout, group, capabilities, symbols, precision.rounds_operands[group.anchor]};
}

/// Weights lie in the order of their first use, so that those of one kernel can share a binding.
void Structure::place_weights() {
  const auto index_of = [&](NodeId id) { return placement.layout.homes[id].value().allocation; };
  std::vector<NodeId> weights;
  for (const Task& task : placement.tasks) {
    for (const NodeId id : task.plain.reads) {
      if (placement.allocations[index_of(id)].arena == Arena::weights && weight_regions.try_emplace(id).second)
        weights.push_back(id);
    }
  }
  const Borrowed borrowed = options.borrow ? options.borrow(graph, weights) : Borrowed{};
  residents.weight_buffers = borrowed.buffers;
  if (!borrowed.buffers.empty()) residents.weight_buffers.push_back(0);
  for (const NodeId id : weights) {
    const auto loan = borrowed.regions.find(id);
    resident_regions[index_of(id)] = weight_regions[id] =
        loan != borrowed.regions.end() ? loan->second : place_weight(id, placement.allocations[index_of(id)]);
  }
}

Region Structure::place_weight(NodeId id, const Allocation& allocation) {
  const Region region =
      append_block(Arena::weights, allocation.bytes({}), capabilities.max_buffer_bytes, residents.weight_buffers);
  Region part = region;
  for (const reference::Box& slab : reference::slabs_of(graph, id, reference::slab_elements)) {
    part.size = slab.count() * size_of(allocation.dtype);
    residents.weights.push_back({part, [this, id, slab] { return reference::evaluate_box(graph, id, slab); }});
    part.offset += part.size;
  }
  return region;
}

void Structure::place_states() {
  for (size_t i = 0; i < graph.states.size(); ++i) {
    const Allocation& allocation = placement.allocations[placement.states[i]];
    resident_regions[placement.states[i]] = append_state(
        residents, allocation.bytes({}), options.shared_states, capabilities.max_buffer_bytes,
        [this, i, dtype = allocation.dtype] {
          // The arena is cleared first.
          return graph.states[i].starts_at_zero ? Tensor() : reference::convert(graph.states[i].initial, dtype);
        });
  }
}

}  // namespace pumice::plan

// Gives inputs, outputs, activations and temporaries their memory.
#include <algorithm>

#include "plan/memory.h"
#include "plan/schedule/schedule.h"

namespace pumice::plan {
namespace {

std::vector<Transfer> transfers(const Structure& structure, const std::vector<int>& indices,
                                const std::vector<Region>& regions, const SymbolValues& symbols) {
  std::vector<Transfer> result;
  for (const int index : indices) {
    const Allocation& allocation = structure.placement.allocations[index];
    Region region = regions[index];
    region.size = allocation.bytes(symbols);
    result.push_back({region, allocation.dtype, evaluate(structure.graph[allocation.node].shape, symbols)});
  }
  return result;
}

bool is_only_rounded(const Structure& structure, const std::vector<ScheduledTask>& tasks, NodeId id) {
  const Graph& graph = structure.graph;
  if (graph[id].dtype != DType::f32 || !structure.options.precision.half) return false;
  do {
    if (structure.only_readers[id] < 0) return false;
    id = structure.only_readers[id];
  } while (graph[id].is<op::View>());
  const std::optional<kernels::Storage>& home = structure.placement.layout.homes[id];
  if (graph[id].is<op::Materialize>()) return home && home->dtype == DType::f16;
  return graph[id].is<op::Matmul>() && std::ranges::any_of(tasks, [&](const ScheduledTask& scheduled) {
           return structure.placement.tasks[scheduled.task].group.anchor == id &&
                  scheduled.recipe.stages[0].uses_matrices;
         });
}

}  // namespace

std::vector<Region> allocate(const Structure& structure, std::vector<ScheduledTask>& tasks, const SymbolValues& symbols,
                             Plan& plan) {
  const auto buffers = [&](Arena arena) -> std::vector<uint64_t>& {
    return plan.buffers.at(static_cast<size_t>(arena));
  };
  const auto append = [&](Arena arena, uint64_t bytes) {
    return append_block(arena, bytes, structure.capabilities.max_buffer_bytes, buffers(arena));
  };
  buffers(Arena::weights) = structure.residents.weight_buffers;
  buffers(Arena::state) = structure.residents.state_buffers;
  std::vector<Region> regions = structure.resident_regions;
  std::vector<int> inputs = structure.placement.inputs;
  if (structure.options.binds_states)
    inputs.insert(inputs.end(), structure.placement.states.begin(), structure.placement.states.end());
  for (const int index : inputs)
    regions[index] = append(Arena::inputs, structure.placement.allocations[index].bytes(symbols));
  for (const int index : structure.placement.outputs)
    regions[index] = append(Arena::outputs, structure.placement.allocations[index].bytes(symbols));

  std::vector<Block> blocks;
  std::vector<Region*> owners;
  std::map<int, size_t> block_of;
  for (ScheduledTask& scheduled : tasks) {
    const Task& task = structure.placement.tasks[scheduled.task];
    const int first = structure.options.reuse_memory ? scheduled.first_wave : 0;
    const int last = structure.options.reuse_memory
                         ? scheduled.first_wave + static_cast<int>(scheduled.recipe.stages.size()) - 1
                         : 0;
    const auto use = [&](int index) {
      if (structure.placement.allocations[index].arena != Arena::scratch) return;
      const auto [entry, is_new] = block_of.emplace(index, blocks.size());
      if (is_new) {
        blocks.push_back({structure.placement.allocations[index].bytes(symbols), first, last});
        owners.push_back(&regions[index]);
      }
      Block& block = blocks[entry->second];
      block = {block.bytes, std::min(block.first, first), std::max(block.last, last)};
    };
    use(task.group.destination.allocation);
    for (const NodeId id : scheduled.sources->reads) use(structure.placement.layout.homes[id].value().allocation);
    scheduled.temporaries.resize(scheduled.recipe.temporaries.size());
    for (size_t i = 0; i < scheduled.temporaries.size(); ++i) {
      const auto bytes = static_cast<uint64_t>(scheduled.recipe.temporaries[i].bytes);
      if (scheduled.recipe.temporaries[i].is_counter) {
        scheduled.temporaries[i] = append(Arena::counters, bytes);
      } else {
        blocks.push_back({bytes, first, last});
        owners.push_back(&scheduled.temporaries[i]);
      }
    }
  }
  const std::vector<Region> overlaid =
      overlay_blocks(Arena::scratch, blocks, structure.capabilities.max_buffer_bytes, buffers(Arena::scratch));
  for (size_t i = 0; i < owners.size(); ++i) *owners[i] = overlaid[i];
  plan.inputs = transfers(structure, inputs, regions, symbols);
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    plan.inputs[i].is_state = i >= structure.graph.inputs.size();
    plan.inputs[i].is_rounded =
        !plan.inputs[i].is_state && is_only_rounded(structure, tasks, structure.graph.inputs[i].node);
  }
  plan.outputs = transfers(structure, structure.placement.outputs, regions, symbols);
  return regions;
}

}  // namespace pumice::plan

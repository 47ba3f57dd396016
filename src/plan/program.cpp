#include "plan/program.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "passes/passes.h"
#include "plan/schedule/launch.h"
#include "plan/memory.h"
#include "plan/structure/placement.h"
#include "reference/reference.h"
#include "reference/slabs.h"

namespace pumice::plan {
namespace {

/// Weights are prepared in parts of this size, whose temporaries stay in a core's cache.
constexpr int64_t slab_elements = int64_t{1} << 18;

/// A task under one set of sizes.
struct Job {
  size_t task;
  std::string problem;
  kernels::Recipe recipe;
  int first_wave;
  std::vector<Region> temporaries;
};

/// Views may have more elements than that, since they take no memory.
void require_32_bit_indices(const Graph& graph, const kernels::Layout& layout, const SymbolValues& symbols) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (element_count(node.shape).evaluate(symbols) <= INT32_MAX) continue;
    const std::vector<int64_t> sizes = evaluate(node.shape, symbols);
    if (layout.homes[id] || is_anchor(node) || std::ranges::max(sizes) > INT32_MAX) {
      fail(ErrorKind::device, "a tensor of shape {} in {} is too large for the 32 bits that kernels index with",
           to_string(to_shape(sizes)), node.origin);
    }
  }
}

std::string describe(const kernels::Problem& problem, const Task& task) {
  std::string text(kernels::family_name(problem.graph, task.group));
  const auto append = [&](const Shape& shape) { text += " " + to_string(to_shape(evaluate(shape, problem.symbols))); };
  if (is_anchor(problem.node()) && !task.group.is_copy) {
    for (const NodeId input : problem.node().inputs) append(problem.graph[input].shape);
  } else {
    append(problem.node().shape);
  }
  return text + fmt::format(" {} #{:08x}", problem.half_precision ? "fp16" : "fp32", task.structure >> 32U);
}

uint64_t bytes_of(const Allocation& allocation, const SymbolValues& symbols) {
  return allocation.elements.evaluate(symbols) * size_of(allocation.dtype);
}

}  // namespace

struct Program::Stages {
  Stages(const Graph& source, const Capabilities& device, const Options& wanted)
      : capabilities(device),
        options(wanted),
        graph(passes::optimize(source, device, wanted.precision, wanted.checkpoint)),
        precision(passes::assign_precision(graph, wanted.precision, wanted.shared_states)),
        placement(place(graph, fuse(graph), precision.storage)),
        resident_regions(placement.allocations.size()),
        shaders(placement.tasks.size()) {
    place_weights();
    place_states();
  }

  kernels::Problem problem(size_t task, const SymbolValues& symbols) const {
    const kernels::Group& group = placement.tasks[task].group;
    return {graph, placement.layout, group, capabilities, symbols, precision.rounds_operands[group.anchor]};
  }

  /// Weights lie in the order of their first use, so that those of one kernel can share a binding.
  void place_weights() {
    const auto index_of = [&](NodeId id) { return placement.layout.homes[id].value().allocation; };
    std::vector<NodeId> weights;
    for (const Task& task : placement.tasks) {
      for (const NodeId id : task.reads) {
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

  Region place_weight(NodeId id, const Allocation& allocation) {
    const Region region =
        append_block(Arena::weights, bytes_of(allocation, {}), capabilities.max_buffer_bytes, residents.weight_buffers);
    Region part = region;
    for (const reference::Box& slab : reference::slabs_of(graph, id, slab_elements)) {
      part.size = slab.count() * size_of(allocation.dtype);
      residents.weights.push_back({part, [this, id, slab] { return reference::evaluate_box(graph, id, slab); }});
      part.offset += part.size;
    }
    return region;
  }

  void place_states() {
    for (size_t i = 0; i < graph.states.size(); ++i) {
      if (i > 0 && i == options.shared_states) residents.state_buffers.push_back(0);
      const int index = placement.states[i];
      const Allocation& allocation = placement.allocations[index];
      resident_regions[index] =
          append_block(Arena::state, bytes_of(allocation, {}), capabilities.max_buffer_bytes, residents.state_buffers);
      residents.states.push_back({resident_regions[index], [this, i, dtype = allocation.dtype] {
                                    return reference::convert(graph.states[i].initial, dtype);
                                  }});
    }
  }

  /// Picks each task's recipe, and starts it in the first wave after all that it waits for.
  std::vector<Job> schedule(const SymbolValues& symbols, const Chooser& choose) const {
    std::vector<std::vector<kernels::Recipe>> offers(placement.tasks.size());
    parallel_for(std::ssize(offers), [&](int64_t index) {
      options.checkpoint();
      const Shape& result = graph[placement.tasks[index].group.root].shape;
      if (element_count(result).evaluate(symbols) != 0) offers[index] = kernels::recipes_for(problem(index, symbols));
    });
    std::vector<Job> jobs;
    std::vector<int> finished(placement.tasks.size());
    for (size_t index = 0; index < placement.tasks.size(); ++index) {
      const Task& task = placement.tasks[index];
      for (const size_t earlier : task.after) finished[index] = std::max(finished[index], finished[earlier]);
      std::vector<kernels::Recipe>& recipes = offers[index];
      if (recipes.empty()) continue;
      const kernels::Problem asked = problem(index, symbols);
      std::vector<std::string> names;
      names.reserve(recipes.size());
      for (const kernels::Recipe& recipe : recipes) names.push_back(recipe.name);
      Job job{index, describe(asked, task), {}, finished[index]};
      job.recipe = std::move(recipes.at(choose ? choose(job.problem, names) : 0));
      finished[index] += static_cast<int>(job.recipe.stages.size());
      jobs.push_back(std::move(job));
    }
    return jobs;
  }

  /// The region of every allocation, and of the jobs' temporaries.
  std::vector<Region> allocate(std::vector<Job>& jobs, const SymbolValues& symbols, Plan& plan) const {
    const auto buffers = [&](Arena arena) -> std::vector<uint64_t>& {
      return plan.buffers.at(static_cast<size_t>(arena));
    };
    const auto append = [&](Arena arena, uint64_t bytes) {
      return append_block(arena, bytes, capabilities.max_buffer_bytes, buffers(arena));
    };
    buffers(Arena::weights) = residents.weight_buffers;
    buffers(Arena::state) = residents.state_buffers;
    std::vector<Region> regions = resident_regions;
    for (const int index : placement.inputs)
      regions[index] = append(Arena::inputs, bytes_of(placement.allocations[index], symbols));
    for (const int index : placement.outputs)
      regions[index] = append(Arena::outputs, bytes_of(placement.allocations[index], symbols));

    std::vector<Block> blocks;
    std::vector<Region*> owners;
    std::map<int, size_t> block_of;
    for (Job& job : jobs) {
      const Task& task = placement.tasks[job.task];
      const int first = options.reuse_memory ? job.first_wave : 0;
      const int last = options.reuse_memory ? job.first_wave + static_cast<int>(job.recipe.stages.size()) - 1 : 0;
      const auto use = [&](int index) {
        if (placement.allocations[index].arena != Arena::scratch) return;
        const auto [entry, is_new] = block_of.emplace(index, blocks.size());
        if (is_new) {
          blocks.push_back({bytes_of(placement.allocations[index], symbols), first, last});
          owners.push_back(&regions[index]);
        }
        Block& block = blocks[entry->second];
        block = {block.bytes, std::min(block.first, first), std::max(block.last, last)};
      };
      use(task.group.destination.allocation);
      for (const NodeId id : task.reads) use(placement.layout.homes[id].value().allocation);
      job.temporaries.resize(job.recipe.temporaries.size());
      for (size_t i = 0; i < job.temporaries.size(); ++i) {
        const auto bytes = static_cast<uint64_t>(job.recipe.temporaries[i].bytes);
        if (job.recipe.temporaries[i].is_counter) {
          job.temporaries[i] = append(Arena::counters, bytes);
        } else {
          blocks.push_back({bytes, first, last});
          owners.push_back(&job.temporaries[i]);
        }
      }
    }
    const std::vector<Region> overlaid =
        overlay_blocks(Arena::scratch, blocks, capabilities.max_buffer_bytes, buffers(Arena::scratch));
    for (size_t i = 0; i < owners.size(); ++i) *owners[i] = overlaid[i];
    return regions;
  }

  /// The job's dispatches, each with its wave.
  std::vector<std::pair<int, Dispatch>> dispatches(const Job& job, const SymbolValues& symbols,
                                                   const std::vector<Region>& regions) {
    options.checkpoint();
    const kernels::Problem asked = problem(job.task, symbols);
    const auto region_of = [&](int id) { return id >= 0 ? regions.at(id) : job.temporaries.at(-1 - id); };
    std::vector<std::pair<int, Dispatch>> result;
    for (size_t i = 0; i < job.recipe.stages.size(); ++i) {
      const kernels::Stage& stage = job.recipe.stages[i];
      if (asked.now(stage.groups) <= 0) continue;
      const std::string key = job.recipe.name + "/" + (stage.key.empty() ? std::to_string(i) : stage.key);
      for (Dispatch& dispatch :
           launch(asked, stage, result.empty() ? job.recipe.flops : 0, region_of, shaders[job.task][key])) {
        dispatch.kernel = kernels::family_name(graph, asked.group);
        dispatch.problem = job.problem;
        dispatch.variant = job.recipe.name;
        dispatch.origin = placement.tasks[job.task].origin;
        result.emplace_back(job.first_wave + static_cast<int>(i), std::move(dispatch));
      }
    }
    return result;
  }

  std::vector<Transfer> transfers(const std::vector<int>& indices, const std::vector<Region>& regions,
                                  const SymbolValues& symbols) const {
    std::vector<Transfer> result;
    for (const int index : indices) {
      const Allocation& allocation = placement.allocations[index];
      Region region = regions[index];
      region.size = bytes_of(allocation, symbols);
      result.push_back({region, allocation.dtype, evaluate(graph[allocation.node].shape, symbols)});
    }
    return result;
  }

  Capabilities capabilities;
  Options options;
  Graph graph;
  passes::PrecisionMap precision;
  Placement placement;
  Residents residents;
  std::vector<Region> resident_regions;
  std::map<NodeId, Region> weight_regions;
  std::vector<std::map<std::string, StageCache>> shaders;  ///< For each task.
};

Program::Program(const Graph& graph, const Capabilities& capabilities, const Options& options)
    : stages_(std::make_unique<Stages>(graph, capabilities, options)) {}

Program::~Program() = default;

const Residents& Program::residents() const { return stages_->residents; }
const std::map<NodeId, Region>& Program::weight_regions() const { return stages_->weight_regions; }

Plan Program::plan(const SymbolValues& symbols, const Chooser& choose) {
  Stages& stages = *stages_;
  require_32_bit_indices(stages.graph, stages.placement.layout, symbols);
  std::vector<Job> jobs = stages.schedule(symbols, choose);
  Plan plan;
  const std::vector<Region> regions = stages.allocate(jobs, symbols, plan);
  plan.inputs = stages.transfers(stages.placement.inputs, regions, symbols);
  plan.outputs = stages.transfers(stages.placement.outputs, regions, symbols);

  std::vector<std::vector<std::pair<int, Dispatch>>> by_job(jobs.size());
  parallel_for(static_cast<int64_t>(jobs.size()),
               [&](int64_t i) { by_job[i] = stages.dispatches(jobs[i], symbols, regions); });
  std::map<int, std::vector<Dispatch>> waves;
  for (auto& list : by_job) {
    for (auto& [wave, dispatch] : list) waves[wave].push_back(std::move(dispatch));
  }
  for (auto& [wave, list] : waves) {
    list.front().barrier_before = !plan.dispatches.empty();
    std::move(list.begin(), list.end(), std::back_inserter(plan.dispatches));
  }
  return plan;
}

const Graph& Program::graph() const { return stages_->graph; }

std::vector<Step> Program::steps(const SymbolValues& symbols, const Chooser& choose) const {
  std::vector<Job> jobs = stages_->schedule(symbols, choose);
  Plan unused;
  const std::vector<Region> regions = stages_->allocate(jobs, symbols, unused);
  const auto place = [&](NodeId id, const kernels::Storage& at) {
    return Place{id, regions[at.allocation], at.dtype, at.offset.evaluate(symbols), evaluate(at.strides, symbols)};
  };
  std::vector<Step> steps;
  for (const Job& job : jobs) {
    const Task& task = stages_->placement.tasks[job.task];
    Step& step = steps.emplace_back(Step{job.problem, task.origin, {}, place(task.group.root, task.group.destination)});
    for (const NodeId id : task.reads) step.reads.push_back(place(id, stages_->placement.layout.homes[id].value()));
  }
  return steps;
}

}  // namespace pumice::plan

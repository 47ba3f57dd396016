#include "plan/schedule/schedule.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "target/gpus.h"

namespace pumice::plan {
namespace {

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

/// The key under which tuning is saved.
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

/// Adds those of `names` that rank too low to be offered, or that only a GPU with registers to spare is.
void add_missing(const kernels::Problem& problem, std::vector<std::string> names,
                 std::vector<kernels::Recipe>& recipes) {
  for (const kernels::Recipe& recipe : recipes) std::erase(names, recipe.name);
  for (const bool is_roomy : {false, true}) {
    if (names.empty()) return;
    const Capabilities capabilities = is_roomy ? without_register_budget(problem.capabilities) : problem.capabilities;
    for (kernels::Recipe& recipe : kernels::recipes_for({problem.graph, problem.layout, problem.group, capabilities,
                                                         problem.symbols, problem.half_precision, true})) {
      if (std::erase(names, recipe.name) > 0) recipes.push_back(std::move(recipe));
    }
  }
}

ScheduledTask with_chosen_recipe(const Structure& structure, size_t index, const SymbolValues& symbols,
                                 std::vector<kernels::Recipe> recipes, const Chooser& choose) {
  const Task& task = structure.placement.tasks[index];
  const kernels::Problem asked = structure.problem(index, symbols);
  Offer offer{describe(asked, task), kernels::size_class_of(asked)};
  if (structure.options.observe) structure.options.observe(asked, offer.problem);
  if (structure.options.tuned) add_missing(asked, structure.options.tuned(offer.problem), recipes);
  for (const kernels::Recipe& recipe : recipes) offer.variants.push_back(recipe.name);
  kernels::Recipe& recipe = recipes.at(choose ? choose(offer) : 0);
  const Sources* sources = recipe.fuses_norm() ? &task.with_norm : &task.plain;
  return {index, offer.problem, std::move(recipe), sources};
}

/// Tasks with nothing to do still pass on their order.
void assign_waves(const std::vector<Task>& all, std::vector<ScheduledTask>& scheduled) {
  std::vector<int> finished(all.size());
  auto next = scheduled.begin();
  for (size_t index = 0; index < all.size(); ++index) {
    const bool runs = next != scheduled.end() && next->task == index;
    for (const size_t earlier : (runs ? *next->sources : all[index].plain).after)
      finished[index] = std::max(finished[index], finished[earlier]);
    if (!runs) continue;
    next->first_wave = finished[index];
    finished[index] += static_cast<int>(next->recipe.stages.size());
    ++next;
  }
}

}  // namespace

std::vector<ScheduledTask> schedule(const Structure& structure, const SymbolValues& symbols, const Chooser& choose) {
  require_32_bit_indices(structure.graph, structure.placement.layout, symbols);
  std::vector<std::vector<kernels::Recipe>> offers(structure.placement.tasks.size());
  parallel_for(std::ssize(offers), [&](int64_t index) {
    structure.options.checkpoint();
    const Shape& result = structure.graph[structure.placement.tasks[index].group.root].shape;
    if (element_count(result).evaluate(symbols) != 0)
      offers[index] = kernels::recipes_for(structure.problem(index, symbols));
  });
  const std::vector<Task>& all = structure.placement.tasks;
  std::vector<ScheduledTask> tasks;
  std::vector<bool> is_awaited(all.size());
  std::vector<bool> is_fused(all.size());
  for (size_t index = all.size(); index-- > 0;) {
    const Task& task = all[index];
    const bool is_scratch = structure.placement.allocations[task.group.destination.allocation].arena == Arena::scratch;
    if (is_fused[index] && !is_awaited[index] && is_scratch) continue;
    const Sources* sources = &task.plain;
    if (!offers[index].empty()) {
      tasks.push_back(with_chosen_recipe(structure, index, symbols, std::move(offers[index]), choose));
      sources = tasks.back().sources;
    }
    for (const size_t earlier : task.plain.after) is_fused[earlier] = is_fused[earlier] || sources != &task.plain;
    for (const size_t earlier : sources->after) is_awaited[earlier] = true;
  }
  std::ranges::reverse(tasks);
  assign_waves(all, tasks);
  return tasks;
}

}  // namespace pumice::plan

#include "plan/launch.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/hash.h"
#include "base/integer.h"

namespace pumice::plan {
namespace {

using kernels::Binding;
using kernels::Problem;
using kernels::Stage;
using kernels::Usage;

Binding own_binding(uint32_t first, const Region& region, const Capabilities& capabilities) {
  if (region.size <= capabilities.max_binding_bytes) return {first};
  const uint64_t span = std::bit_floor(capabilities.max_binding_bytes);
  return {first, static_cast<uint32_t>((region.size + span - 1) / span), span};
}

struct Bindings {
  std::vector<Binding> of_tensors;
  std::vector<Region> regions;
};

/// Tensors that share a binding.
struct Window {
  Region region;
  std::vector<size_t> members;
};

/// Joins the two windows that together take the least room.
bool join_closest(std::vector<Window>& windows, const Capabilities& capabilities) {
  std::optional<std::pair<size_t, size_t>> best;
  Region joined{Arena::scratch, 0, 0, capabilities.max_binding_bytes + 1};
  for (size_t i = 0; i < windows.size(); ++i) {
    for (size_t j = i + 1; j < windows.size(); ++j) {
      const Region& a = windows[i].region;
      const Region& b = windows[j].region;
      const uint64_t begin = std::min(a.offset, b.offset);
      const uint64_t size = std::max(a.offset + a.size, b.offset + b.size) - begin;
      if (a.arena != b.arena || a.buffer != b.buffer || size >= joined.size) continue;
      joined = {a.arena, a.buffer, begin, size};
      best = {i, j};
    }
  }
  if (!best) return false;
  Window& first = windows[best->first];
  first.region = joined;
  first.members.insert(first.members.end(), windows[best->second].members.begin(), windows[best->second].members.end());
  windows.erase(windows.begin() + static_cast<ptrdiff_t>(best->second));
  return true;
}

/// A binding for each tensor lets drivers see that they do not alias. Only where there are too few do tensors share.
Bindings assign_bindings(const std::vector<Region>& tensors, const Problem& problem) {
  const Capabilities& capabilities = problem.capabilities;
  std::vector<Window> windows;
  uint32_t count = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    windows.push_back({tensors[i], {i}});
    count += own_binding(0, tensors[i], capabilities).count;
  }
  for (; count > capabilities.max_storage_buffers; --count) {
    if (join_closest(windows, capabilities)) continue;
    fail(ErrorKind::device, "the {} of {} needs {} storage buffers of up to {} bytes, and the device has {}", name_of(problem.node().op),
         problem.node().origin, count, capabilities.max_binding_bytes, capabilities.max_storage_buffers);
  }
  Bindings result{std::vector<Binding>(tensors.size())};
  for (const auto& [region, members] : windows) {
    const Binding binding = own_binding(static_cast<uint32_t>(result.regions.size()), region, capabilities);
    for (const size_t member : members) {
      result.of_tensors[member] = binding;
      if (members.size() > 1) result.of_tensors[member].offset_parameter = kernels::first_offset_parameter - static_cast<int>(member);
    }
    const uint64_t span = binding.count == 1 ? region.size : binding.span_bytes;
    for (uint64_t at = 0; at < region.size; at += span) {
      result.regions.push_back({region.arena, region.buffer, region.offset + at, std::min(span, region.size - at)});
    }
  }
  return result;
}

void write_shader(const Problem& problem, const Stage& stage, shader::Shader& shader, const kernels::Context::Binder& binder, BuiltStage& built) {
  const uint32_t subgroup_size = problem.capabilities.subgroup_size;
  const Expr thread = stage.uses_subgroups ? shader.index(shader.subgroup(), stage.threads / subgroup_size) * subgroup_size +
                                                 shader.index(shader.thread_in_subgroup(), subgroup_size)
                                           : shader.index(shader.thread(), stage.threads);
  shader::U32 group = shader.group(0);
  if (built.folded) group = (shader.group(2) * shader.group_count(1) + shader.group(1)) * shader.group_count(0) + group;
  // A stage with arguments is cut to the sizes in hand, so its count of groups follows them as one more.
  const int count_key = kernels::argument_parameter(static_cast<int>(stage.arguments.size()));
  const Expr groups = stage.arguments.empty() ? stage.groups : shader.index(shader.parameter(count_key), INT32_MAX);
  shader.when(built.folded ? group < shader.value(groups) : shader.boolean(true), [&] {
    kernels::Context context(problem, shader, binder, shader.index(group, groups), thread);
    stage.body(context);
    built.nodes_read = context.nodes_read();
  });
}

/// Tensors that `built` does not yet list get bindings of their own.
std::shared_ptr<const BuiltStage> build(const Problem& problem, const Stage& stage, const std::function<Region(int)>& region_of, BuiltStage built) {
  uint32_t binding_count = 0;
  for (const Binding& binding : built.bindings) binding_count = std::max(binding_count, binding.first + binding.count);
  const auto binder = [&](const kernels::Use& use) {
    if (std::find(built.uses.begin(), built.uses.end(), use) == built.uses.end()) built.uses.push_back(use);
    const auto position = static_cast<size_t>(std::find(built.ids.begin(), built.ids.end(), use.id) - built.ids.begin());
    if (position == built.ids.size()) {
      built.ids.push_back(use.id);
      built.bindings.push_back(own_binding(binding_count, region_of(use.id), problem.capabilities));
      binding_count += built.bindings.back().count;
    }
    return built.bindings[position];
  };
  shader::Shader shader({std::string(kernels::family_name(problem.graph, problem.group)), stage.threads, problem.capabilities.preserves_nan, stage.uses_matrices});
  write_shader(problem, stage, shader, binder, built);
  built.parameters = shader.parameters();
  Module module{shader.finish(), 0, binding_count, static_cast<uint32_t>(built.parameters.size()), stage.threads, shader.shared_bytes(),
                stage.uses_subgroups ? problem.capabilities.subgroup_size : 0};
  for (const uint32_t word : module.words) module.hash = hash_mix(module.hash, word);
  built.module = std::make_shared<const Module>(std::move(module));
  return std::make_shared<const BuiltStage>(std::move(built));
}

std::array<uint32_t, 3> fold_grid(int64_t groups, const Capabilities& capabilities) {
  const int64_t rows = divide_up(groups, capabilities.max_groups[0]);
  const int64_t planes = divide_up(rows, capabilities.max_groups[1]);
  if (planes > capabilities.max_groups[2] || groups > INT32_MAX) fail(ErrorKind::device, "a kernel needs {} workgroups, more than the device can launch", groups);
  const int64_t height = divide_up(rows, planes);
  return {static_cast<uint32_t>(divide_up(groups, height * planes)), static_cast<uint32_t>(height), static_cast<uint32_t>(planes)};
}

/// A tensor is dense, or else a slab of a dense concat: one run that repeats.
Footprint footprint(const kernels::Storage& storage, const Shape& shape, Region region, const SymbolValues& symbols) {
  std::vector<std::pair<uint64_t, uint64_t>> dimensions;
  const uint64_t bytes = size_of(storage.dtype);
  for (size_t d = 0; d < shape.size(); ++d) {
    const auto size = static_cast<uint64_t>(shape[d].evaluate(symbols));
    if (size == 0) return {{region.arena, region.buffer, region.offset, 0}};
    if (size > 1) dimensions.emplace_back(storage.strides[d].evaluate(symbols) * bytes, size);
  }
  std::sort(dimensions.begin(), dimensions.end());
  region.offset += storage.offset.evaluate(symbols) * bytes;
  region.size = bytes;
  Footprint result;
  for (const auto& [stride, size] : dimensions) {
    if (result.period == 0 && stride != region.size) result = {{}, region.size, stride};
    region.size += stride * (size - 1);
  }
  result.region = region;
  return result;
}

void add_footprints(const Problem& problem, const BuiltStage& built, const std::function<Region(int)>& region_of, Dispatch& dispatch) {
  const auto add = [&](std::vector<Footprint>& list, const kernels::Storage& storage, NodeId id) {
    const Shape& shape = problem.graph[id].shape;
    const Footprint touched = footprint(storage, shape, region_of(storage.allocation), problem.symbols);
    if (touched.region.size != 0) list.push_back(touched);
    dispatch.bytes += static_cast<double>(problem.now(element_count(shape)) * size_of(storage.dtype));
  };
  for (const NodeId id : built.nodes_read) add(dispatch.reads, problem.layout.homes[id].value(), id);
  for (const kernels::Use& use : built.uses) {
    if (use.id < 0) {
      (use.usage == Usage::read ? dispatch.reads : dispatch.writes).push_back({region_of(use.id)});
    } else if (use.usage == Usage::write) {
      add(dispatch.writes, problem.group.destination, problem.group.root);
    }
  }
}

}  // namespace

Dispatch launch(const Problem& problem, const Stage& stage, const std::function<Region(int)>& region_of, StageCache& cache) {
  Dispatch dispatch;
  dispatch.groups = fold_grid(problem.now(stage.groups), problem.capabilities);
  const bool folded = dispatch.groups[1] * dispatch.groups[2] > 1;
  if (cache.empty()) cache.push_back(build(problem, stage, region_of, {.folded = folded}));

  std::vector<Region> tensors;
  for (const int id : cache.front()->ids) tensors.push_back(region_of(id));
  Bindings bindings = assign_bindings(tensors, problem);
  auto found = std::find_if(cache.begin(), cache.end(), [&](const auto& built) { return built->folded == folded && built->bindings == bindings.of_tensors; });
  if (found == cache.end()) {
    found = cache.insert(cache.end(), build(problem, stage, region_of, {.ids = cache.front()->ids, .bindings = bindings.of_tensors, .folded = folded}));
  }
  const BuiltStage& built = **found;

  for (const int key : built.parameters) {
    int64_t value = 0;
    if (key >= 0) {
      value = problem.symbols.at(key);
    } else if (key > kernels::first_offset_parameter) {
      value = -1 - key < std::ssize(stage.arguments) ? stage.arguments[-1 - key] : problem.now(stage.groups);
    } else {
      const size_t tensor = kernels::first_offset_parameter - key;
      value = static_cast<int64_t>((tensors[tensor].offset - bindings.regions[built.bindings[tensor].first].offset) / 16);
    }
    if (key >= 0 && (value > INT32_MAX || value < INT32_MIN)) fail(ErrorKind::device, "the size {} does not fit in the 32 bits that kernels index with", value);
    dispatch.push_constants.push_back(static_cast<uint32_t>(value));
  }
  dispatch.module = built.module;
  dispatch.bindings = std::move(bindings.regions);
  add_footprints(problem, built, region_of, dispatch);
  return dispatch;
}

}  // namespace pumice::plan

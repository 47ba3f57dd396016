#include "plan/schedule/launch.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/integer.h"
#include "plan/schedule/bindings.h"
#include "plan/schedule/footprint.h"

namespace pumice::plan {
namespace {

using kernels::Binding;
using kernels::Problem;
using kernels::Stage;
using kernels::Usage;

namespace push = shader::push;

void write_shader(const Problem& problem, const Stage& stage, shader::Shader& shader,
                  const kernels::Context::Binder& binder, BuiltStage& built) {
  const uint32_t subgroup_size = problem.capabilities.subgroup_size;
  const Expr thread = stage.uses_subgroups
                          ? shader.index(shader.subgroup(), stage.threads / subgroup_size) * subgroup_size +
                                shader.index(shader.thread_in_subgroup(), subgroup_size)
                          : shader.index(shader.thread(), stage.threads);
  shader::U32 group = shader.group(0);
  if (built.folded) group = (shader.group(2) * shader.group_count(1) + shader.group(1)) * shader.group_count(0) + group;
  if (built.sliced) group = group + shader.push_constant(push::FirstGroup{});
  // A stage with arguments is cut to the sizes in hand, so its count of groups is not known here.
  const Expr groups = stage.arguments.empty() ? stage.groups : INT32_MAX;
  shader.when(built.folded ? group < shader.push_constant(push::EndGroup{}) : shader.boolean(true), [&] {
    kernels::Context context(problem, shader, binder, shader.index(group, groups), thread, stage);
    stage.body(context);
    built.nodes_read = context.nodes_read();
    if (built.trace) built.trace = {static_cast<int>(group.id), thread, shader.meanings(), context.accesses()};
  });
}

/// Tensors that `built` does not yet list get bindings of their own.
std::shared_ptr<const BuiltStage> build(const Problem& problem, const Stage& stage, const RegionOf& region_of,
                                        BuiltStage built) {
  uint32_t binding_count = 0;
  for (const Binding& binding : built.bindings) binding_count = std::max(binding_count, binding.first + binding.count);
  const auto binder = [&](const kernels::Use& use) {
    if (std::find(built.uses.begin(), built.uses.end(), use) == built.uses.end()) built.uses.push_back(use);
    const auto position =
        static_cast<size_t>(std::find(built.ids.begin(), built.ids.end(), use.id) - built.ids.begin());
    if (position == built.ids.size()) {
      built.ids.push_back(use.id);
      built.bindings.push_back(own_binding(binding_count, region_of(use.id), problem.capabilities));
      binding_count += built.bindings.back().count;
    }
    return built.bindings[position];
  };
  shader::Shader shader(
      {std::string(kernels::family_name(problem.graph, problem.group)), stage.threads,
       problem.capabilities.preserves_nan, stage.uses_matrices || problem.capabilities.needs_memory_model,
       problem.capabilities.keeps_float_order, problem.symbols, problem.capabilities.rounds_half_conversions});
  write_shader(problem, stage, shader, binder, built);
  built.push_constants = shader.push_constants();
  built.index_widths = shader.indices().widths();
  Module module{shader.finish(binding_count),
                0,
                binding_count,
                static_cast<uint32_t>(built.push_constants.size()),
                stage.threads,
                shader.shared_bytes(),
                stage.uses_subgroups ? problem.capabilities.subgroup_size : 0,
                shader.texel_views(),
                stage.knows_fragments};
  built.module = seal(std::move(module));
  return std::make_shared<const BuiltStage>(std::move(built));
}

std::array<uint32_t, 3> fold_grid(int64_t groups, const Capabilities& capabilities) {
  const int64_t rows = divide_up(groups, capabilities.max_groups[0]);
  const int64_t planes = divide_up(rows, capabilities.max_groups[1]);
  if (planes > capabilities.max_groups[2] || groups > INT32_MAX)
    fail(ErrorKind::device, "a kernel needs {} workgroups, more than the device can launch", groups);
  const int64_t height = divide_up(rows, planes);
  return {static_cast<uint32_t>(divide_up(groups, height * planes)), static_cast<uint32_t>(height),
          static_cast<uint32_t>(planes)};
}

/// Builds a stage's dispatches, one for each slice of its workgroups.
class Launcher {
 public:
  Launcher(const Problem& problem, const Stage& stage, const RegionOf& region_of, StageCache& cache)
      : problem_(problem), stage_(stage), region_of_(region_of), cache_(cache), groups_(problem.now(stage.groups)) {
    if (cache.empty())
      cache.push_back(build(problem, stage, region_of, {.folded = groups_ > problem.capabilities.max_groups[0]}));
    for (const kernels::MemoryId& id : cache.front()->ids) tensors_.push_back(region_of(id));
  }

  std::vector<Dispatch> run(double flops) {
    // A dispatch cannot be interrupted, so none may be longer than a submission.
    const double budget = problem_.capabilities.submission_flops() * static_cast<double>(stage_.repeats);
    const int64_t most_groups = divide_up(groups_, std::max<int64_t>(1, std::llround(std::ceil(flops / budget))));
    std::vector<Slice> slices;
    if (assign_bindings(tensors_, tensors_, problem_.capabilities)) {
      for (int64_t first = 0; first < groups_; first += most_groups)
        slices.push_back({first, std::min(most_groups, groups_ - first), tensors_});
    } else {
      const BuiltStage traced =
          *build(problem_, stage_, region_of_,
                 {.ids = cache_.front()->ids, .bindings = cache_.front()->bindings, .trace = Trace{}});
      slices = slice_to_fit(traced.trace.value(), traced.ids, tensors_, groups_, most_groups, problem_);
    }
    std::vector<Dispatch> dispatches;
    for (const Slice& slice : slices) {
      Dispatch& dispatch = dispatches.emplace_back(dispatch_of(slice));
      // Their footprints are only bounds, which may overlap.
      dispatch.barrier_before = slice.first != 0;
      const double share = static_cast<double>(slice.count) / static_cast<double>(groups_);
      dispatch.flops = flops * share;
      dispatch.bytes *= share;
    }
    return repeated(std::move(dispatches));
  }

 private:
  /// Slices take turns, so they are written out for each repeat.
  std::vector<Dispatch> repeated(std::vector<Dispatch> slices) const {
    if (slices.size() == 1) slices[0].repeats = static_cast<uint32_t>(stage_.repeats);
    if (slices.size() == 1 || stage_.repeats == 1) return slices;
    std::vector<Dispatch> dispatches;
    for (uint32_t repeat = 0; repeat < stage_.repeats; ++repeat) {
      for (Dispatch dispatch : slices) {
        if (const std::optional<size_t> word = std::exchange(dispatch.repeat_word, {}))
          dispatch.push_constants[*word] = repeat;
        dispatch.barrier_before = !dispatches.empty();
        dispatch.flops /= static_cast<double>(stage_.repeats);
        dispatches.push_back(std::move(dispatch));
      }
    }
    return dispatches;
  }

  const BuiltStage& shader_for(BuiltStage wanted) {
    const auto found = std::find_if(cache_.begin(), cache_.end(), [&](const auto& built) {
      return built->folded == wanted.folded && built->sliced == wanted.sliced && built->bindings == wanted.bindings &&
             built->index_widths.hold_for(problem_.symbols);
    });
    return found != cache_.end() ? **found
                                 : *cache_.emplace_back(build(problem_, stage_, region_of_, std::move(wanted)));
  }

  int64_t value_of(const shader::PushConstant& key, const Slice& slice, const Bindings& bindings) const {
    if (const auto* size = std::get_if<push::Size>(&key)) return problem_.now(size->value);
    if (const auto* offset = std::get_if<push::ViewOffset>(&key)) return problem_.now(offset->value);
    if (const auto* argument = std::get_if<push::Argument>(&key)) return stage_.arguments.at(argument->position);
    if (std::holds_alternative<push::Repeat>(key)) return 0;
    if (std::holds_alternative<push::FirstGroup>(key)) return slice.first;
    if (std::holds_alternative<push::EndGroup>(key)) return slice.first + slice.count;
    const size_t tensor = std::get<push::BindingOffset>(key).tensor;
    return static_cast<int64_t>(tensors_[tensor].offset - bindings.regions[bindings.of_tensors[tensor].first].offset) /
           16;
  }

  void add_footprints(const BuiltStage& built, const Slice& slice, Dispatch& dispatch) const {
    const auto add = [&](std::vector<Footprint>& list, const kernels::Storage& storage, NodeId id) {
      const Shape& shape = problem_.graph[id].shape;
      const auto tensor = static_cast<size_t>(
          std::find(built.ids.begin(), built.ids.end(), kernels::MemoryId::of(storage)) - built.ids.begin());
      append_within(list, footprint(storage, shape, tensors_.at(tensor), problem_.symbols), slice.needed[tensor]);
      dispatch.bytes += static_cast<double>(problem_.now(element_count(shape)) * size_of(storage.dtype));
    };
    for (const NodeId id : built.nodes_read) add(dispatch.reads, problem_.layout.homes[id].value(), id);
    for (const kernels::Use& use : built.uses) {
      if (use.id.kind == kernels::MemoryId::Kind::temporary) {
        // What a stage also writes, it reads from its own earlier repeats.
        if (use.usage == Usage::read && std::ranges::count(built.uses, kernels::Use{use.id, Usage::write}) > 0)
          continue;
        (use.usage == Usage::read ? dispatch.reads : dispatch.writes).push_back({region_of_(use.id)});
      } else if (use.usage == Usage::write) {
        add(dispatch.writes, problem_.group.destination, problem_.group.root);
      }
    }
  }

  Dispatch dispatch_of(const Slice& slice) {
    const Capabilities& capabilities = problem_.capabilities;
    const std::optional<Bindings> bindings = assign_bindings(tensors_, slice.needed, capabilities);
    if (!bindings) {
      fail(ErrorKind::device,
           "one workgroup of the {} of {} reaches more memory than the device's {} storage buffers of {} bytes",
           name_of(problem_.node().op), problem_.node().origin, capabilities.max_storage_buffers,
           capabilities.max_binding_bytes);
    }
    Dispatch dispatch;
    dispatch.groups = fold_grid(slice.count, capabilities);
    const BuiltStage& built = shader_for({.ids = cache_.front()->ids,
                                          .bindings = bindings->of_tensors,
                                          .folded = slice.count > capabilities.max_groups[0],
                                          .sliced = slice.count != groups_});
    for (const shader::PushConstant& key : built.push_constants) {
      if (std::holds_alternative<push::Repeat>(key)) dispatch.repeat_word = dispatch.push_constants.size();
      dispatch.push_constants.push_back(static_cast<uint32_t>(value_of(key, slice, *bindings)));
    }
    dispatch.module = built.module;
    dispatch.bindings = bindings->regions;
    add_footprints(built, slice, dispatch);
    return dispatch;
  }

  const Problem& problem_;
  const Stage& stage_;
  const RegionOf& region_of_;
  StageCache& cache_;
  int64_t groups_;
  std::vector<Region> tensors_;
};

}  // namespace

std::vector<Dispatch> launch(const Problem& problem, const Stage& stage, double flops, const RegionOf& region_of,
                             StageCache& cache) {
  return Launcher(problem, stage, region_of, cache).run(flops);
}

}  // namespace pumice::plan

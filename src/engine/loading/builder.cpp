#include "engine/loading/builder.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "plan/verify/hazards.h"
#include "vulkan/crash_marker.h"

namespace pumice::engine {
namespace {

void verify(const plan::Plan& plan, const Capabilities& capabilities) {
  std::string faults;
  for (const std::string& fault : plan::find_hazards(plan)) faults += " " + fault + ";";
  for (const std::string& fault : plan::find_exceeded_limits(plan, capabilities)) faults += " " + fault + ";";
  if (!faults.empty()) fail(ErrorKind::internal, "internal error: the plan is unsound:{}", faults);
}

}  // namespace

void Progress::expect(size_t steps) {
  const std::lock_guard lock(mutex_);
  total_ += steps;
}

void Progress::step() {
  const std::lock_guard lock(mutex_);
  if (options_.progress) options_.progress(++done_, total_);
}

Builder::Builder(const Graph& graph, Runtime& runtime, const Settings& settings)
    : runtime_(runtime),
      settings_(settings),
      capabilities_(settings.capabilities.value_or(runtime.capabilities())),
      program_(graph, capabilities_,
               {.precision = settings.precision(),
                .reuse_memory = settings.reuse_memory,
                .shared_states = settings.shared_states,
                .borrow = [this](const Graph& optimised,
                                 const std::vector<NodeId>& weights) { return borrow(optimised, weights); },
                .checkpoint = [patience = vulkan::Patience{
                                   .cancelled = settings.model.cancelled}] { patience.throw_if_cancelled(); }}) {}

bool Builder::shares_weights() const {
  // Weights in different buffers cannot share a storage buffer, as they must where those are few.
  constexpr uint32_t ample_storage_buffers = 12;
  return settings_.share_weights && capabilities_.max_storage_buffers >= ample_storage_buffers;
}

plan::Borrowed Builder::borrow(const Graph& graph, const std::vector<NodeId>& weights) {
  if (!shares_weights()) return {};
  loan_ = runtime_.weights().borrow(graph, weights);
  if (const size_t count = loan_.places.regions.size(); count > 0) {
    runtime_.log()(LogLevel::debug, "sharing {} weights with models already on the device", count);
  }
  return loan_.places;
}

void Builder::offer_weights(const std::vector<vulkan::Buffer>& buffers) {
  if (shares_weights()) runtime_.weights().offer(program_, buffers);
}

size_t Builder::choose(const std::string& problem, const std::vector<std::string>& variants,
                       const Choices& forced) const {
  const SavedChoices& saved = runtime_.saved_choices();
  size_t wanted = variants.size();
  if (const auto entry = forced.find(problem); entry != forced.end()) {
    wanted = std::find(variants.begin(), variants.end(), entry->second) - variants.begin();
  } else if (settings_.choose) {
    wanted = settings_.choose(problem, variants);
  }
  if (wanted < variants.size() && !saved.is_avoided(problem, variants[wanted])) return wanted;
  return saved.choose(problem, variants);
}

PlanInstance Builder::instantiate(const SymbolValues& symbols, const Choices& forced) {
  const Stopwatch planning;
  PlanInstance instance{symbols, forced};
  instance.plan = program_.plan(symbols, [&](const std::string& problem, const std::vector<std::string>& variants) {
    // Where every variant has failed before, trying the plainest again gives the driver's own reason.
    const size_t chosen = std::min(choose(problem, variants, forced), variants.size() - 1);
    instance.offers[problem] = {variants, variants.at(chosen)};
    return chosen;
  });
  if (settings_.verify_plans) verify(instance.plan, capabilities_);
  runtime_.log()(LogLevel::debug, "planned {} dispatches in {:.1f} ms", instance.plan.dispatches.size(),
                 planning.milliseconds());
  return instance;
}

bool Builder::build(PlanInstance& instance, const vulkan::Patience& patience, Progress& progress) {
  runtime_.device().api();  // A failure to open the device must not be blamed on a kernel.
  const Stopwatch building;
  std::vector<const plan::Module*> modules;
  for (const plan::Dispatch& dispatch : instance.plan.dispatches) {
    if (instance.pipelines.emplace(dispatch.module->hash, nullptr).second) modules.push_back(dispatch.module.get());
  }
  // The longest compiles start first, so that the cores finish together.
  std::sort(modules.begin(), modules.end(), [](auto* a, auto* b) { return a->words.size() > b->words.size(); });
  progress.expect(modules.size());
  std::mutex mutex;
  std::map<uint64_t, Refusal> refusals;
  parallel_for(static_cast<int64_t>(modules.size()), [&](int64_t i) {
    patience.throw_if_cancelled();
    try {
      instance.pipelines.at(modules[i]->hash) = runtime_.pipelines().get(*modules[i]);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device) throw;
      const std::lock_guard lock(mutex);
      refusals[modules[i]->hash] = {error.what(), dynamic_cast<const vulkan::SuspectKernel*>(&error) == nullptr};
    }
    progress.step();
  });

  const auto cached = std::count_if(instance.pipelines.begin(), instance.pipelines.end(),
                                    [](const auto& entry) { return entry.second && entry.second->was_cached; });
  runtime_.log()(LogLevel::debug, "built {} pipelines ({} from the cache) in {:.1f} ms", modules.size(), cached,
                 building.milliseconds());
  avoid(instance, refusals);
  return refusals.empty();
}

void Builder::avoid(const PlanInstance& instance, const std::map<uint64_t, Refusal>& refusals) {
  SavedChoices& saved = runtime_.saved_choices();
  std::set<std::string> problems;
  for (const plan::Dispatch& dispatch : instance.plan.dispatches) {
    const auto found = refusals.find(dispatch.module->hash);
    if (found == refusals.end() || !problems.insert(dispatch.problem).second) continue;
    const auto& [reason, lasting] = found->second;
    // A variant that is already avoided is in use only because its problem has no other.
    if (lasting && saved.is_avoided(dispatch.problem, dispatch.variant)) {
      fail(ErrorKind::device, "the driver builds no variant of {} for '{}': {}", dispatch.problem, dispatch.origin,
           reason);
    }
    runtime_.log()(LogLevel::warning, "avoiding the variant '{}' of {}: {}", dispatch.variant, dispatch.problem,
                   reason);
    saved.avoid(dispatch.problem, dispatch.variant, lasting);
  }
}

std::vector<plan::Step> Builder::steps(const PlanInstance& instance) const {
  return program_.steps(instance.symbols, [&](const std::string& problem, const std::vector<std::string>& variants) {
    return std::find(variants.begin(), variants.end(), instance.offers.at(problem).chosen) - variants.begin();
  });
}

}  // namespace pumice::engine

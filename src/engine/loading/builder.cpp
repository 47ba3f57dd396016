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
      program_(graph, capabilities_, plan_options()) {}

plan::Options Builder::plan_options() {
  plan::Options options = settings_.plan_options(
      [this](const Graph& optimised, const std::vector<NodeId>& weights) { return borrow(optimised, weights); });
  options.tuned = [this](const std::string& problem) { return runtime_.knowledge().choices.tuned(problem); };
  return options;
}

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

size_t Builder::choose(const plan::Offer& offer, PlanInstance& instance) const {
  std::string wanted;
  if (const auto entry = instance.forced.find(offer.problem); entry != instance.forced.end()) {
    wanted = entry->second;
  } else if (settings_.choose) {
    wanted = offer.variants.at(settings_.choose(offer));
  }
  const auto [variant, is_by_rules] =
      select_variant(offer, wanted, runtime_.knowledge(), instance.spilled[offer.problem]);
  instance.offers[offer.problem] = {offer, offer.variants[variant], is_by_rules};
  return variant;
}

bool Builder::note_spills(PlanInstance& instance) const {
  bool has_news = false;
  for (const plan::Dispatch& dispatch : instance.plan.dispatches) {
    const uint32_t spills = runtime_.knowledge().spills.of(dispatch.module->hash);
    if (spills == 0 || !instance.offers.at(dispatch.problem).is_by_rules) continue;
    if (!instance.spilled[dispatch.problem].emplace(dispatch.variant, spills).second) continue;
    runtime_.log()(LogLevel::debug, "the variant '{}' of {} spills {} times", dispatch.variant, dispatch.problem,
                   spills);
    has_news = true;
  }
  return has_news;
}

void Builder::remember_spills(const vulkan::PipelineSet& pipelines) {
  if (!capabilities_.family.avoids_spills || !settings_.saves_pipelines) return;
  KnownSpills& known = runtime_.knowledge().spills;
  std::map<uint64_t, uint32_t> found;
  for (const auto& [module, pipeline] : pipelines) {
    const uint32_t spills = pipeline ? pipeline->statistics.spills.value_or(0) : 0;
    if (spills != known.of(module) && spills > 0) found[module] = spills;
  }
  if (!found.empty()) known.add(found);
}

PlanInstance Builder::instantiate(const SymbolValues& symbols, const Choices& forced) {
  const Stopwatch planning;
  PlanInstance instance{symbols, forced};
  const plan::Chooser chooser = [&](const plan::Offer& offer) { return choose(offer, instance); };
  instance.plan = program_.plan(symbols, chooser);
  while (note_spills(instance)) instance.plan = program_.plan(symbols, chooser);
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
  if (std::ranges::any_of(modules, &plan::Module::knows_fragments) && !runtime_.has_recorded_fragments(patience)) {
    program_.forget_fragments();
    return false;
  }
  // The longest compiles start first, so that the cores finish together.
  std::sort(modules.begin(), modules.end(), [](auto* a, auto* b) { return a->words.size() > b->words.size(); });
  progress.expect(modules.size());
  std::mutex mutex;
  std::map<uint64_t, Refusal> refusals;
  parallel_for(static_cast<int64_t>(modules.size()), [&](int64_t i) {
    patience.throw_if_cancelled();
    const auto refuse = [&](const Error& error, bool is_for_good) {
      const std::lock_guard lock(mutex);
      refusals[modules[i]->hash] = {error.what(), is_for_good};
    };
    try {
      instance.pipelines.at(modules[i]->hash) = runtime_.pipelines().get(*modules[i], settings_.saves_pipelines);
    } catch (const vulkan::SuspectKernel& error) {
      refuse(error, false);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device) throw;
      refuse(error, true);
    }
    progress.step();
  });

  int fresh = 0, cached = 0;
  for (const plan::Module* module : modules) {
    // The others were alive already, in another plan.
    const auto& pipeline = instance.pipelines.at(module->hash);
    fresh += pipeline.use_count() == 1 ? 1 : 0;
    cached += pipeline.use_count() == 1 && pipeline->was_cached ? 1 : 0;
  }
  runtime_.log()(LogLevel::debug, "built {} pipelines ({} from the cache) in {:.1f} ms", fresh, cached,
                 building.milliseconds());
  avoid(instance, refusals);
  remember_spills(instance.pipelines);
  return refusals.empty() && !note_spills(instance);
}

void Builder::avoid(const PlanInstance& instance, const std::map<uint64_t, Refusal>& refusals) {
  SavedChoices& saved = runtime_.knowledge().choices;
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
  return program_.steps(instance.symbols, [&](const plan::Offer& offer) {
    return std::ranges::find(offer.variants, instance.offers.at(offer.problem).chosen) - offer.variants.begin();
  });
}

}  // namespace pumice::engine

#include "engine/tuning/trials.h"

#include <algorithm>

#include "engine/loading/plan_report.h"

namespace pumice::engine {
namespace {

/// The median of each interval over `repeats` replays, after one to warm up.
std::vector<double> median_intervals(vulkan::Recording& recording, const vulkan::Patience& patience, int repeats) {
  recording.replay(patience);
  std::vector<std::vector<double>> samples(recording.intervals().size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    recording.replay(patience);
    const std::vector<double> intervals = recording.intervals();
    for (size_t i = 0; i < intervals.size(); ++i) samples[i].push_back(intervals[i]);
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

}  // namespace

std::map<std::string, Trial::Total> Trial::times() const {
  std::map<std::string, Total> totals;
  for (const DispatchInfo& dispatch : profile.dispatches) {
    totals[dispatch.problem].milliseconds += dispatch.gpu_ms;
    ++totals[dispatch.problem].dispatches;
  }
  return totals;
}

Trial Trials::run(const Choices& forced, int repeats, double warm_up_ms) {
  const vulkan::Patience& patience = program_.patience();
  PlanInstance instance = program_.builder().instantiate(symbols_, forced);
  program_.build([&]() -> PlanInstance& { return instance; });
  pipelines_.insert(instance.pipelines.begin(), instance.pipelines.end());
  program_.drop_state();
  program_.fill_state();
  const auto whole =
      program_.record(instance.plan, instance.pipelines, repeats > 0 ? vulkan::Timing::whole : vulkan::Timing::none);
  Trial trial{instance.offers, io_.run(instance.plan, *whole, inputs_), {summarize(instance.plan).dispatches}};
  for (size_t i = 0; i < instance.plan.dispatches.size(); ++i) {
    const vulkan::Statistics& statistics = instance.pipelines.at(instance.plan.dispatches[i].module->hash)->statistics;
    trial.profile.dispatches[i].registers = statistics.registers;
    trial.profile.dispatches[i].spills = statistics.spills;
  }
  if (repeats == 0) return trial;
  // An idle GPU takes a while to raise its clocks.
  if (program_.builder().capabilities().family.compiles_slowly) warm_up_ms = 0;
  for (const Stopwatch warming; warming.milliseconds() + whole->intervals()[0] < warm_up_ms;) whole->replay(patience);
  trial.profile.gpu_ms = median_intervals(*whole, patience, repeats)[0];
  const std::vector<double> times =
      median_intervals(*program_.record(instance.plan, instance.pipelines, vulkan::Timing::each), patience, repeats);
  for (size_t i = 0; i < times.size(); ++i) trial.profile.dispatches[i].gpu_ms = times[i];
  return trial;
}

}  // namespace pumice::engine

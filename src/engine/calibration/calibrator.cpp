#include "engine/calibration/calibrator.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/error.h"
#include "engine/checking/compare.h"
#include "engine/tuning/trials.h"

namespace pumice::engine {
namespace {

/// The variants with each tier's best first, then each tier's second, and so on. A tier is a name up to its sizes.
std::vector<std::string> tiers_in_turn(const std::vector<std::string>& variants) {
  std::map<std::string, size_t> seen;
  std::multimap<size_t, std::string> by_rank;
  for (const std::string& variant : variants) {
    const size_t sizes = variant.find_last_of(' ', variant.find('x'));
    by_rank.emplace(seen[variant.find('x') == std::string::npos ? "" : variant.substr(0, sizes)]++, variant);
  }
  std::vector<std::string> order;
  for (const auto& [rank, variant] : by_rank) order.push_back(variant);
  return order;
}

CalibrationGroup with_yardstick(CalibrationGroup group) {
  group.push_back(yardstick());
  return group;
}

const plan::Offer& offer_for(const PlanInstance& instance, size_t position, std::string_view kernel) {
  const auto found = std::ranges::find_if(instance.plan.dispatches, [&](const plan::Dispatch& dispatch) {
    return dispatch.kernel == kernel && dispatch.origin.find(origin_of(position)) != std::string::npos;
  });
  ensure(found != instance.plan.dispatches.end(), "a calibration case has the kernel that it is for");
  return instance.offers.at(found->problem);
}

/// The graph of a group and the yardstick, with its inputs and what the reference makes of them.
struct Subject {
  explicit Subject(const CalibrationGroup& group)
      : graph(graph_of(with_yardstick(group))),
        inputs(inputs_of(graph)),
        expected(make_reference_executor(graph)->run(inputs, {})) {}

  Graph graph;
  std::vector<Tensor> inputs, expected;
};

/// One group at one precision. A GPU's clock can fall to a fifth while the driver compiles, so every trial also runs
/// the yardstick in its one variant, and times are scaled to the clock of the first.
class Bench {
 public:
  Bench(Runtime& runtime, const CalibrationGroup& group, const Subject& subject, Settings settings)
      : subject_(subject),
        settings_(std::move(settings)),
        program_(subject.graph, runtime, settings_, nullptr, [] {}),
        io_(subject.graph, runtime, settings_.model, program_),
        trials_(program_, io_, subject.inputs, symbols_),
        repeats_(runtime.device().adapter().timestamp_bits == 0 ? 0 : 3) {
    const PlanInstance instance = program_.builder().instantiate(symbols_);
    for (size_t i = 0; i < group.size(); ++i) {
      const plan::Offer& offer = offer_for(instance, i, group[i].kernel);
      const char* precision = settings_.model.precision == Precision::fp16 ? " fp16" : " fp32";
      cases_.push_back({offer, tiers_in_turn(offer.variants), {group[i].name + precision, offer.variants.size()}});
    }
    yardstick_ = offer_for(instance, group.size(), yardstick().kernel).problem;
  }

  bool has_round(size_t round) const {
    return std::ranges::any_of(cases_, [&](const Case& item) { return round < item.order.size(); });
  }

  void run_round(size_t round, std::vector<Measurement>& measurements) {
    Choices forced;
    for (const Case& item : cases_) forced[item.offer.problem] = item.order[std::min(round, item.order.size() - 1)];
    constexpr double warm_up_ms = 20;
    const Trial trial = trials_.run(forced, repeats_, warm_up_ms);
    auto times = trial.times();
    const double yardstick_ms = times[yardstick_].milliseconds;
    if (round == 0) first_yardstick_ms_ = yardstick_ms;
    const double scale = yardstick_ms > 0 && first_yardstick_ms_ > 0 ? first_yardstick_ms_ / yardstick_ms : 1;
    for (size_t i = 0; i < cases_.size(); ++i) {
      const Case& item = cases_[i];
      if (round < item.order.size())
        measurements.push_back(judge(i, item.order[round], trial, scale * times[item.offer.problem].milliseconds));
    }
  }

  void report(std::vector<CalibratedKernel>& kernels) const {
    for (const Case& item : cases_) kernels.push_back(item.result);
  }

 private:
  struct Case {
    plan::Offer offer;
    std::vector<std::string> order;
    CalibratedKernel result;
  };

  Measurement judge(size_t position, const std::string& variant, const Trial& trial, double scaled_ms) {
    auto& [offer, order, result] = cases_[position];
    const Tensor& expected = subject_.expected[position];
    const bool ran = trial.offers.at(offer.problem).chosen == variant;
    const std::optional<std::string> fault =
        ran ? find_difference(trial.outputs[position], expected,
                              tolerance_for(expected.dtype(), settings_.model.precision))
            : "the driver does not compile it";
    const double milliseconds = ran ? scaled_ms : 0;
    if (result.variants_tried++ == 0) {
      result.default_variant = variant;
      result.default_ms = milliseconds;
    }
    if (fault) {
      result.faults.push_back(fmt::format("{}: {}", variant, *fault));
    } else if (result.fastest_variant.empty() || milliseconds < result.fastest_ms) {
      result.fastest_variant = variant;
      result.fastest_ms = milliseconds;
    }
    return {offer.size_class, variant, !fault, std::llround(milliseconds * 1e6)};
  }

  const Subject& subject_;
  const Settings settings_;
  const SymbolValues symbols_;
  DeviceProgram program_;
  HostIo io_;
  Trials trials_;
  int repeats_;
  std::vector<Case> cases_;
  std::string yardstick_;  ///< Its problem.
  double first_yardstick_ms_ = 0;
};

class Calibrator {
 public:
  Calibrator(Runtime& runtime, const std::vector<CalibrationGroup>& suite, const CalibrationOptions& options)
      : runtime_(runtime), suite_(suite), options_(options) {}

  CalibrationReport run() {
    for (size_t round = 0; run_round(round);) ++round;
    CalibrationReport report{.saved_to = runtime_.knowledge().calibration.add(measurements_)};
    for (const Bench& bench : benches_) bench.report(report.kernels);
    for (const CalibrationGroup& group : suite_) report.kernels_skipped += precisions.size() * group.size();
    report.kernels_skipped -= report.kernels.size();
    report.passed =
        std::ranges::all_of(report.kernels, [](const CalibratedKernel& kernel) { return kernel.faults.empty(); });
    report.seconds = watch_.milliseconds() / 1e3;
    report.text = describe(report, runtime_);
    return report;
  }

 private:
  static constexpr std::array precisions{Precision::fp16, Precision::fp32};

  /// Returns whether there is time and work for another.
  bool run_round(size_t round) {
    bool has_work = false;
    for (size_t i = 0; i < precisions.size() * suite_.size(); ++i) {
      const double start = watch_.milliseconds();
      if (start + longest_step_ms_ > options_.seconds * 1e3 && !benches_.empty()) return false;
      if (i == benches_.size()) add_bench(i % suite_.size(), precisions.at(i / suite_.size()));
      if (!benches_[i].has_round(round)) continue;
      has_work = true;
      benches_[i].run_round(round, measurements_);
      longest_step_ms_ = std::max(longest_step_ms_, watch_.milliseconds() - start);
    }
    return has_work;
  }

  void add_bench(size_t group, Precision precision) {
    if (group == subjects_.size()) subjects_.emplace_back(suite_[group]);
    Settings settings{.model = {.precision = precision}, .poison = true, .saves_pipelines = false};
    settings.model.cancelled = options_.cancelled;
    benches_.emplace_back(runtime_, suite_[group], subjects_[group], std::move(settings));
  }

  Runtime& runtime_;
  const std::vector<CalibrationGroup>& suite_;
  const CalibrationOptions& options_;
  Stopwatch watch_;
  double longest_step_ms_ = 0;
  std::deque<Subject> subjects_;
  std::deque<Bench> benches_;
  std::vector<Measurement> measurements_;
};

}  // namespace

CalibrationReport calibrate(Runtime& runtime, const std::vector<CalibrationGroup>& suite,
                            const CalibrationOptions& options) {
  runtime.require_device("calibrate");
  if (!(options.seconds > 0)) fail(ErrorKind::invalid_argument, "a calibration takes a positive number of seconds");
  return Calibrator(runtime, suite, options).run();
}

}  // namespace pumice::engine

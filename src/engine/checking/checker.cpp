#include "engine/checking/checker.h"

#include <cmath>

#include "base/error.h"
#include "engine/checking/compare.h"
#include "engine/checking/keep_search.h"
#include "engine/tuning/selection.h"
#include "reference/reference.h"

namespace pumice::engine {
namespace {

using Outputs = std::vector<Tensor>;
using Compare = std::function<std::optional<std::string>(const Tensor& actual, const Tensor& expected)>;

class Checker {
 public:
  Checker(const Graph& graph, Runtime& runtime, const Settings& settings, std::span<const Tensor> inputs,
          const SymbolValues& symbols, int repeats)
      : graph_(graph),
        runtime_(runtime),
        settings_(settings),
        inputs_(inputs),
        symbols_(symbols),
        repeats_(repeats),
        expected_(outputs_of(*make_reference_executor(graph))) {}

  CheckReport run() const {
    CheckReport report;
    Outputs first;
    {
      const std::unique_ptr<Executor> executor = make_executor(graph_, runtime_, settings_);
      report.findings.push_back(attempt("matches the reference", [&] {
        first = outputs_of(*executor);
        return compare_with_reference(first);
      }));
      if (!first.empty()) report.findings.push_back(replay(*executor, first));
    }
    Settings strict = settings_;
    strict.poison = true;
    if (!first.empty())
      report.findings.push_back(repeat_with("gives the same bits on memory full of NaN", strict, first));
    strict.reuse_memory = false;
    strict.model.memory_limit = 0;
    if (!first.empty())
      report.findings.push_back(repeat_with("gives the same bits with memory reuse off", strict, first));
    if (!report.passed()) report.fault = make_executor(graph_, runtime_, strict)->locate(inputs_, symbols_, repeats_);
    const bool kernels_are_sound = !report.fault || report.fault->kind == FaultKind::overflow;
    if (settings_.model.precision == Precision::fp16 && !report.findings[0].failure.empty() && kernels_are_sound)
      name_modules_to_keep(report);
    return report;
  }

 private:
  /// From the first state. A model with state runs twice, so that what it keeps is checked too.
  Outputs outputs_of(Executor& executor) const {
    executor.reset();
    Outputs outputs = executor.run(inputs_, symbols_);
    if (graph_.states.empty()) return outputs;
    for (Tensor& output : executor.run(inputs_, symbols_)) outputs.push_back(std::move(output));
    return outputs;
  }

  /// The reference accepted the inputs, so a device that refuses them computed something wrongly.
  static Finding attempt(std::string claim, const std::function<std::string()>& find_failure) {
    try {
      return {std::move(claim), find_failure()};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_argument) throw;
      return {std::move(claim), fmt::format("the device alone fails an assertion: {}", error.what())};
    }
  }

  std::string compare(const Outputs& actual, const Outputs& expected, const Compare& differ) const {
    const size_t count = graph_.outputs.size();
    for (size_t i = 0; i < actual.size(); ++i) {
      if (const auto difference = differ(actual[i], expected[i])) {
        return fmt::format("output {}{}: {}", i % count, i < count ? "" : " of the second call", *difference);
      }
    }
    return "";
  }

  std::string compare_with_reference(const Outputs& outputs) const {
    return compare(outputs, expected_, [&](const Tensor& actual, const Tensor& expected) {
      return find_difference(actual, expected, tolerance_for(expected.dtype(), settings_.model.precision));
    });
  }

  void name_modules_to_keep(CheckReport& report) const {
    report.keep_fp32 = find_modules_to_keep(graph_, [&](const std::vector<std::string>& modules) {
      Settings trial = settings_;
      trial.model.memory_limit = 0;
      trial.model.keep_fp32.insert(trial.model.keep_fp32.end(), modules.begin(), modules.end());
      const auto run = [&] { return compare_with_reference(outputs_of(*make_executor(graph_, runtime_, trial))); };
      return attempt("", run).failure.empty();
    });
    for (size_t i = 0; i < report.keep_fp32.size(); ++i) {
      report.findings[0].failure += fmt::format(
          "{} '{}'", i == 0 ? "; fp16 is the cause, and it matches with keep_fp32 for" : ",", report.keep_fp32[i]);
    }
  }

  Finding replay(Executor& executor, const Outputs& first) const {
    return attempt(fmt::format("gives the same bits in {} runs", repeats_), [&] {
      for (int repeat = 2; repeat <= repeats_; ++repeat) {
        const std::string failure = compare(outputs_of(executor), first, find_changed_bits);
        if (!failure.empty()) return fmt::format("run {}, {}", repeat, failure);
      }
      return std::string();
    });
  }

  Finding repeat_with(std::string claim, const Settings& settings, const Outputs& first) const {
    return attempt(std::move(claim), [&] {
      return compare(outputs_of(*make_executor(graph_, runtime_, settings)), first, find_changed_bits);
    });
  }

  const Graph& graph_;
  Runtime& runtime_;
  const Settings& settings_;
  std::span<const Tensor> inputs_;
  const SymbolValues& symbols_;
  int repeats_;
  Outputs expected_;
};

}  // namespace

CheckReport check_graph(const Graph& graph, Runtime& runtime, const Settings& settings, std::span<const Tensor> inputs,
                        const SymbolValues& symbols, const CheckOptions& options) {
  if (runtime.is_reference()) {
    fail(ErrorKind::invalid_argument, "a check holds a device against the reference; choose a Vulkan device");
  }
  runtime.require_device("check a model");
  if (options.repeats < 1) fail(ErrorKind::invalid_argument, "a check needs at least 1 run, not {}", options.repeats);
  const Checker checker(graph, runtime, settings, inputs, symbols, options.repeats);
  std::vector<DispatchInfo> avoided;
  while (true) {
    CheckReport report = checker.run();
    report.avoided = avoided;
    if (!options.fix || !report.fault || report.fault->kind == FaultKind::overflow) return report;
    const DispatchInfo& guilty = report.fault->dispatch;
    // A variant that is already avoided is in use only because its problem has no other.
    if (runtime.knowledge().choices.is_avoided(guilty.problem, guilty.variant)) return report;
    runtime.knowledge().choices.avoid(guilty.problem, guilty.variant);
    avoided.push_back(guilty);
  }
}

std::vector<double> output_distances(const Graph& changed, const Graph& original, std::span<const Tensor> inputs,
                                     const SymbolValues& symbols) {
  const Outputs actual = make_reference_executor(changed)->run(inputs, symbols);
  const Outputs expected = make_reference_executor(original)->run(inputs, symbols);
  std::vector<double> distances(actual.size(), HUGE_VAL);
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i].shape() != expected[i].shape()) continue;
    Tensor moved = reference::convert(reference::parts_of(actual[i]), DType::f32);
    Tensor exact = reference::convert(reference::parts_of(expected[i]), DType::f32);
    const std::span<const float> ours = moved.elements<float>();
    const std::span<const float> theirs = exact.elements<float>();
    double error = 0;
    double size = 0;
    for (size_t k = 0; k < ours.size(); ++k) {
      if (!std::isfinite(theirs[k])) continue;
      error += std::pow(double{ours[k]} - theirs[k], 2);
      size += std::pow(double{theirs[k]}, 2);
    }
    distances[i] = error == 0 ? 0 : std::sqrt(error / size);
  }
  return distances;
}

}  // namespace pumice::engine

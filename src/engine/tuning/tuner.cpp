#include "engine/tuning/tuner.h"

#include <algorithm>

#include "engine/checking/compare.h"

namespace pumice::engine {
namespace {

/// A variant must beat the default by more than timings wander.
constexpr double least_gain = 0.97;

struct Timed {
  std::string variant;
  double milliseconds;
};

class Tuner {
 public:
  Tuner(Trials& trials, Precision precision, const Log& log)
      : trials_(trials), precision_(precision), log_(log), offers_(trials.run({}, 0).offers) {
    std::erase_if(offers_, [](const auto& entry) { return entry.second.variants.size() < 2; });
  }

  Choices run() {
    if (offers_.empty()) return {};
    const Trial first = trials_.run(choices_of_round(0), 1);
    expected_ = first.outputs;
    constexpr double milliseconds_a_round = 50;
    repeats_ = static_cast<int>(std::clamp(milliseconds_a_round / first.profile.gpu_ms, 3.0, 25.0));
    Choices defaults;
    for (const auto& [problem, offer] : first.offers) {
      if (offers_.contains(problem)) defaults[problem] = offer.chosen;
    }
    size_t rounds = 0;
    for (const auto& [problem, offer] : offers_) rounds = std::max(rounds, offer.variants.size());
    for (size_t round = 0; round < rounds; ++round) time_round(round);

    Choices winners = defaults;
    for (const auto& [problem, timed] : best_) winners[problem] = timed.variant;
    if (!agrees(trials_.run(winners, 0))) winners = sound_part_of(winners, defaults);
    const double before = trials_.run(defaults, repeats_).profile.gpu_ms;
    const double after = trials_.run(winners, repeats_).profile.gpu_ms;
    log_(LogLevel::info,
         "tuned {} problems: {:.3f} ms on the device with the default variants, {:.3f} ms with the fastest",
         offers_.size(), before, after);
    return after < before ? winners : defaults;
  }

 private:
  Choices choices_of_round(size_t round) const {
    Choices choices;
    for (const auto& [problem, offer] : offers_)
      choices[problem] = offer.variants[round < offer.variants.size() ? round : 0];
    return choices;
  }

  void time_round(size_t round) {
    Trial trial;
    try {
      trial = trials_.run(choices_of_round(round), repeats_);
    } catch (const Error& error) {
      // Variants that need more memory than the default ones may not fit.
      if (error.kind() != ErrorKind::out_of_memory || round == 0) throw;
      log_(LogLevel::debug, "tuning skips round {}: {}", round, error.what());
      return;
    }
    if (!agrees(trial)) log_(LogLevel::warning, "a variant of tuning round {} changes the outputs", round);
    for (const auto& [problem, total] : trial.times()) {
      const auto offer = offers_.find(problem);
      if (offer == offers_.end() || round >= offer->second.variants.size()) continue;
      const std::string& variant = trial.offers.at(problem).chosen;
      log_(LogLevel::debug, "tune\t{}\t{}\t{:.2f} us\t{} dispatches", problem, variant, total.milliseconds * 1e3,
           total.dispatches);
      const Timed timed{variant, total.milliseconds * (round == 0 ? least_gain : 1)};
      const auto [best, is_first] = best_.emplace(problem, timed);
      if (!is_first && timed.milliseconds < best->second.milliseconds) best->second = timed;
    }
  }

  bool agrees(const Trial& trial) const {
    return std::equal(
        trial.outputs.begin(), trial.outputs.end(), expected_.begin(),
        [&](const Tensor& a, const Tensor& b) { return !find_difference(a, b, tolerance_for(b.dtype(), precision_)); });
  }

  /// Admits the winners one at a time.
  Choices sound_part_of(const Choices& winners, Choices sound) const {
    for (const auto& [problem, variant] : winners) {
      const std::string previous = std::exchange(sound[problem], variant);
      if (previous == variant || agrees(trials_.run(sound, 0))) continue;
      log_(LogLevel::warning, "not using the variant '{}' of {}, which changes the outputs", variant, problem);
      sound[problem] = previous;
    }
    return sound;
  }

  Trials& trials_;
  Precision precision_;
  const Log& log_;
  std::map<std::string, Choice> offers_;
  std::vector<Tensor> expected_;
  int repeats_ = 1;
  std::map<std::string, Timed> best_;
};

}  // namespace

Choices find_fastest(Trials& trials, Precision precision, const Log& log) {
  return Tuner(trials, precision, log).run();
}

}  // namespace pumice::engine

// Fits a cost model of matmuls to a device's timings, and prints the coefficients for its family's file.
//
//   pumice bench MODEL --precision PRECISION --tune --verbose 2>> LOG    # for each model
//   fit_costs LOG KERNEL GPU MODEL...
//
// GPU is a name for `--target`, or "" for the default device. KERNEL is fp32 for the portable staged kernel, fp16 for
// the staged one on matrices, or fragments, whose log is of fp16 too.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

#include "engine/api/model_file.h"
#include "engine/engine.h"
#include "kernels/fragments/matmul.h"
#include "kernels/matmul/matmul_costs.h"
#include "plan/program.h"

namespace pumice {
namespace {

/// Microseconds of one dispatch, by problem and variant.
using Timings = std::map<std::pair<std::string, std::string>, double>;

Timings read_timings(const std::string& path) {
  std::ifstream log(path);
  Timings timings;
  for (std::string line; std::getline(log, line);) {
    std::istringstream text(line);
    std::vector<std::string> fields;
    for (std::string field; std::getline(text, field, '\t');) fields.push_back(field);
    if (fields.size() == 5 && fields[0].ends_with("tune"))
      timings[{fields[1], fields[2]}] = std::stod(fields[3]) / std::stod(fields[4]);
  }
  return timings;
}

struct TimedTiling {
  std::function<double()> estimate;
  double time;
};

enum class Kernel : uint8_t { portable, matrices, fragments };

class Fit {
 public:
  Fit(const Capabilities& capabilities, Kernel kernel)
      : capabilities_(capabilities),
        kernel_(kernel),
        staged_(kernel == Kernel::portable ? *capabilities.family.register_costs : *capabilities.family.matrix_costs),
        fragments_(*capabilities.family.fragment_costs),
        family_(capabilities.family) {
    family_.matrix_costs = family_.register_costs = &staged_;
    family_.fragment_costs = &fragments_;
  }

  void add(const Graph& graph, const Timings& timings) {
    plan::Options options{.precision = {kernel_ != Kernel::portable}};
    options.observe = [&](const kernels::Problem& problem, const std::string& text) {
      if (!text.starts_with("matmul") || problems_.contains(text)) return;
      const kernels::MatmulTraits traits(problem, family_);
      std::vector<TimedTiling> timed;
      const auto add_if_timed = [&](const auto& tiling) {
        const auto found = timings.find({text, tiling.name()});
        if (found != timings.end())
          timed.push_back({[traits, tiling] { return estimate(traits, tiling); }, found->second});
      };
      if (kernel_ == Kernel::fragments)
        std::ranges::for_each(kernels::possible_fragment_tilings(problem), add_if_timed);
      for (const kernels::MatmulTiling& tiling : kernels::matmul_tilings(problem)) {
        if ((tiling.product.matrix ? Kernel::matrices : Kernel::portable) == kernel_ && !tiling.product.direct)
          add_if_timed(tiling);
      }
      if (timed.size() > 1) problems_.emplace(text, std::move(timed));
    };
    plan::Program(graph, capabilities_, options).plan(graph.hints());
  }

  /// Coordinate descent, by ever smaller factors. The registers' coefficients are not about time, and stay.
  void run() {
    if (problems_.empty()) throw std::runtime_error("the log has no timings of these models' matmuls");
    report("before");
    for (const auto& [name, value] : coefficients()) first_values_.push_back(*value);
    double best = loss();
    for (double step = 0.5; step > 0.005; step *= 0.9) {
      for (const auto& [name, value] : coefficients()) {
        for (const double factor : {1 + step, 1 / (1 + step)}) {
          const double earlier = std::exchange(*value, *value * factor);
          const double tried = staged_.even <= 1 && fragments_.even <= 1 ? loss() : HUGE_VAL;
          if (!(tried < best)) *value = earlier;
          best = std::min(best, tried);
        }
      }
    }
    report("after");
    for (const auto& [name, value] : coefficients()) fmt::print("{} = {:.3g}\n", name, *value);
  }

 private:
  using Coefficients = std::vector<std::pair<const char*, double*>>;
  Coefficients coefficients() { return kernel_ == Kernel::fragments ? of_fragments() : of_staged(); }

  Coefficients of_fragments() {
    auto& [multiply, work, chain, loop_code, epilogue_code, overlap, even] = fragments_;
    return {{"work.load", &work.load},
            {"work.read", &work.read},
            {"work.fetch", &work.fetch},
            {"work.narrow", &work.narrow},
            {"work.pad", &work.pad},
            {"work.decode", &work.decode},
            {"work.start", &work.start},
            {"work.finish", &work.finish},
            {"work.slice", &work.slice},
            {"work.part", &work.part},
            {"chain.start", &chain.start},
            {"chain.step", &chain.step},
            {"chain.step_ahead", &chain.step_ahead},
            {"chain.barrier", &chain.barrier},
            {"chain.multiply", &chain.multiply},
            {"chain.load", &chain.load},
            {"chain.read", &chain.read},
            {"chain.pad", &chain.pad},
            {"chain.decode", &chain.decode},
            {"chain.finish", &chain.finish},
            {"chain.pass", &chain.pass},
            {"chain.slice", &chain.slice},
            {"chain.join", &chain.join},
            {"chain.part", &chain.part},
            {"chain.crowding", &chain.crowding},
            {"loop_code", &loop_code},
            {"epilogue_code", &epilogue_code},
            {"overlap", &overlap},
            {"even", &even}};
  }

  Coefficients of_staged() {
    auto& [work, chain, registers, overlap, even] = staged_;
    return {{"work.multiply", &work.multiply},
            {"work.read", &work.read},
            {"work.move", &work.move},
            {"work.uneven", &work.uneven},
            {"work.narrow", &work.narrow},
            {"work.finish", &work.finish},
            {"chain.step", &chain.step},
            {"chain.multiply", &chain.multiply},
            {"chain.read", &chain.read},
            {"chain.move", &chain.move},
            {"chain.uneven", &chain.uneven},
            {"chain.finish", &chain.finish},
            {"chain.pad", &chain.pad},
            {"chain.load", &chain.load},
            {"chain.join", &chain.join},
            {"chain.join_part", &chain.join_part},
            {"overlap", &overlap},
            {"even", &even}};
  }

  struct Faults {
    /// The mean square of log(estimate / time), in which fast tilings count most. Only the order within a problem
    /// matters, so each has a scale of its own.
    double squares = 0;
    double regret = 0;       ///< log(time / best time) of the first choice.
    double soft_regret = 0;  ///< The same, blurred over the tilings whose estimates are close to its.
  };

  Faults faults() const {
    constexpr double launch_cycles = 5000;
    constexpr double blur = 0.04;
    Faults mean;
    const auto count = static_cast<double>(problems_.size());
    for (const auto& [text, tilings] : problems_) {
      std::vector<double> estimates;
      for (const TimedTiling& tiling : tilings) estimates.push_back(std::log(tiling.estimate() + launch_cycles));
      const auto first = std::ranges::min_element(estimates);
      const double best = std::ranges::min(tilings, {}, &TimedTiling::time).time;
      double weights = 0;
      double sum = 0;
      double squares = 0;
      double chances = 0;
      double regrets = 0;
      for (size_t i = 0; i < tilings.size(); ++i) {
        const double error = estimates[i] - std::log(tilings[i].time);
        const double weight = std::pow(best / tilings[i].time, 2);
        const double chance = std::exp((*first - estimates[i]) / blur);
        weights += weight;
        sum += weight * error;
        squares += weight * error * error;
        chances += chance;
        regrets += chance * std::log(tilings[i].time / best);
      }
      mean.squares += (squares / weights - std::pow(sum / weights, 2)) / count;
      mean.regret += std::log(tilings[first - estimates.begin()].time / best) / count;
      mean.soft_regret += regrets / chances / count;
    }
    return mean;
  }

  /// Coefficients that the timings say little about stay near their first values.
  double loss() {
    const Faults found = faults();
    double drift = 0;
    auto first = first_values_.begin();
    for (const auto& [name, value] : coefficients()) {
      if (*first != 0) drift += std::pow(std::log(*value / *first), 2);
      ++first;
    }
    return 10 * found.squares + found.soft_regret + 1e-3 * drift;
  }

  void report(const char* when) const {
    const Faults found = faults();
    fmt::print("{}: error {:.4f} over {} problems; the first choice takes {:.3f} of the best time\n", when,
               std::sqrt(found.squares), problems_.size(), std::exp(found.regret));
  }

  const Capabilities& capabilities_;
  Kernel kernel_;
  MatmulCosts staged_;
  FragmentCosts fragments_;
  GpuFamily family_;
  std::vector<double> first_values_;
  std::map<std::string, std::vector<TimedTiling>> problems_;
};

void fit(const std::vector<std::string>& words) {
  if (words.size() < 4) throw std::runtime_error("usage: fit_costs LOG fp32|fp16|fragments GPU MODEL...");
  const Timings timings = read_timings(words[0]);
  const auto runtime = std::make_shared<engine::Runtime>(DeviceOptions{.cache_dir = "", .target = words[2]});
  Fit fitting(runtime->capabilities(),
              words[1] == "fragments" ? Kernel::fragments : (words[1] == "fp16" ? Kernel::matrices : Kernel::portable));
  for (const std::string& path : std::span(words).subspan(3)) {
    const auto file =
        std::make_shared<engine::ModelFile>(std::make_shared<MappedFile>(path), ModelOptions{.lazy = true});
    fitting.add(file->load("", [&] { return runtime; })->graph(), timings);
  }
  fitting.run();
}

}  // namespace
}  // namespace pumice

int main(int count, char** words) {
  try {
    pumice::fit({words + 1, words + count});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "fit_costs: {}\n", error.what());
    return 1;
  }
}

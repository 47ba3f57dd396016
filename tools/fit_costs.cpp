// Fits the cost model of staged matmuls to a device's timings, and prints the coefficients for its family's file.
//
//   pumice bench MODEL --precision PRECISION --tune --verbose 2>> LOG    # for each model
//   fit_costs LOG PRECISION GPU MODEL...
//
// GPU is a name for `--target`, or "" for the default device. fp16 fits the matrix tier, and fp32 the portable one.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

#include "engine/api/model_file.h"
#include "engine/engine.h"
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

struct TimedProblem {
  kernels::MatmulTraits traits;
  std::vector<std::pair<kernels::MatmulTiling, double>> tilings;
};

class Fit {
 public:
  Fit(const Capabilities& capabilities, bool of_matrices)
      : capabilities_(capabilities),
        of_matrices_(of_matrices),
        costs_(of_matrices ? *capabilities.family.matrix_costs : *capabilities.family.register_costs),
        family_(capabilities.family) {
    (of_matrices ? family_.matrix_costs : family_.register_costs) = &costs_;
  }

  void add(const Graph& graph, const Timings& timings) {
    plan::Options options{.precision = {of_matrices_}};
    options.observe = [&](const kernels::Problem& problem, const std::string& text) {
      if (!text.starts_with("matmul") || problems_.contains(text)) return;
      TimedProblem timed{kernels::MatmulTraits(problem, family_)};
      for (const kernels::MatmulTiling& tiling : kernels::matmul_tilings(problem)) {
        const auto found = timings.find({text, tiling.name()});
        const bool is_of_tier = tiling.product.matrix.has_value() == of_matrices_ && !tiling.product.direct;
        if (found != timings.end() && is_of_tier) timed.tilings.emplace_back(tiling, found->second);
      }
      if (timed.tilings.size() > 1) problems_.emplace(text, std::move(timed));
    };
    plan::Program(graph, capabilities_, options).plan(graph.hints());
  }

  /// Coordinate descent, by ever smaller factors. The registers' coefficients are not about time, and stay.
  void run() {
    if (problems_.empty()) throw std::runtime_error("the log has no timings of these models' matmuls");
    report("before");
    double best = loss();
    for (double step = 0.5; step > 0.005; step *= 0.9) {
      for (const auto& [name, value] : coefficients()) {
        for (const double factor : {1 + step, 1 / (1 + step)}) {
          const double earlier = std::exchange(*value, *value * factor);
          const double tried = costs_.even <= 1 ? loss() : HUGE_VAL;
          if (!(tried < best)) *value = earlier;
          best = std::min(best, tried);
        }
      }
    }
    report("after");
    for (const auto& [name, value] : coefficients()) fmt::print("{} = {:.3g}\n", name, *value);
  }

 private:
  std::vector<std::pair<const char*, double*>> coefficients() {
    auto& [work, chain, registers, overlap, even] = costs_;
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

  /// The mean square of log(estimate / time). Only the order within a problem matters, so each has a scale of its own.
  double loss() const {
    double total = 0;
    for (const auto& [text, problem] : problems_) {
      double sum = 0;
      double squares = 0;
      for (const auto& [tiling, time] : problem.tilings) {
        const double error = std::log(estimate(problem.traits, tiling) / time);
        sum += error;
        squares += error * error;
      }
      const auto count = static_cast<double>(problem.tilings.size());
      total += squares / count - std::pow(sum / count, 2);
    }
    return total / static_cast<double>(problems_.size());
  }

  void report(const char* when) const {
    double regret = 0;
    for (const auto& entry : problems_) {
      const TimedProblem& problem = entry.second;
      const auto chosen = std::ranges::min_element(
          problem.tilings, {}, [&](const auto& item) { return estimate(problem.traits, item.first); });
      const auto fastest = std::ranges::min_element(problem.tilings, {}, [](const auto& item) { return item.second; });
      regret += std::log(chosen->second / fastest->second) / static_cast<double>(problems_.size());
    }
    fmt::print("{}: error {:.4f} over {} problems; the first choice takes {:.3f} of the best time\n", when,
               std::sqrt(loss()), problems_.size(), std::exp(regret));
  }

  const Capabilities& capabilities_;
  bool of_matrices_;
  MatmulCosts costs_;
  GpuFamily family_;
  std::map<std::string, TimedProblem> problems_;
};

void fit(const std::vector<std::string>& words) {
  if (words.size() < 4) throw std::runtime_error("usage: fit_costs LOG fp16|fp32 GPU MODEL...");
  const Timings timings = read_timings(words[0]);
  const auto runtime = std::make_shared<engine::Runtime>(DeviceOptions{.cache_dir = "", .target = words[2]});
  Fit fitting(runtime->capabilities(), words[1] == "fp16");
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

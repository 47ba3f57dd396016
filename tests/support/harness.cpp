#include "support/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "plan/program.h"
#include "plan/verify/hazards.h"
#include "pumice/error.h"
#include "reference/reference.h"
#include "support/compare.h"
#include "support/rig.h"
#include "target/gpus.h"

namespace pumice::test {
namespace {

constexpr int most_faults = 3;

std::array<std::optional<Rig>, 2>& rigs() {
  static std::array<std::optional<Rig>, 2> rigs;
  return rigs;
}

Rig& rig_for(Profile profile) {
  const bool is_emulated = profile == Profile::android;
  std::optional<Rig>& rig = rigs().at(is_emulated ? 1 : 0);
  return rig ? *rig : rig.emplace(is_emulated ? "android-baseline" : "");
}

double number_from(const char* variable, double otherwise) {
  const std::string text = environment(variable);
  return text.empty() ? otherwise : std::stod(text);
}

/// Bindings hold about half of the largest tensor.
void cramp(Capabilities& capabilities, const Case& test) {
  uint64_t largest = 0;
  for (NodeId id = 0; id < test.graph.size(); ++id) {
    const Node& node = test.graph[id];
    if (node.is<op::View, op::Fill>()) continue;
    largest = std::max(largest, test.value_of(element_count(node.shape)) * size_of(node.dtype));
  }
  capabilities.max_binding_bytes = std::max<uint64_t>(largest / 2 / plan::alignment * plan::alignment, 16384);
  capabilities.max_groups = {31, 1023, 1023};
}

Tolerance tolerance_for(const Case& test, const Setting& setting, const Tensor& expected) {
  if (test.tolerance) return *test.tolerance;
  double rounding = setting.half_precision ? 0x1p-11 : 0x1p-20;
  for (NodeId id = 0; id < test.graph.size(); ++id) {
    if (test.graph[id].dtype == DType::f16) rounding = std::max(rounding, 0x1p-11);
    if (test.graph[id].dtype == DType::bf16) rounding = 0x1p-8;
  }
  // A few elements may all be small because their terms cancel, so they do not tell the scale of the rounding.
  const double least_scale = expected.element_count() < 16 ? 1 : 0;
  const double subnormal_step = rounding >= 0x1p-11 ? 0x1p-24 : 0;
  return {0, 4 * rounding * std::max(least_scale, largest_magnitude(expected)) + subnormal_step};
}

/// A second run shows whether the first left the right state.
int steps_of(const Case& test) { return test.graph.states.empty() ? 1 : 2; }

std::vector<Tensor> expected_outputs(const Case& test) {
  std::vector<NodeId> outputs;
  std::vector<NodeId> updated;
  std::vector<Tensor> states;
  for (const Port& output : test.graph.outputs) outputs.push_back(output.node);
  for (const StateSlot& state : test.graph.states) {
    updated.push_back(state.updated);
    states.push_back(state.initial);
  }
  for (int step = 1; step < steps_of(test); ++step)
    states = reference::evaluate(test.graph, updated, {test.inputs, states, test.symbols});
  return reference::evaluate(test.graph, outputs, {test.inputs, states, test.symbols});
}

std::string describe(const plan::Plan& plan) {
  std::string text;
  for (size_t i = 0; i < std::min<size_t>(plan.dispatches.size(), 30); ++i) {
    const plan::Dispatch& dispatch = plan.dispatches[i];
    text += fmt::format("  {} {} [{}] {}\n", i, dispatch.kernel, dispatch.variant, dispatch.problem);
  }
  return text;
}

/// Shaders are kept from size to size, so planning other sizes first shows any that wrongly bakes a size in.
void plan_other_sizes(plan::Program& program, const Case& test, const Setting& setting) {
  if (test.symbols.empty()) return;
  for (const double factor : {0.7, setting.profile == Profile::cramped ? 0.1 : 1.6}) {
    SymbolValues symbols = test.symbols;
    for (size_t i = 0; i < symbols.size(); ++i) {
      const Range& range = test.graph.symbols[i].range;
      symbols[i] = std::clamp<int64_t>(std::llround(factor * static_cast<double>(symbols[i])), range.low, range.high);
    }
    program.plan(symbols);
  }
}

std::string check(const Case& test, const Setting& setting) {
  Capabilities capabilities = capabilities_for(setting.profile).value();
  if (setting.profile == Profile::cramped) cramp(capabilities, test);
  if (setting.max_binding_bytes != 0) capabilities.max_binding_bytes = setting.max_binding_bytes;
  if (setting.compute_units != 0) capabilities.compute_units = setting.compute_units;
  plan::Program program(test.graph, capabilities, {.precision = {setting.half_precision}});
  plan_other_sizes(program, test, setting);
  const plan::Plan plan = program.plan(test.symbols, chooser_for(setting));
  std::string faults;
  for (const std::string& fault : find_hazards(plan)) faults += fault + "\n";
  for (const std::string& fault : find_exceeded_limits(plan, capabilities)) faults += fault + "\n";
  if (faults.empty())
    faults = differences(test, setting,
                         rig_for(setting.profile).run(program.residents(), plan, test.inputs, steps_of(test)));
  return faults.empty() ? "" : faults + describe(plan);
}

}  // namespace

std::string name_of(Profile profile) {
  constexpr std::array names{"native", "matrix", "subgroup", "android", "cramped", "adreno", "mali", "radeon"};
  return names.at(static_cast<size_t>(profile));
}

std::optional<Capabilities> capabilities_for(Profile profile) {
  Capabilities capabilities = rig_for(profile).capabilities();
  if (profile == Profile::adreno) return emulate("adreno740", capabilities);
  if (profile == Profile::mali) return emulate("mali-g610", capabilities);
  if (profile == Profile::radeon) return emulate("amd-navi21", capabilities);
  if (profile == Profile::cramped) return Capabilities{.max_storage_buffers = capabilities.max_storage_buffers};
  if (profile == Profile::matrix && !capabilities.matrix) return std::nullopt;
  if (profile == Profile::subgroup && !capabilities.subgroup_arithmetic) return std::nullopt;
  if (profile != Profile::native) capabilities.matrix2 = false;
  if (profile == Profile::subgroup) capabilities.matrix.reset();
  return capabilities;
}

plan::Chooser chooser_for(const Setting& setting) {
  return [setting, random = Random(setting.variant_seed)](const plan::Offer& offer) mutable {
    const std::vector<std::string>& variants = offer.variants;
    std::vector<size_t> allowed;
    for (size_t i = 0; i < variants.size(); ++i) {
      if (variants[i].starts_with(setting.preferred)) allowed.push_back(i);
    }
    if (setting.variant_seed == 0) return allowed.empty() ? 0 : allowed[0];
    return allowed.empty() ? static_cast<size_t>(random.below(variants.size())) : allowed[random.below(allowed.size())];
  };
}

std::string missing_tools() { return rig_for(Profile::native).missing_tools(); }
bool is_ci() { return environment("CI") == "true"; }

std::string differences(const Case& test, const Setting& setting, const std::vector<Tensor>& actual) {
  const std::vector<Tensor> expected = expected_outputs(test);
  std::string faults;
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string fault = difference(actual.at(i), expected[i], tolerance_for(test, setting, expected[i]));
    if (!fault.empty()) faults += fmt::format("output {} {}: {}\n", i, test.graph.outputs[i].name, fault);
  }
  return faults;
}

std::string faults_of(const Case& test, const Setting& setting) {
  try {
    return check(test, setting);
  } catch (const Error& error) {
    return std::string(error.what()) + "\n";
  }
}

std::string sweep(const std::function<void(Case&)>& make, Profile profile, int count) {
  const auto first = static_cast<uint64_t>(number_from("PUMICE_TEST_SEED", 0));
  const auto scaled = static_cast<uint64_t>(std::ceil(count * number_from("PUMICE_TEST_SCALE", 1)));
  std::string report;
  int faults = 0;
  for (uint64_t seed = first; seed < first + scaled && faults < most_faults; ++seed) {
    Case test(hash_mix(static_cast<uint64_t>(profile), seed));
    test.is_dynamic = test.random.one_in(3);
    // Cooperative matrices multiply halves alone.
    const bool half_precision = profile == Profile::matrix || test.random.one_in(2);
    Setting setting{profile, half_precision, test.random.one_in(3) ? 0 : test.random.bits()};
    test.is_fp32 = !half_precision;
    make(test);
    // The size of the chip decides tiles and split sums, and a software driver does not state one.
    if (profile != Profile::cramped) setting.compute_units = test.random.pick({0U, 1U, 132U, 132U});
    const std::string fault = faults_of(test, setting);
    if (fault.empty()) continue;
    ++faults;
    report += fmt::format("PUMICE_TEST_SEED={}, {}, symbols {}: {}{}\n", seed, half_precision ? "fp16" : "fp32",
                          to_string(to_shape(test.symbols)), fault, to_string(test.graph));
  }
  return report;
}

void close_devices() {
  for (std::optional<Rig>& rig : rigs()) rig.reset();
}

}  // namespace pumice::test

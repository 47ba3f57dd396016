// Runs cases on a Vulkan device against the reference, with every check that a plan can be given.
//
//   PUMICE_TEST_DEVICE   an index or a part of a name; by default the most capable device
//   PUMICE_TEST_SCALE    multiplies the number of cases in each sweep
//   PUMICE_TEST_SEED     the first seed of each sweep; a failure prints the one that repeats it
//   PUMICE_TEST_DUMP     a folder that receives each module, for spirv-dis
//   CI=true              a missing tool or tier fails, where it would be skipped
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "plan/program.h"
#include "support/case.h"
#include "target/capabilities.h"

namespace pumice::test {

/// How much of the device the compiler is told about.
enum class Profile : uint8_t {
  native,    ///< All of it.
  matrix,    ///< Up to `VK_KHR_cooperative_matrix`.
  subgroup,  ///< No cooperative matrices.
  android,   ///< android-baseline, on a device opened with no optional feature.
  cramped,   ///< No optional feature, few workgroups on an axis, and many bindings smaller than the case's tensors.
  // Other families' records, with the features that this device has.
  adreno,
  mali,
  radeon,
};
std::string name_of(Profile profile);

struct Setting {
  Profile profile = Profile::native;
  bool half_precision = false;
  /// Picks among each problem's variants; 0 takes the planner's first choice.
  uint64_t variant_seed = 0;
  /// If not 0, in place of the profile's.
  uint64_t max_binding_bytes = 0;
  /// If some variants start with this, the choice is among those.
  std::string preferred;
  /// If not 0, in place of the device's.
  uint32_t compute_units = 0;
};

/// Picks variants as `setting` says.
plan::Chooser chooser_for(const Setting& setting);

/// Nothing if the device lacks the profile's tier.
std::optional<Capabilities> capabilities_for(Profile profile);
/// The tools that this machine lacks.
std::string missing_tools();
bool is_ci();

/// How `actual` differs from the reference's outputs by more than rounding explains, if it does.
std::string differences(const Case& test, const Setting& setting, const std::vector<Tensor>& actual);

/// Compiles the case and checks its plan and modules, runs it twice on poisoned memory, and compares the outputs with
/// each other and the reference. Returns what went wrong, or nothing.
std::string faults_of(const Case& test, const Setting& setting = {});

/// Checks `count` cases, times the scale, with the precision, the variants and symbolic sizes drawn from each seed.
/// Returns the first few faults.
std::string sweep(const std::function<void(Case&)>& make, Profile profile, int count);

/// Closes the devices. Some drivers crash if that is left to static destructors.
void close_devices();

}  // namespace pumice::test

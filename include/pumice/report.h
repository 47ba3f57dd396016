// What a model tells about its plan, its speed and its faults.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pumice/tensor.h"

namespace pumice {

struct DispatchInfo {
  std::string kernel;   ///< The family, as in "matmul".
  std::string problem;  ///< Its sizes, layouts and types.
  std::string variant;  ///< The tier and tile in use.
  std::string origin;   ///< The PyTorch modules that it came from.
  bool barrier_before = false;
  uint64_t workgroups = 0;
  double flops = 0;
  double bytes = 0;
  double gpu_ms = 0;  ///< In a profile: its median time when run alone.
  /// In a profile, where the driver tells: the registers of a thread, and its spills, in the driver's own units.
  std::optional<uint32_t> registers, spills;
};

struct Summary {
  std::vector<DispatchInfo> dispatches;
  size_t pipelines = 0;
  size_t segments = 0;  ///< More than one where sizes depend on data.
  uint64_t weight_bytes = 0;
  uint64_t state_bytes = 0;
  uint64_t activation_bytes = 0;  ///< Inputs and outputs included.
  uint64_t staging_bytes = 0;     ///< Host memory that carries inputs and outputs, where the device needs it.
  uint64_t plan_hash = 0;         ///< Equal plans give equal bits on one device and driver.
};

/// One stage of the compiler. The names and the text are for people, and may change between releases.
struct DumpFile {
  std::string name;
  std::string contents;
};

struct Profile {
  std::vector<DispatchInfo> dispatches;
  double gpu_ms =
      0;  ///< The whole plan as it really runs, with its copies and with independent dispatches overlapping.
};

struct Finding {
  std::string claim;    ///< As in "matches the reference".
  std::string failure;  ///< Empty if the claim holds.
};

enum class FaultKind : uint8_t {
  wrong,     ///< It differs from the reference, given the same operands.
  unstable,  ///< It differs from run to run.
  overflow,  ///< Its values do not fit fp16.
};
PUMICE_API std::string_view name_of(FaultKind kind);

/// The first bad kernel, with all that a report to a driver's makers needs.
struct Fault {
  FaultKind kind = FaultKind::wrong;
  size_t position = 0;  ///< Among the plan's dispatches.
  DispatchInfo dispatch;
  std::string difference;  ///< How many elements differ, and where.
  std::string graph;       ///< What the kernel computes from `inputs`, as text.
  std::vector<Tensor> inputs;
  Tensor expected, actual;
  std::vector<std::vector<uint32_t>> modules;  ///< Its SPIR-V.
};

struct CheckReport {
  std::vector<Finding> findings;
  /// After a failure, unless every kernel is right and stable by itself.
  std::optional<Fault> fault;
  /// The faulty variants that `CheckOptions::fix` ruled out on the way to these findings.
  std::vector<DispatchInfo> avoided;
  /// With `ModelOptions::weights`: how far that moves each output on the reference, relative to its L2 norm.
  std::vector<double> quantization_errors;
  /// If fp16 is the cause of the failure: the modules to add to `ModelOptions::keep_fp32`, with which the outputs
  /// match.
  std::vector<std::string> keep_fp32;

  bool passed() const {
    return std::all_of(findings.begin(), findings.end(), [](const Finding& item) { return item.failure.empty(); });
  }
};

}  // namespace pumice

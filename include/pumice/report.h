// What a model tells about its plan and its speed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

struct Profile {
  std::vector<DispatchInfo> dispatches;
  double gpu_ms =
      0;  ///< The whole plan as it really runs, with its copies and with independent dispatches overlapping.
};

}  // namespace pumice

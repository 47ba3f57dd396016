// Checking and timing the kernels on a device, with no model. See `Device::calibrate`.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace pumice {

struct CalibrationOptions {
  /// It starts no step that it expects to end later than this. The most promising variants come first.
  double seconds = 50;
  /// Polled from any thread. Returning true ends the call with `ErrorKind::cancelled`, and nothing is saved.
  std::function<bool()> cancelled;
};

/// One kernel at one size and precision.
struct CalibratedKernel {
  std::string name;  ///< As in "conv 3x3 256>256 14x14 fp16".
  size_t variants_offered = 0;
  size_t variants_tried = 0;
  /// What the default rules choose, and the fastest that is right. Times are 0 on a device without timestamps.
  std::string default_variant, fastest_variant;
  double default_ms = 0, fastest_ms = 0;
  /// For each variant that is wrong or does not compile, its name and what happened. None is used from now on.
  std::vector<std::string> faults;
};

struct CalibrationReport {
  bool passed = true;  ///< Whether no kernel has a fault.
  std::vector<CalibratedKernel> kernels;
  size_t kernels_skipped = 0;  ///< For lack of time.
  double seconds = 0;
  std::string saved_to;  ///< Empty if the results last only as long as the device is open.
  std::string text;      ///< All this and the device's description, for a bug tracker.
};

}  // namespace pumice

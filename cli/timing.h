// How `bench` measures.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "arguments.h"
#include "pumice/model.h"

namespace pumice::cli {

using Clock = std::chrono::steady_clock;
double milliseconds_since(Clock::time_point start);

/// Warms up, and then gives the sorted times of at least three calls of `run`.
std::vector<double> time_runs(const Arguments& arguments, const std::function<void()>& run);

/// Medians, in milliseconds a run.
struct ZeroCopyTimes {
  double mapped_ms = 0;
  double device_ms = 0;
  /// With two bindings of mapped tensors taking turns, so that one is always in flight.
  double overlapped_ms = 0;
};

/// Throws unless bound runs give the same bits as `Model::run`.
ZeroCopyTimes time_zero_copy(const Arguments& arguments, Model& model, const std::vector<Tensor>& inputs);

}  // namespace pumice::cli

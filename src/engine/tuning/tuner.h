// Finds the fastest variant of each problem by timing whole plans.
//
// Round r plans with variant r of every problem, so a round's pipelines build in parallel and each kernel is timed with
// the caches as its neighbours leave them.
#pragma once

#include <functional>

#include "engine/execution/device_executor.h"

namespace pumice::engine {

/// Plans with these variants, runs once for the outputs, and times `repeats` more runs.
using TryOut = std::function<Trial(const Choices& forced, int repeats)>;

/// A variant for each problem that has several. Together they give the outputs that the default variants do.
Choices find_fastest(const TryOut& try_out, Precision precision, const Log& log);

}  // namespace pumice::engine

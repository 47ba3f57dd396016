// Finds the fastest variant of each problem by timing whole plans.
//
// Round r plans with variant r of every problem, so a round's pipelines build in parallel and each kernel is timed with
// the caches as its neighbours leave them.
#pragma once

#include "engine/tuning/trials.h"

namespace pumice::engine {

/// A variant for each problem that has several. Together they give the outputs that the default variants do.
Choices find_fastest(Trials& trials, Precision precision, const Log& log);

}  // namespace pumice::engine

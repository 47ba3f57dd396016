// Checks and times the variants of a suite's kernels, and saves what it finds for all later models.
//
// Round r runs variant r of every case, group by group, so that whenever time runs out the best candidates of all
// cases have been tried.
#pragma once

#include "engine/calibration/suite.h"
#include "engine/runtime.h"

namespace pumice::engine {

CalibrationReport calibrate(Runtime& runtime, const std::vector<CalibrationGroup>& suite,
                            const CalibrationOptions& options);

/// `CalibrationReport::text`.
std::string describe(const CalibrationReport& report, const Runtime& runtime);

}  // namespace pumice::engine

// The C interface's "name=value" strings.
#pragma once

#include "pumice/generator.h"

namespace pumice::c_api {

// `words` ends with null, or is null. These throw `ErrorKind::invalid_argument`.
DeviceOptions parse_device_options(const char* const* words);
CalibrationOptions parse_calibration_options(const char* const* words);
ModelOptions parse_model_options(const char* const* words);
SaveOptions parse_save_options(const char* const* words);
GenerationOptions parse_generation_options(const char* const* words);

}  // namespace pumice::c_api

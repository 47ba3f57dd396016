// From the command line's words to a loaded model and its inputs.
#pragma once

#include <fmt/core.h>

#include "arguments.h"
#include "pumice/model.h"

namespace pumice::cli {

/// These two name the device on standard error.
Device open_device(const Arguments& arguments);
Model load(const Arguments& arguments, bool lazy = true);
/// On the reference, so no driver is needed.
Model load_without_device(const Arguments& arguments);
InputShapes parse_shapes(const Arguments& arguments, const Model& model);
/// Reads `--input`.
std::vector<Tensor> read_inputs(const Arguments& arguments, const Model& model);
/// As `read_inputs`, with samples if there is no `--input`.
std::vector<Tensor> read_or_sample_inputs(const Arguments& arguments, const Model& model);
/// Writes to `--output`, if given.
void write_outputs(const Arguments& arguments, const std::vector<Tensor>& outputs);

std::string describe_shape(const std::vector<int64_t>& shape);

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::invalid_argument, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace pumice::cli

// The ops that ExecuTorch adds to ATen. They have no schema here, so each lowering names its own arguments.
#pragma once

#include "aten/calls/lowering.h"

namespace pumice::aten::executorch {

/// Names the arguments in their order. Those that an older release lacks are None.
void name_arguments(Call& call, std::initializer_list<std::string_view> names);

Lowerings fused_lowerings();
Lowerings fused_quantized_lowerings();
Lowerings xnnpack_lowerings();

}  // namespace pumice::aten::executorch

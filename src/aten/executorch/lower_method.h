#pragma once

#include "formats/executorch/builder.h"

namespace pumice::aten::executorch {

/// Lowers a method, after finding out which sizes of its inputs are dynamic.
Graph lower_method(formats::executorch::Method method);

}  // namespace pumice::aten::executorch

#pragma once

#include "formats/program.h"

namespace pumice::aten::executorch {

/// Respells ExecuTorch's calls as those that the lowerings know: ATen overloads with named arguments, whose results are
/// converted to the dtype that the file gives them, as an `out=` argument does.
void respell_calls(formats::Program& program);

}  // namespace pumice::aten::executorch

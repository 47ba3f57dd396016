// The `_foreach_` ops apply an ordinary op to each tensor of a list.
#pragma once

#include "formats/program.h"

namespace pumice::aten {

/// The ordinary calls that `call` stands for; nothing if it is no such op.
std::optional<std::vector<formats::Call>> expand_foreach(const formats::Call& call);

}  // namespace pumice::aten

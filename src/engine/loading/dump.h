// The compiler's stages as files, for `Model::dump`.
#pragma once

#include "engine/execution/executor.h"

namespace pumice::engine {

/// The graph after each pass, the dispatches of `plan`, and each of its kernels once.
std::vector<DumpFile> dump_stages(const Graph& graph, const Capabilities& capabilities, const Settings& settings,
                                  const plan::Plan& plan);

}  // namespace pumice::engine

// Holds a device against the reference, and against itself.
#pragma once

#include "engine/execution/executor.h"

namespace pumice::engine {

/// As `Model::check`, with executors of its own. With `fix` it may add to the variants that the runtime avoids.
CheckReport check_graph(const Graph& graph, Runtime& runtime, const Settings& settings, std::span<const Tensor> inputs,
                        const SymbolValues& symbols, const CheckOptions& options);

/// For each output of `changed` on the reference, its distance from that of `original`, relative to the L2 norm. It is
/// infinite where their shapes differ.
std::vector<double> output_distances(const Graph& changed, const Graph& original, std::span<const Tensor> inputs,
                                     const SymbolValues& symbols);

}  // namespace pumice::engine

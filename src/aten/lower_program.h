// From a list of ATen calls to a graph of primitives, with its inputs, outputs, weights and state.
#pragma once

#include "formats/program.h"
#include "graph/graph.h"

namespace pumice::aten {

/// Weights that the calls change become states. A change to an input is seen by later calls, but not by the caller.
/// Throws `ErrorKind::unsupported` with every op that cannot be lowered.
Graph lower_program(const formats::Program& program);

/// The last step of any front end: escapes the texts that came from the file, and drops what is settled or dead.
Graph finished(Graph graph);

/// For each call: why it cannot be lowered, or nothing if it can. The program must have no weights.
std::vector<std::string> refusals(const formats::Program& program);

}  // namespace pumice::aten

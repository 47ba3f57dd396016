#pragma once

#include "formats/onnx/model.h"

namespace pumice::formats::onnx {

/// Drops the nodes that no output needs, puts each of the others after those that it reads, and finds what the graph
/// captures. The graphs nested in it must be in order already.
void put_in_order(Subgraph& graph);

}  // namespace pumice::formats::onnx

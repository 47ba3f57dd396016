// From an ONNX model to a graph of primitives.
#pragma once

#include "formats/onnx/model.h"
#include "graph/graph.h"

namespace pumice::aten::onnx {

/// Throws `ErrorKind::unsupported` with every op that cannot be lowered.
Graph lower_model(const formats::onnx::Model& model);

}  // namespace pumice::aten::onnx

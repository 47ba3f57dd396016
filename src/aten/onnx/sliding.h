// The windows of ONNX's convolutions and pools.
#pragma once

#include "aten/formulas/windows.h"
#include "aten/onnx/node_call.h"

namespace pumice::aten::onnx {

/// From the node's attributes. Without a `kernel`, that is one of them too.
Sliding sliding_of(NodeCall& call, const Value& x, std::optional<Shape> kernel = {}, bool is_transposed = false);
/// A `Conv` or `ConvTranspose` with the node's attributes.
Value convolution_of(NodeCall& call, const Value& x, const Value& weight, const std::optional<Value>& bias);

}  // namespace pumice::aten::onnx

// One function for each primitive that computes. Results have at least one element.
#pragma once

#include <vector>

#include "graph/primitives.h"
#include "reference/array.h"

namespace pumice::reference {

/// A node with its sizes known and its operands computed.
struct Call {
  std::vector<Array> operands;
  DType dtype;
  Sizes shape;
  const SymbolValues& symbols;
};

// elementwise.cpp
Array compute(const op::Fill& op, const Call& call);
Array compute(const op::Elementwise& op, const Call& call);

// indexing.cpp
Array compute(const op::IndexValue& op, const Call& call);
Array compute(const op::View& op, const Call& call);
Array compute(const op::Materialize& op, const Call& call);
Array compute(const op::Packed& op, const Call& call);
Array compute(const op::Concat& op, const Call& call);
Array compute(const op::Gather& op, const Call& call);

// rows.cpp
Array compute(const op::Scatter& op, const Call& call);
Array compute(const op::Reduce& op, const Call& call);
Array compute(const op::ArgReduce& op, const Call& call);
Array compute(const op::Scan& op, const Call& call);
Array compute(const op::ArgSort& op, const Call& call);
Array compute(const op::Softmax& op, const Call& call);
Array compute(const op::Norm& op, const Call& call);
Array compute(const op::Nms& op, const Call& call);

// contractions.cpp
Array compute(const op::Matmul& op, const Call& call);
Array compute(const op::Conv& op, const Call& call);
Array compute(const op::Attention& op, const Call& call);

// fft.cpp
Array compute(const op::Fft& op, const Call& call);

// recurrence.cpp
Array compute(const op::Recurrence& op, const Call& call);

/// A 0-d tensor.
Tensor scalar_of(const Literal& value, DType dtype);

}  // namespace pumice::reference

// Making shapes agree. An ONNX file does not vouch for that as an export does, so what is not plain becomes a guard on
// the inputs or a check in the run.
#pragma once

#include "aten/onnx/node_call.h"

namespace pumice::aten::onnx {

/// `x`, whose sizes must equal `shape`, with that spelling of them.
Value with_shape(NodeCall& call, const Value& x, const Shape& shape);
/// A reshape that requires the number of elements to stay.
Value reshaped(NodeCall& call, const Value& x, const Shape& shape);
/// A dynamic size is not broadcast when it happens to be 1, unless `may_be_one` or it depends on data.
Value broadcast_to(NodeCall& call, const Value& x, const Shape& shape, bool may_be_one = false);
Shape common_shape(const Shape& a, const Shape& b);
/// All with one shape.
std::vector<Value> broadcast(NodeCall& call, std::vector<Value> operands);
/// As `numpy.matmul`.
Value multiply_matrices(NodeCall& call, const Value& a, const Value& b);

/// `if_one` where `flag`, which is 0 or 1, is 1.
Expr choose(const Expr& flag, const Expr& if_one, const Expr& if_zero);
/// `size`, or a symbol for it if it is an intricate expression of data. The device then computes it.
Expr plain(NodeCall& call, const Expr& size);
/// A size that must not be negative.
Expr valid_size(NodeCall& call, const Expr& size);
/// For each dimension, 1 if it is the `axis`, which may count from the end and may depend on data.
Shape axis_flags(NodeCall& call, const Expr& axis, int rank);
/// The same for any of several distinct axes.
Shape axis_flags(NodeCall& call, const Shape& axes, int rank);
/// The sizes that are not flagged, of which there are `count`.
Shape unflagged(NodeCall& call, const Shape& sizes, const Shape& flags, int count);
/// The numbers of elements before, along and after the flagged dimension.
Shape around_flag(const Shape& sizes, const Shape& flags);
/// The dimensions with a flag, if all flags are known.
std::optional<std::vector<int>> flagged(const Shape& flags);
/// The non-negative axes that an attribute lists, in its order.
std::vector<int> wrapped_axes(const std::vector<int64_t>& axes, int rank);

/// Exact also for a probability that is next to 1, which ONNX asks for and PyTorch does not.
Value log_softmax(const Value& x, int axis);
Value reversed(const Value& x, int axis);
Value stacked(std::vector<Value> parts, int axis);
/// [batch, length, heads * width] as [batch, heads, length, width], and back.
Value split_heads(NodeCall& call, const Value& x, const Expr& heads);
Value join_heads(const Value& x);
/// Each element along `axis` repeated, so that there are `count`.
Value repeated_to(const Value& x, int axis, const Expr& count);

}  // namespace pumice::aten::onnx

// What ONNX's attention and ONNX Runtime's have in common. Tensors are [batch, heads, length, width].
#pragma once

#include "aten/onnx/node_call.h"

namespace pumice::aten::onnx {

/// Softmax attention, whose mask is gathered a part at a time.
class Heads {
 public:
  /// Several heads of `queries` may share one of the keys and values.
  Heads(NodeCall& call, const Value& queries, const Value& keys, const Value& values);

  /// Each broadcasts to [batch, heads, queries, keys].
  void add(const Value& bias);
  void allow(const Value& is_seen);
  /// Query i sees the keys from `left` before `offset + i` to `right` after it. A negative reach has no limit.
  void allow_window(const Value& offset, int64_t left, int64_t right);
  /// The keys' positions, as int32.
  Value key_positions() const;

  Value result();
  /// The stages of the scores: the product, and that with its cap, with its mask, and after the softmax.
  Value scores(int stage);

  /// 0 stands for the reciprocal of the width's root, and for no cap.
  double scale = 0, cap = 0;

 private:
  Value fitted(const Value& x) const;
  double chosen_scale() const;
  std::optional<Value> mask(DType dtype) const;

  NodeCall& call_;
  Value queries_, keys_, values_;
  std::optional<Value> bias_, is_seen_;
};

/// `past` before `x`, if the node has that input.
Value after_past(NodeCall& call, const std::optional<Value>& past, const Value& x);
/// Rotary embedding of the first `2 * cosines.size(-1)` features. The angles are [batch or 1, length, pairs].
Value rotated(NodeCall& call, const Value& x, const Value& cosines, const Value& sines, bool is_interleaved);

}  // namespace pumice::aten::onnx

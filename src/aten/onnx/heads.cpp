#include "aten/onnx/heads.h"

#include <cmath>

#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {

Heads::Heads(NodeCall& call, const Value& queries, const Value& keys, const Value& values)
    : call_(call), queries_(queries) {
  if (queries.rank() != 4 || keys.rank() != 4 || values.rank() != 4)
    refuse("operands of other ranks than the op takes");
  keys_ = repeated_to(with_shape(call, keys, {queries.size(0), keys.size(1), keys.size(2), queries.size(3)}), 1,
                      queries.size(1));
  values_ = repeated_to(with_shape(call, values, {queries.size(0), keys.size(1), keys.size(2), values.size(3)}), 1,
                        queries.size(1));
}

/// With the rank and the spelling of the scores, and no larger than it was.
Value Heads::fitted(const Value& x) const {
  const Shape scores = with_size(queries_.shape(), 3, keys_.size(2));
  Shape shape = joined(Shape(std::max(4 - x.rank(), 0), 1), x.shape());
  for (int d = 0; d < 4; ++d) shape[d] = shape[d] == 1 ? 1 : scores[d];
  return broadcast_to(call_, x, shape, true);
}

void Heads::add(const Value& bias) {
  bias_ = bias_ ? *bias_ + fitted(cast(bias, DType::f32)) : fitted(cast(bias, DType::f32));
}
void Heads::allow(const Value& is_seen) { is_seen_ = is_seen_ ? *is_seen_ & fitted(is_seen) : fitted(is_seen); }
Value Heads::key_positions() const { return iota(call_.graph, keys_.size(2), DType::i32, 3, 4); }

void Heads::allow_window(const Value& offset, int64_t left, int64_t right) {
  const Value start = cast(offset, DType::i32);
  const Value own =
      iota(call_.graph, queries_.size(2), DType::i32, 2, 4) + (start.rank() == 0 ? start : along(start, 0, 4));
  if (left >= 0) allow(own - static_cast<double>(left) <= key_positions());
  if (right >= 0) allow(key_positions() <= (right == 0 ? own : own + static_cast<double>(right)));
}

double Heads::chosen_scale() const {
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(std::max<int64_t>(queries_.size(3).value(), 1)));
}

std::optional<Value> Heads::mask(DType dtype) const {
  if (!bias_ && !is_seen_) return std::nullopt;
  const Value bias = bias_.value_or(fill(call_.graph, 0.0, DType::f32));
  return cast(is_seen_ ? select(*is_seen_, bias, number_like(bias, -infinity)) : bias, dtype);
}

Value Heads::scores(int stage) {
  Value x = matmul(widen(queries_), transpose(widen(keys_), 2, 3)) * chosen_scale();
  if (stage >= 1 && cap > 0) x = unary(Function::tanh, x / cap) * cap;
  if (const std::optional<Value> masking = mask(DType::f32); stage >= 2 && masking) x = x + *masking;
  return stage < 3 ? x : replace(softmax(x, 3), equal(reduce_over(x, Combine::max, {3}, true), -infinity), 0);
}

Value Heads::result() {
  if (cap > 0) return cast(matmul(scores(3), widen(values_)), queries_.dtype());
  return attention(queries_, keys_, cast(values_, queries_.dtype()), mask(queries_.dtype()), {.scale = chosen_scale()});
}

Value after_past(NodeCall& call, const std::optional<Value>& past, const Value& x) {
  if (past) call.growing_sizes.push_back(past->size(2));
  return past ? concat({with_shape(call, *past, with_size(x.shape(), 2, past->size(2))), x}, 2) : x;
}

Value rotated(NodeCall& call, const Value& x, const Value& cosines, const Value& sines, bool is_interleaved) {
  const int64_t pairs = cosines.size(-1).value(), width = x.size(3).value();
  if (2 * pairs > width || cosines.rank() != 3)
    refuse("angles of the shape {} for heads of {}", to_string(cosines.shape()), width);
  const Shape shape = with_size(x.shape(), 3, 2 * pairs);
  const Index place = axes_of(shape);
  const Expr pair = is_interleaved ? place[3] / 2 : place[3] % pairs,
             is_second = is_interleaved ? place[3] % 2 : place[3] / pairs;
  const auto spread = [&](const Value& angles) {
    const Value all = broadcast_to(call, widen(angles), {x.size(0), x.size(2), pairs}, true);
    return view(all, shape, {{place[0], place[2], pair}});
  };
  const Value partner =
      view(widen(x), shape, {with_size(place, 3, place[3] + (1 - 2 * is_second) * (is_interleaved ? 1 : pairs))});
  const Value signs =
      index_value(call.graph, (2 * is_second - 1).at(Index{0, 0, 0, axes_of({2 * pairs})[0]}), DType::f32, {2 * pairs});
  const Value turned = slice(widen(x), 3, 0, 2 * pairs) * spread(cosines) + partner * signs * spread(sines);
  return concat({cast(turned, x.dtype()), slice(x, 3, 2 * pairs, width - 2 * pairs)}, 3);
}

}  // namespace pumice::aten::onnx

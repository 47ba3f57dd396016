// The attention ops that ONNX Runtime's optimiser and model builder write.
#include <utility>

#include "aten/formulas/fourier.h"
#include "aten/formulas/positions.h"
#include "aten/onnx/heads.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

/// The mask is the lengths of the sequences, or else ones and zeros for each key or for each query and key.
Value masked_result(NodeCall& call, Heads& heads, size_t mask, size_t bias, const Expr& past) {
  heads.scale = call.real("scale", 0);
  const double hidden = call.real("mask_filter_value", -10000);
  if (call.has(mask)) {
    const Value given = cast(call.tensor(mask), DType::i32);
    if (given.rank() < 1 || given.rank() > 3) refuse("a mask of {} dimensions", given.rank());
    const Value is_hidden = given.rank() == 1 ? along(given, 0, 4) <= heads.key_positions()
                                              : unsqueeze(given.rank() == 2 ? unsqueeze(given, 1) : given, 1) <= 0;
    heads.add(replace(fill(call.graph, 0.0, DType::f32), is_hidden, hidden));
  }
  if (call.has(bias)) heads.add(call.tensor(bias));
  if (call.flag("unidirectional")) heads.allow_window(index_value(call.graph, past, DType::i32), -1, 0);
  return join_heads(heads.result());
}

Results projected_attention(NodeCall& call) {
  const int64_t count = call.integer("num_heads");
  Value all = multiply_matrices(call, call.tensor(0), call.tensor(1));
  if (call.has(2)) all = all + broadcast_to(call, call.tensor(2), all.shape());
  const int64_t third = all.size(2).value() / 3;
  const std::vector<int64_t> widths = call.integers("qkv_hidden_sizes", {third, third, third});
  std::vector<Value> parts;
  int64_t start = 0;
  for (const int64_t width : widths) {
    if (width < 1 || start + width > all.size(2).value()) refuse("hidden sizes that do not fit its weights");
    parts.push_back(split_heads(call, slice(all, 2, std::exchange(start, start + width), width), count));
  }
  for (int i = 0; call.has(4) && i < 2; ++i) {
    const Value past = call.tensor(4);
    parts.at(1 + i) =
        after_past(call, element_at(with_shape(call, past, with_size(past.shape(), 0, 2)), 0, i), parts.at(1 + i));
  }
  Heads heads(call, parts.at(0), parts.at(1), parts.at(2));
  const Value y = masked_result(call, heads, 3, 5, parts[1].size(2) - parts[0].size(2));
  return {y, call.wants(1) ? stacked({parts[1], parts[2]}, 0) : y};
}

Results multi_head_attention(NodeCall& call) {
  const int64_t count = call.integer("num_heads");
  std::vector<Value> parts;
  Expr start = 0;
  for (size_t i = 0; i < 3; ++i) {
    // Two or all of the three may come in one tensor, [batch, length, heads, 2 or 3, width].
    const size_t source = call.has(i) ? i : (call.has(1) ? 1 : 0);
    Value x = call.tensor(source);
    if (x.rank() == 5) {
      const auto position = static_cast<int64_t>(i - source);
      if (!proves_less_equal(position + 1, x.size(3))) refuse("a packed tensor of the shape {}", to_string(x.shape()));
      x = reshape(element_at(x, 3, position), {x.size(0), x.size(1), x.size(2) * x.size(4)});
    } else if (source != i) {
      refuse("a node without its input {}", i);
    }
    if (x.rank() == 3 && call.has(3)) {
      if (!proves_less_equal(start + x.size(2), call.tensor(3).size(0))) refuse("a bias that is too short");
      x = x + slice(call.tensor(3), 0, std::exchange(start, start + x.size(2)), x.size(2));
    }
    parts.push_back(x.rank() == 4 ? x : split_heads(call, x, count));
  }
  const Value keys = after_past(call, call.optional_tensor(6), parts[1]),
              values = after_past(call, call.optional_tensor(7), parts[2]);
  Heads heads(call, parts[0], keys, values);
  return {masked_result(call, heads, 4, 5, call.has(6) ? call.tensor(6).size(2) : 0), keys, values};
}

/// The rows of `past` before each sequence's `start`, then those of `x`, then zeros.
Value updated_cache(NodeCall& call, const std::optional<Value>& past, const Value& x, const Value& start,
                    const Expr& length) {
  const Shape shape = with_size(x.shape(), 2, length);
  const Value row = iota(call.graph, length, DType::i32, 2, 4) - along(start, 0, 4);
  const Value fresh = replace(take_along(x, 2, expand(row, shape)), (row < 0) | (size_like(row, x.size(2)) <= row), 0);
  if (!past) return fresh;
  call.growing_sizes.push_back(past->size(2));
  return select(row < 0, with_length(with_shape(call, *past, with_size(shape, 2, past->size(2))), 2, length), fresh);
}

Results group_query_attention(NodeCall& call) {
  const int64_t count = call.integer("num_heads"), shared = call.integer("kv_num_heads");
  if (count < 1 || shared < 1) refuse("{} heads that share {}", count, shared);
  Value queries = split_heads(call, call.tensor(0), call.has(1) ? count : count + 2 * shared);
  Value keys = call.has(1) ? split_heads(call, call.tensor(1), shared) : slice(queries, 1, count, shared);
  const Value values =
      call.has(1) ? split_heads(call, call.tensor(2), shared) : slice(queries, 1, count + shared, shared);
  queries = slice(queries, 1, 0, count);
  const Expr batch = queries.size(0), length = queries.size(2), total = valid_size(call, call.size(6));
  const Shape fresh_shape = with_size(queries.shape(), 1, shared);
  keys = with_shape(call, keys, fresh_shape);
  const Value ends = cast(reshaped(call, call.tensor(5), {batch}), DType::i32) + 1;
  // A first prompt is padded on the right.
  const Value start =
      replace(ends - size_like(ends, length), index_value(call.graph, is_equal(length, total), DType::boolean), 0);
  call.check((start >= 0) & (ends <= size_like(ends, total)), "the lengths of the sequences do not fit the cache");
  for (const size_t unused : {7, 8, 9}) call.ignore_input(unused);
  const bool is_interleaved = call.flag("rotary_interleaved");
  if (call.flag("do_rotary")) {
    const Value given = call.has(9) ? call.tensor(9) : along(start, 0, 2) + iota(call.graph, length, DType::i32, 1, 2);
    const Value positions = checked(call.named, given, call.tensor(7).size(0));
    for (Value* x : {&queries, &keys})
      *x = rotated(call, *x, take(call.tensor(7), 0, positions), take(call.tensor(8), 0, positions), is_interleaved);
  }
  const Expr kept = call.has(3) ? max(call.tensor(3).size(2), total) : total;
  const Value all_keys = updated_cache(call, call.optional_tensor(3), keys, start, kept);
  const Value all_values =
      updated_cache(call, call.optional_tensor(4), with_shape(call, values, fresh_shape), start, kept);
  Heads heads(call, queries, slice(all_keys, 2, 0, total), slice(all_values, 2, 0, total));
  heads.scale = call.real("scale", 0);
  heads.cap = call.real("softcap", 0);
  if (call.integer("smooth_softmax", 0) == 1) refuse("a smooth softmax");
  const int64_t window = call.integer("local_window_size", -1);
  heads.allow_window(start, window > 0 ? window - 1 : -1, 0);
  heads.allow(heads.key_positions() < along(ends, 0, 4));
  if (call.has(10)) heads.add(call.tensor(10));
  return {join_heads(heads.result()), all_keys, all_values};
}

}  // namespace

NodeLowerings runtime_attention_nodes() {
  return {
      {"ms.Attention", projected_attention},
      {"ms.MultiHeadAttention", multi_head_attention},
      {"ms.GroupQueryAttention", group_query_attention},
  };
}

}  // namespace pumice::aten::onnx

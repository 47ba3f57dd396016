// ONNX's own attention, of the softmax and the linear kind, and rotary embedding.
#include <cmath>

#include "aten/calls/loop_builder.h"
#include "aten/formulas/positions.h"
#include "aten/onnx/heads.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

Results attend(NodeCall& call) {
  call.ignore({"q_num_heads", "kv_num_heads", "softmax_precision", "qk_matmul_output_mode"});
  const bool is_packed = call.tensor(0).rank() == 3;
  const auto operand = [&](size_t position, const char* heads) {
    return is_packed ? split_heads(call, call.tensor(position), call.integer(heads)) : call.tensor(position);
  };
  const Value queries = operand(0, "q_num_heads");
  const Value keys = after_past(call, call.optional_tensor(4), operand(1, "kv_num_heads"));
  const Value values = after_past(call, call.optional_tensor(5), operand(2, "kv_num_heads"));
  Heads heads(call, queries, keys, values);
  heads.scale = call.real("scale", 0);
  heads.cap = call.real("softcap", 0);
  if (call.has(3)) {
    // A mask may stop short of the last keys, which are then hidden.
    const Value given = at_least_1d(call.tensor(3));
    const bool is_bool = given.dtype() == DType::boolean;
    const Shape none(given.rank());
    const Value mask =
        pad(given, none, with_size(none, given.rank() - 1, keys.size(2) - given.size(-1)), is_bool ? 0 : -infinity);
    is_bool ? heads.allow(mask) : heads.add(mask);
  }
  Value offset = index_value(call.graph, call.has(4) ? call.tensor(4).size(2) : 0, DType::i32);
  if (call.has(6)) {
    const Value lengths = cast(with_shape(call, call.tensor(6), {queries.size(0)}), DType::i32);
    heads.allow(heads.key_positions() < along(lengths, 0, 4));
    offset = lengths - size_like(lengths, queries.size(2));
  }
  const int64_t right = call.integer("right_window_size", -1);
  heads.allow_window(offset, call.integer("left_window_size", -1), call.flag("is_causal") ? 0 : right);
  const auto stage = static_cast<int>(call.integer("qk_matmul_output_mode", 0));
  const Value y = heads.result();
  return {is_packed ? join_heads(y) : y, keys, values, call.wants(3) ? cast(heads.scores(stage), y.dtype()) : y};
}

Results rotary_embedding(NodeCall& call) {
  call.ignore({"num_heads"});
  const Value given = call.tensor(0);
  const size_t ids = call.is_standard() ? 3 : 1, cosines = call.is_standard() ? 1 : 2;
  const int64_t rotated_width = call.integer("rotary_embedding_dim", 0), heads = call.integer("num_heads", 0);
  const Value x =
      given.rank() == 4
          ? given
          : split_heads(call, given, heads != 0 ? heads : given.size(-1) / max(2 * call.tensor(cosines).size(-1), 1));
  const auto angles = [&](size_t position) {
    Value table = call.tensor(position);
    if (rotated_width > 0) table = slice(table, table.rank() - 1, 0, min(rotated_width / 2, table.size(-1)));
    if (!call.has(ids)) return table;
    Value positions = call.tensor(ids);
    // ONNX Runtime takes a single position for that of the first token.
    if (!call.is_standard() && element_count(positions.shape()) == 1)
      positions = reshape(positions, {}) + iota(call.graph, x.size(2), positions.dtype(), 1, 2);
    return take(table, 0, checked(call.named, positions, table.size(0)));
  };
  if (call.real("scale", 1) != 1) refuse("a scale");
  const Value y = rotated(call, x, angles(cosines), angles(cosines + 1), call.flag("interleaved"));
  return given.rank() == 4 ? y : join_heads(y);
}

Results linear_attention(NodeCall& call) {
  call.ignore({"chunk_size"});
  const int rule = call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const int64_t key_heads = call.integer("kv_num_heads"), own_heads = call.integer("v_num_heads", 0);
  const int64_t heads = own_heads != 0 ? own_heads : key_heads;
  const Value values = split_heads(call, widen(call.tensor(2)), heads);
  const Expr batch = values.size(0), length = values.size(2);
  const auto operand = [&](size_t position, const Expr& count, const Expr& wanted) {
    const Value x = split_heads(call, widen(call.tensor(position)), count);
    return repeated_to(with_shape(call, x, {batch, count, length, x.size(3)}), 1, wanted);
  };
  const int64_t query_heads = call.integer("q_num_heads");
  const Value queries = operand(0, query_heads, std::max(query_heads, heads)), keys = operand(1, key_heads, heads);
  const Shape state_shape{batch, heads, keys.size(3), values.size(3)};
  const Value initial = call.has(3) ? with_shape(call, widen(call.tensor(3)), state_shape)
                                    : fill(call.graph, 0.0, DType::f32, state_shape);

  LoopBuilder loop(call.graph_state);
  const Value carried = loop.carry(initial);
  const auto row = [&](const Value& x) { return unsqueeze(take(x, 2, loop.round()), 2); };
  const auto column = [&](const Value& x) { return transpose(row(x), 2, 3); };
  Value state = rule < 2 ? carried * exp(column(operand(4, heads, heads))) : carried;
  Value update = row(values);
  if (rule % 2 == 0) update = row(operand(5, call.tensor(5).size(2), heads)) * (update - matmul(row(keys), state));
  state = state + column(keys) * update;
  loop.set_next(carried, state);
  const Value outputs =
      loop.stack(element_at(matmul(row(queries), repeated_to(state, 1, queries.size(1))), 2, 0), length);
  const Value states = call.wants(2) ? loop.stack(state, length) : carried;
  loop.finish(length);

  const double scale = call.real("scale", 0);
  const Value y =
      loop.final_value(outputs) * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(keys.size(3).value())));
  const DType state_dtype = call.tensor(call.has(3) ? 3 : 0).dtype();
  return {cast(join_heads(move_axis(y, 0, 2)), call.tensor(0).dtype()), cast(loop.final_value(carried), state_dtype),
          cast(transpose(loop.final_value(states), 0, 1), state_dtype)};
}

}  // namespace

NodeLowerings attention_nodes() {
  return {
      {"Attention", attend},
      {"RotaryEmbedding ms.RotaryEmbedding", rotary_embedding},
      {"LinearAttention", linear_attention},
  };
}

}  // namespace pumice::aten::onnx

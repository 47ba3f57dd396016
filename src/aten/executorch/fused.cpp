// The float ops that ExecuTorch's Vulkan exporter fuses, and its attention over a cache.
#include <cmath>

#include "aten/executorch/lowerings.h"
#include "aten/formulas/positions.h"
#include "aten/size_names.h"

namespace pumice::aten::executorch {
namespace {

Item convert(Call& call) {
  const Item& item = call.arguments().at(0).item;
  const formats::Declaration* declared = call.declared_result();
  if (declared == nullptr) return {};
  if (!declared->dtype) return item.scalar();
  if (const auto* number = item.as<Scalar>()) {
    return expand(number->to_value(call.graph, narrowed(*declared->dtype)), declared->shape.value_or(Shape()));
  }
  return cast(item.tensor(), narrowed(*declared->dtype));
}

Value clamped(Call& call, Value x) {
  if (call.has("min")) x = maximum(x, call.operand("min", x.dtype()));
  return call.has("max") ? minimum(x, call.operand("max", x.dtype())) : x;
}

/// The arithmetic that the op's name mentions.
Value combined(Call& call, const Value& x) {
  const auto mentions = [&](const char* word) { return call.op().find(word) != std::string::npos; };
  const Value other = call.operand("other", x.dtype());
  if (mentions("_add")) return x + other;
  if (mentions("_sub")) return x - other;
  return mentions("_mul") ? x * other : x / other;
}

Value declared_operand(Call& call) {
  const bool divides = call.op().find("_div") != std::string::npos;
  const DType dtype = call.promoted({"input", "other"});
  return call.operand("input", divides && !is_float(dtype) ? DType::f32 : dtype);
}

Item binary_then_clamp(Call& call) {
  name_arguments(call, {"input", "other", "min", "max"});
  return clamped(call, combined(call, declared_operand(call)));
}

Item clamp_then_binary(Call& call) {
  name_arguments(call, {"input", "min", "max", "other"});
  return combined(call, clamped(call, declared_operand(call)));
}

Item rms_norm(Call& call) {
  name_arguments(call, {"input", "weight", "eps"});
  const Value x = widen(call.input());
  return norm(x, {x.rank() - 1}, call.real("eps"), false) * widen(call.tensor("weight"));
}

Item swiglu(Call& call) {
  name_arguments(call, {"gate", "up"});
  const Value gate = widen(call.tensor("gate"));
  return gate * unary(Function::sigmoid, gate) * widen(call.tensor("up"));
}

Item grid_priors(Call& call) {
  name_arguments(call, {"input", "stride", "offset"});
  const Expr width = call.input().size(-1);
  const Shape shape{call.input().size(-2) * width, 2};
  const Index place = axes_of(shape);
  const Expr cell = (1 - place[1]) * (place[0] % width) + place[1] * (place[0] / width);
  return (index_value(call.graph, cell, DType::f32, shape) + call.real("offset")) * call.real("stride");
}

Item select_as_number(Call& call) {
  name_arguments(call, {"input", "dim", "index"});
  const int axis = call.axis("dim", call.input().rank());
  const Expr index = call.size("index");
  const Expr position = index + is_less(index, 0) * call.input().size(axis);
  return Scalar::of_element(element_at(call.input(), axis, position));
}

/// `x` with each position of its last dimension taken from `source` of that position.
Value remapped(const Value& x, const Expr& width, const std::function<Expr(const Expr&)>& source) {
  const Shape shape = with_size(x.shape(), x.rank() - 1, width);
  const Index place = axes_of(shape);
  return view(x, shape, {with_size(place, x.rank() - 1, source(place.back()))});
}

/// -1 where `side` of the position is 0, and 1 where it is 1.
Value signs(Graph& graph, const Expr& width, const std::function<Expr(const Expr&)>& side) {
  return index_value(graph, side(axes_of({width})[0]) * 2 - 1, DType::f32, {width});
}

/// Turns neighbouring pairs. `cos` and `sin` have an element for each pair.
Value rotate_pairs(const Value& x, const Value& cos, const Value& sin) {
  const Expr width = x.size(-1);
  const auto doubled = [&](const Value& table) { return remapped(widen(table), width, [](auto& i) { return i / 2; }); };
  const Value partner = remapped(widen(x), width, [](auto& i) { return i + 1 - i % 2 * 2; });
  return widen(x) * doubled(cos) + partner * signs(*x.graph, width, [](auto& i) { return i % 2; }) * doubled(sin);
}

/// Turns element i with element i + half, within as many as `cos` has.
Value rotate_halves(const Value& whole, const Value& cos, const Value& sin) {
  const int last = whole.rank() - 1;
  const Expr width = cos.size(-1);
  const Value x = slice(widen(whole), last, 0, width);
  const Value partner = remapped(x, width, [&](auto& i) { return (i + width / 2) % width; });
  const Value turned =
      x * widen(cos) + partner * signs(*x.graph, width, [&](auto& i) { return i / (width / 2); }) * widen(sin);
  if (width == whole.size(-1)) return turned;
  return concat({turned, slice(widen(whole), last, width, whole.size(-1) - width)}, last);
}

Item rotary(Call& call) {
  name_arguments(call, {"query", "key", "cos", "sin"});
  const auto table = [&](Call::Name name) {
    return call.tensor(name).rank() == 2 ? unsqueeze(call.tensor(name), 1) : call.tensor(name);
  };
  return std::vector{rotate_pairs(call.tensor("query"), table("cos"), table("sin")),
                     rotate_pairs(call.tensor("key"), table("cos"), table("sin"))};
}

Item rotary_interleaved(Call& call) {
  name_arguments(call, {"input", "table"});
  const Value x = call.input();
  const Value table = reshape(call.tensor("table"), {x.size(-2), x.size(-1) / 2, 2});
  return rotate_pairs(x, element_at(table, 2, 0), element_at(table, 2, 1));
}

/// The `count` positions from the argument "start". They stay a tensor, so that a new start needs no new plan.
Value positions_from_start(Call& call, const Expr& count, const Expr& capacity) {
  const Value start = call.scalar("start").to_value(call.graph, DType::i64);
  call.graph_state.check((start >= 0) & (start <= size_like(start, capacity - count)),
                         fmt::format("the position must leave room in the {} that the export allows",
                                     with_size_names(call.graph, capacity.str())));
  return cast(start, DType::i32) + iota(call.graph, count, DType::i32);
}

/// `end - start`, if the start was read from a tensor and the end is a size beyond it.
std::optional<Expr> distance(const Scalar& start, const Scalar& end) {
  if (start.exact || !start.node || !end.node || !end.node->node().is(Function::add)) return std::nullopt;
  const int side = end.node->operand(0).id == start.node->id ? 0 : 1;
  if (end.node->operand(side).id != start.node->id) return std::nullopt;
  const Node& length = end.node->operand(1 - side).node();
  if (const auto* size = length.as<op::IndexValue>()) return size->expression;
  const auto* number = length.is<op::Fill>() ? std::get_if<int64_t>(&length.as<op::Fill>()->value) : nullptr;
  return number != nullptr && *number >= 0 && *number <= INT32_MAX ? std::optional<Expr>(*number) : std::nullopt;
}

/// Language models slice their tables at the position. As a gather, that does not split the plan.
Item sliced(Call& call) {
  name_arguments(call, {"input", "dim", "start", "end", "step"});
  const Value x = call.input();
  const std::optional<Expr> length =
      call.has("end") && call.equals("step", 1) ? distance(call.scalar("start"), call.scalar("end")) : std::nullopt;
  if (!length) return slice_step(call)(x);
  const int axis = call.axis("dim", x.rank());
  return take(x, axis, positions_from_start(call, *length, x.size(axis)));
}

Item rotary_by_halves(Call& call) {
  name_arguments(call, {"query", "key", "cos", "sin", "start"});
  const Value positions = positions_from_start(call, call.tensor("query").size(1), call.tensor("cos").size(0));
  const auto table = [&](Call::Name name) { return unsqueeze(take(call.tensor(name), 0, positions), 1); };
  return std::vector{rotate_halves(call.tensor("query"), table("cos"), table("sin")),
                     rotate_halves(call.tensor("key"), table("cos"), table("sin"))};
}

// Queries, keys, values and caches are [batch, position, head, depth].

void write_cache(Call& call, Call::Name cache_name, const Value& fresh) {
  const Value cache = call.tensor(cache_name);
  const Value positions = call.has("indices")
                              ? unsqueeze(unsqueeze(checked(call, call.tensor("indices"), cache.size(1)), 2), 3)
                              : along(positions_from_start(call, fresh.size(1), cache.size(1)), 1, cache.rank());
  call.item(cache_name).handle()->write(put(cache, 1, positions, cast(fresh, cache.dtype()), std::nullopt));
}

Value heads_first(const Value& x, const Value& query) {
  const Shape shape{x.size(0), query.size(2), x.size(1), x.size(3)};
  const Index place = axes_of(shape);
  return view(cast(x, query.dtype()), shape, {{place[0], place[2], place[1] / (query.size(2) / x.size(2)), place[3]}});
}

double scale_of(Call& call, const Value& query) {
  return call.has("scale") ? call.real("scale") : 1 / std::sqrt(static_cast<double>(query.size(-1).value()));
}

Item plain_attention(Call& call) {
  name_arguments(call, {"query", "key", "value", "mask", "scale"});
  const Value query = call.input();
  return attention(query, call.tensor("key"), call.tensor("value"), call.optional_tensor("mask"),
                   {scale_of(call, query)});
}

Value attend_to_caches(Call& call) {
  if (call.has("dropout") && call.real("dropout") != 0) refuse("dropout");
  const Value query = call.tensor("query");
  const Value keys = call.tensor("keys");
  std::optional<Value> mask = call.optional_tensor("mask");
  if (mask) mask = cast(*mask, query.dtype());
  if (!mask || call.flag("is_causal")) {
    const Value positions = positions_from_start(call, query.size(1), keys.size(1));
    const Value last = call.flag("is_causal") ? unsqueeze(positions, 1) : element_at(positions, 0, query.size(1) - 1);
    mask = select(iota(call.graph, keys.size(1), DType::i32) <= last, mask.value_or(number_like(query, 0)),
                  number_like(query, -infinity));
  }
  const Value attended = attention(transpose(query, 1, 2), heads_first(keys, query),
                                   heads_first(call.tensor("values"), query), mask, {scale_of(call, query)});
  return transpose(attended, 1, 2);
}

Item update_cache(Call& call) {
  name_arguments(call, {"fresh", "cache", "start", "indices"});
  write_cache(call, "cache", call.tensor("fresh"));
  return fill(call.graph, int64_t{0}, call.tensor("fresh").dtype(), {1});
}

Item cached_attention(Call& call) {
  name_arguments(call, {"query", "keys", "values", "start", "mask", "dropout", "is_causal", "scale"});
  return attend_to_caches(call);
}

Item update_and_attend(Call& call) {
  name_arguments(
      call, {"query", "key", "value", "keys", "values", "start", "length", "mask", "dropout", "is_causal", "scale"});
  write_cache(call, "keys", call.tensor("key"));
  write_cache(call, "values", call.tensor("value"));
  return attend_to_caches(call);
}

}  // namespace

void name_arguments(Call& call, std::initializer_list<std::string_view> names) {
  std::vector<Call::Argument>& arguments = call.arguments();
  if (arguments.size() > names.size()) refuse("an argument that is newer than Pumice");
  arguments.resize(names.size());
  for (size_t i = 0; i < names.size(); ++i) arguments[i].name = names.begin()[i];
}

Lowerings fused_lowerings() {
  return {
      {"executorch.convert", convert},
      {"et_vk.binary_add_with_clamp et_vk.binary_sub_with_clamp", binary_then_clamp},
      {"et_vk.binary_mul_with_clamp et_vk.binary_div_with_clamp", binary_then_clamp},
      {"et_vk.clamp_with_binary_add et_vk.clamp_with_binary_sub", clamp_then_binary},
      {"et_vk.clamp_with_binary_mul et_vk.clamp_with_binary_div", clamp_then_binary},
      {"executorch.slice", sliced},
      {"et_vk.sdpa", plain_attention},
      {"et_vk.apply_rotary_emb_interleaved", rotary_interleaved},
      {"et_vk.rms_norm", rms_norm},
      {"et_vk.swiglu", swiglu},
      {"et_vk.grid_priors", grid_priors},
      {"et_vk.select_as_symint", select_as_number},
      {"et_vk.apply_rotary_emb", rotary},
      {"et_vk.apply_rotary_emb_hf", rotary_by_halves},
      {"llama.update_cache llama.update_cache_with_indices", update_cache},
      {"llama.custom_sdpa", cached_attention},
      {"llama.sdpa_with_kv_cache", update_and_attend},
  };
}

}  // namespace pumice::aten::executorch

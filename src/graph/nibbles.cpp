#include "graph/nibbles.h"

#include <algorithm>

namespace pumice {
namespace {

Value integer(const Value& like, int64_t value) { return fill(*like.graph, value, like.dtype()); }

bool has_whole_words(const Shape& shape) { return !shape.empty() && shape.back().divisor() % 8 == 0; }

std::optional<Value> words_behind(const Value& q, int64_t lowest);

std::optional<Value> words_behind_view(const Value& q, const op::View& map, int64_t lowest) {
  if (!map.conditions.empty() || map.index.empty()) return std::nullopt;
  const Shape shape = nibble_words_for(q.shape());
  const Expr within = Expr::axis(q.rank(), 8);
  Index positions = axes_of(shape);
  positions.back() = positions.back() * 8 + within;
  Index index = compose(map.index, positions);
  index.back() = index.back() - within;
  const auto splits_a_word = [&](const Expr& position) { return position.has(AtomKind::axis, q.rank()); };
  if (std::ranges::any_of(index, splits_a_word) || index.back().divisor() % 8 != 0) return std::nullopt;
  index.back() = index.back() / 8;
  const std::optional<Value> source = words_behind(q.operand(0), lowest);
  return source ? std::optional(view(*source, shape, {index})) : std::nullopt;
}

std::optional<Value> words_behind(const Value& q, int64_t lowest) {
  const Node& node = q.node();
  if (!has_whole_words(node.shape)) return std::nullopt;
  if (const auto* map = node.as<op::View>()) return words_behind_view(q, *map, lowest);
  if (const auto* joined = node.as<op::Concat>()) {
    std::vector<Value> parts;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const std::optional<Value> part = words_behind(q.operand(i), lowest);
      if (!part) return std::nullopt;
      parts.push_back(*part);
    }
    return concat(parts, joined->axis);
  }
  Value source = q;
  while (source.node().is<op::Elementwise, op::View>()) source = source.operand(0);
  if (source.dtype() != DType::i32 || source.shape() != nibble_words_for(node.shape)) return std::nullopt;
  // Equal nodes are one node, so building it again tells whether `q` is that.
  return from_nibbles(source, lowest, node.dtype, node.shape).id == q.id ? std::optional(source) : std::nullopt;
}

}  // namespace

bool fits_nibbles(DType dtype, int64_t lowest) {
  return dtype == DType::u8 ? lowest >= 0 && lowest < 256 : dtype == DType::i8 && lowest >= -128 && lowest < 128;
}

Value to_nibbles(const Value& q, int64_t lowest) {
  if (const std::optional<Value> words = words_behind(q, lowest)) return *words;
  const int last = q.rank() - 1;
  const Expr words = ceil_div(q.size(last), 8);
  Shape after(q.rank());
  after[last] = words * 8 - q.size(last);
  const Value nibbles = pad(bitcast(q - integer(q, lowest), DType::u8), Shape(q.rank()), after, int64_t{0});
  std::optional<Value> packed;
  for (int i = 6; i >= 0; i -= 2) {
    const Value byte = cast(
        slice(nibbles, last, i, words, 8) + slice(nibbles, last, i + 1, words, 8) * integer(nibbles, 16), DType::i32);
    packed = packed ? *packed * integer(byte, 256) + byte : byte;
  }
  return packed.value();
}

Shape nibble_words_for(const Shape& shape) {
  if (!has_whole_words(shape)) return {ceil_div(element_count(shape), 8)};
  Shape words = shape;
  words.back() = words.back() / 8;
  return words;
}

Value from_nibbles(const Value& words, int64_t lowest, DType dtype, const Shape& shape) {
  Index index = has_whole_words(shape) ? axes_of(shape) : Index{flatten(axes_of(shape), shape)};
  const Value shift = index_value(*words.graph, index.back() % 8 * 4, DType::i32, shape);
  index.back() = index.back() / 8;
  const Value shifted = apply(Function::shift_right, {view(words, shape, {index}), shift});
  return cast(apply(Function::bit_and, {shifted, integer(words, 15)}) + integer(words, lowest), dtype);
}

}  // namespace pumice

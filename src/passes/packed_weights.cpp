// How weights are laid out for the kernels that read them, quantized or not.
#include <algorithm>
#include <map>
#include <utility>

#include "graph/nibbles.h"
#include "graph/quantized.h"
#include "passes/passes.h"

namespace pumice::passes {
namespace {

Value integer(const Value& like, int64_t value) { return fill(*like.graph, value, like.dtype()); }
Value pinned(const Value& x, bool is_factor = false) {
  return add_node(*x.graph, op::Packed{.is_factor = is_factor}, {materialize(x)}, x.dtype(), x.shape());
}

/// 16 to the power of `digit`, which is 0 to 3.
Expr sixteen_to_the(const Expr& digit) { return (digit % 2 * 15 + 1) * (digit / 2 * 255 + 1); }

constexpr int64_t one_exponent = int64_t{1} << 23;

/// The exponent under which the digit that lies `nibbles` up in a mantissa counts 1.
Expr exponent_for(const Expr& nibbles) { return (127 + 23 - 4 * nibbles) * one_exponent; }

/// `number - offset` as a float, for a small number that is planted `nibbles` up under that exponent. This is several
/// times as fast as a GPU's own conversion. The constants are single nodes, so none becomes a weight.
Value as_float(const Value& planted, const Expr& nibbles, int64_t offset) {
  return bitcast(planted, DType::f32) -
         index_value(*planted.graph, sixteen_to_the(3 - nibbles) * 2048 + offset, DType::f32, planted.shape());
}

/// Each half of a word takes one shift, and gets the bits of all four exponents. One mask then picks a nibble where it
/// lies, together with its exponent.
Value through_nibbles(const Value& q, int64_t lowest) {
  op::View map{axes_of(q.shape())};
  const Expr position = std::exchange(map.index.back(), map.index.back() / 8);
  const auto number = [&](const Expr& value) { return index_value(*q.graph, value, DType::i32, q.shape()); };
  const Value half = apply(Function::shift_right,
                           {view(pinned(to_nibbles(q, lowest)), q.shape(), map), number(position / 4 % 2 * 16)});
  const Value with_exponents = apply(Function::bit_or, {half, number(0b10011110 * one_exponent)});
  const Value mask = number(exponent_for(position % 4) + sixteen_to_the(position % 4) * 15);
  return as_float(apply(Function::bit_and, {with_exponents, mask}), position % 4, -lowest);
}

/// Rebuilds the dequantization of a weight with `seen` applied to each tensor that it starts from.
class Repacker {
 public:
  explicit Repacker(std::function<Value(const Value&)> seen) : seen_(std::move(seen)) {}

  Value repack(const Value& x) {
    if (const auto found = done_.find(x.id); found != done_.end()) return found->second;
    return done_[x.id] = rebuild(x);
  }

 private:
  Value unpacked(const Value& packed, DType dtype) const {
    // What is packed already, as a convolution's weight may be, is not packed again.
    if (packed.operand(0).node().is<op::Materialize>()) return cast(seen_(packed), dtype);
    const Value q = seen_(packed.operand(0));
    const op::Packed& how = *packed.node().as<op::Packed>();
    if (how.nibble_base && q.rank() > 0) return cast(through_nibbles(q, *how.nibble_base), dtype);
    if (dtype != DType::f32 || how.is_factor) return cast(pinned(q, how.is_factor), dtype);
    const int64_t offset = q.dtype() == DType::i8 ? 128 : 0;
    const Value bytes = bitcast(q, DType::u8);
    const Value words = cast(pinned(bytes + integer(bytes, offset)), DType::i32);
    return as_float(apply(Function::bit_or, {words, index_value(*q.graph, exponent_for(0), DType::i32, q.shape())}), 0,
                    offset);
  }

  Value rebuild(const Value& x) {
    const Node& node = x.node();
    if (!is_packed_weight(x)) return seen_(x);
    if (node.is<op::Packed>()) return unpacked(x, x.dtype());
    if (node.is(Function::cast) && x.operand(0).node().is<op::Packed>()) return unpacked(x.operand(0), x.dtype());
    if (const auto* map = node.as<op::View>()) {
      // Padding must stay outside, or its zeros would be scaled and shifted.
      if (!map->conditions.empty()) return seen_(view(packed_weight(x.operand(0)), x.shape(), *map));
      return Repacker([&](const Value& source) { return seen_(view(source, x.shape(), *map)); }).repack(x.operand(0));
    }
    std::vector<Value> operands;
    for (int i = 0; i < std::ssize(node.inputs); ++i) operands.push_back(repack(x.operand(i)));
    return add_node(*x.graph, node.op, operands, node.dtype, operands[0].shape());
  }

  std::function<Value(const Value&)> seen_;
  std::map<NodeId, Value> done_;
};

}  // namespace

Value packed_weight(const Value& x) {
  if (is_packed_weight(x)) return Repacker([](const Value& source) { return source; }).repack(x);
  return materialize(x);
}

}  // namespace pumice::passes

#include "graph/quantized.h"

#include <algorithm>
#include <set>
#include <utility>

namespace pumice {
namespace {

struct Ancestry {
  bool is_fixed = true;
  bool has_packed = false;
  std::set<NodeId> seen;
};

bool has_symbols(const Node& node) {
  return !is_static(node.shape) ||
         std::ranges::any_of(expressions_of(node.op), [](const Expr& e) { return e.has(AtomKind::symbol); });
}

/// Stops at the first sign of a value that is not fixed, and gives up on long chains, which no weight has.
void trace(const Value& x, Ancestry& ancestry) {
  constexpr size_t longest = 256;
  const Node& node = x.node();
  if (!ancestry.is_fixed || !ancestry.seen.insert(x.id).second) return;
  if (node.is<op::Packed>()) {
    ancestry.has_packed = true;
    return;
  }
  if (node.is<op::Input, op::State>() || has_symbols(node) || ancestry.seen.size() > longest) ancestry.is_fixed = false;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (node.is<op::View, op::Elementwise>()) {
      trace(x.operand(i), ancestry);
      continue;
    }
    // Other work on a packed weight takes a kernel, whose result is no weight.
    const bool had_packed = std::exchange(ancestry.has_packed, false);
    trace(x.operand(i), ancestry);
    ancestry.is_fixed = ancestry.is_fixed && !ancestry.has_packed;
    ancestry.has_packed = had_packed;
  }
}

}  // namespace

Value over_blocks(const Value& parameters, const Shape& shape, const Shape& block) {
  Shape blocks;
  op::View map{axes_of(shape)};
  for (size_t d = 0; d < shape.size(); ++d) {
    blocks.push_back(block.at(d) == shape[d] ? 1 : ceil_div(shape[d], block[d]));
    map.index[d] = blocks[d] == 1 ? 0 : map.index[d] / block[d];
  }
  return view(reshape(parameters, blocks), shape, std::move(map));
}

Value dequantize(const Value& q, Range values, const Value& scale, const std::optional<Value>& zero) {
  Ancestry ancestry;
  trace(q, ancestry);
  Value integers = q;
  if (ancestry.is_fixed && !ancestry.has_packed && (q.dtype() == DType::i8 || q.dtype() == DType::u8)) {
    const bool fits_nibble = values.low >= -128 && values.high <= 255 && values.high - values.low < 16;
    integers = add_node(*q.graph, op::Packed{fits_nibble ? std::optional(values.low) : std::nullopt}, {q}, q.dtype(),
                        q.shape());
  }
  const Value real = cast(integers, DType::f32);
  return (zero ? real - cast(*zero, DType::f32) : real) * cast(scale, DType::f32);
}

bool is_packed_weight(const Value& x) {
  Ancestry ancestry;
  trace(x, ancestry);
  return ancestry.is_fixed && ancestry.has_packed;
}

}  // namespace pumice

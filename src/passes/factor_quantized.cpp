// A product of two dequantized tensors becomes one of their integers, with the scales and the zero point applied to
// the sums. Kernels can then multiply bytes, and the activations are stored as bytes.
#include <algorithm>
#include <set>
#include <utility>

#include "base/integer.h"
#include "passes/passes.h"

namespace pumice::passes {
namespace {

/// Sums of this many products of bytes still fit 32 bits.
constexpr int64_t deepest = 65536;

/// `seen((integers - zero) * scale)`.
struct Affine {
  Value integers, zero, scale;
  std::function<Value(const Value&)> seen;
};

std::optional<Affine> affine_of(const Value& x) {
  if (const auto* map = x.node().as<op::View>()) {
    std::optional<Affine> inner = map->conditions.empty() ? affine_of(x.operand(0)) : std::nullopt;
    if (inner) inner->seen = [x, map, first = inner->seen](const Value& y) { return view(first(y), x.shape(), *map); };
    return inner;
  }
  if (x.dtype() != DType::f32 || !x.node().is(Function::mul)) return std::nullopt;
  const bool is_shifted = x.operand(0).node().is(Function::sub);
  const Value real = is_shifted ? x.operand(0).operand(0) : x.operand(0);
  if (!real.node().is(Function::cast)) return std::nullopt;
  if (real.operand(0).dtype() != DType::i8 && real.operand(0).dtype() != DType::u8) return std::nullopt;
  return Affine{real.operand(0), is_shifted ? x.operand(0).operand(1) : fill_like(real, int64_t{0}), x.operand(1),
                [](const Value& y) { return y; }};
}

/// False only if that is plain to see.
bool varies_along(const Value& x, int axis, int depth = 0) {
  const Node& node = x.node();
  if (x.size(axis) == 1 || node.is<op::Fill>()) return false;
  if (depth > 4) return true;
  if (node.is(Function::cast)) return varies_along(x.operand(0), axis, depth + 1);
  const auto* map = node.as<op::View>();
  if (map == nullptr || !map->conditions.empty()) return true;
  for (int d = 0; d < std::ssize(map->index); ++d) {
    if (map->index[d].has(AtomKind::axis, axis) && varies_along(x.operand(0), d, depth + 1)) return true;
  }
  return false;
}

/// `x` with size 1 along `axes`, if that loses nothing.
std::optional<Value> collapsed(Value x, const std::vector<int>& axes) {
  if (std::ranges::any_of(axes, [&](int axis) { return varies_along(x, axis); })) return std::nullopt;
  for (const int axis : axes) x = slice(x, axis, 0, 1);
  return x;
}

std::optional<Affine> symmetric_byte_weight(const Value& x) {
  std::optional<Affine> weight = affine_of(x);
  if (!weight || weight->integers.dtype() != DType::i8) return std::nullopt;
  const auto* packed = weight->integers.node().as<op::Packed>();
  if (packed == nullptr || packed->nibble_base || number_in(weight->zero) != 0.0) return std::nullopt;
  weight->integers = weight->integers.operand(0);
  return weight;
}

Value as_factor(const Affine& weight) {
  const Value& q = weight.integers;
  return weight.seen(cast(add_node(*q.graph, op::Packed{.is_factor = true}, {q}, DType::i8, q.shape()), DType::f32));
}

Value with_sign_flipped(const Value& q, DType dtype) {
  const Value bits = bitcast(q, DType::u8);
  return bitcast(apply(Function::bit_xor, {bits, fill_like(bits, int64_t{128})}), dtype);
}

/// An activation that `store_integers` has seen to, in signed bytes.
std::optional<Affine> stored_activation(const Value& x) {
  std::optional<Affine> activation = affine_of(x);
  if (!activation) return std::nullopt;
  Value& q = activation->integers;
  if (q.dtype() == DType::u8) {
    // Back through `with_sign_flipped`.
    if (!q.node().is(Function::bit_xor) || !q.operand(0).node().is(Function::bitcast)) return std::nullopt;
    if (number_in(q.operand(1)) != 128.0) return std::nullopt;
    q = q.operand(0).operand(0);
    const std::optional<double> zero = number_in(activation->zero);
    if (!zero) return std::nullopt;
    activation->zero = fill_like(activation->zero, *zero - 128);
  }
  return q.node().is<op::Materialize>() ? activation : std::nullopt;
}

std::optional<Value> factor_matmul(const Node& node, const Affine& a, const Affine& b) {
  const int last = node.rank() - 1;
  std::vector<int> batch = other_axes({last - 1, last}, node.rank());
  const std::optional<Value> matrix = collapsed(b.seen(b.integers), batch);
  const std::optional<Value> zero = collapsed(a.seen(a.zero), {last});
  const std::optional<Value> row_scale = collapsed(a.seen(a.scale), {last});
  const std::optional<Value> column_scale = collapsed(b.seen(b.scale), {last - 1});
  if (!matrix || !zero || !row_scale || !column_scale || !proves_less_equal(matrix->size(-2), deepest)) return {};
  const Value totals = reduce(cast(*matrix, DType::f32), Combine::sum, {last - 1}, true);
  return (matmul(a.seen(cast(a.integers, DType::f32)), as_factor(b)) - *zero * totals) * (*row_scale * *column_scale);
}

std::optional<Value> factor_conv(const Node& node, const Affine& x, const Affine& weight) {
  op::Conv how = *node.as<op::Conv>();
  const std::vector<int> within = other_axes({0}, node.rank());
  const Value integers = weight.seen(weight.integers);
  const auto* zero = x.zero.node().as<op::Fill>();
  const auto* scale = x.scale.node().as<op::Fill>();
  const std::optional<Value> weight_scale = collapsed(weight.seen(weight.scale), within);
  if (how.transposed || zero == nullptr || scale == nullptr || !weight_scale ||
      !proves_less_equal(element_count(pick(integers.shape(), within)), deepest)) {
    return std::nullopt;
  }
  const Value image = x.seen(cast(x.integers, DType::f32));
  Shape before(node.rank());
  Shape after(node.rank());
  for (int d = 2; d < node.rank(); ++d) {
    before[d] = std::exchange(how.padding[d - 2], 0);
    const Expr reach = (node.shape[d] - 1) * how.stride[d - 2] + (integers.size(d) - 1) * how.dilation[d - 2] + 1;
    after[d] = reach - before[d] - image.size(d);
  }
  const Value sums =
      conv(pad(image, before, after, zero->value), as_factor(weight), how, {node.shape.begin() + 2, node.shape.end()});
  const Value totals = transpose(reduce(cast(integers, DType::f32), Combine::sum, within, true), 0, 1);
  return (sums - totals * fill_like(totals, zero->value)) *
         transpose(*weight_scale * fill_like(*weight_scale, scale->value), 0, 1);
}

/// The known bytes that `x` is widened from.
std::optional<Value> byte_weight_of(const Value& x) {
  if (!x.node().is(Function::cast) || !x.operand(0).node().is<op::Packed>()) return std::nullopt;
  return x.operand(0).operand(0);
}

/// An int32 product of bytes, in runs short enough for their float32 sums to be exact.
std::optional<Value> factor_integer_matmul(const Value& a, const Value& b) {
  constexpr int64_t exact_depth = 1024;
  const std::optional<Value> weight = byte_weight_of(b);
  if (a.rank() != 2 || !weight || weight->dtype() != DType::i8 || !a.node().is(Function::cast)) return std::nullopt;
  const bool is_unsigned = a.operand(0).dtype() == DType::u8;
  const Value q = is_unsigned ? with_sign_flipped(a.operand(0), DType::i8) : a.operand(0);
  const int64_t depth = weight->size(0).value();
  const int64_t runs = divide_up(depth, exact_depth);
  if (q.dtype() != DType::i8 || depth == 0 || depth % runs != 0) return std::nullopt;
  const auto in_runs = [&](const Value& y) { return reshape(y, {runs, depth / runs, y.size(1)}); };
  const Value left = transpose(reshape(cast(materialize(q), DType::f32), {a.size(0), runs, depth / runs}), 0, 1);
  Value sums = cast(matmul(left, as_factor({.integers = *weight, .seen = in_runs})), DType::i32);
  sums = runs == 1 ? reshape(sums, {a.size(0), b.size(1)}) : reduce(sums, Combine::sum, {0});
  if (!is_unsigned) return sums;
  return sums + reduce(cast(*weight, DType::i32), Combine::sum, {0}) * fill(*a.graph, int64_t{128}, DType::i32);
}

/// Makes the integers that feed products the tensors that are stored, in place of the floats on either side.
Graph store_integers(Graph graph) {
  const std::vector<bool> known = graph.known_at_load();
  std::set<NodeId> stored;
  for (NodeId id = 0; id < std::ssize(known); ++id) {
    if (!graph[id].is<op::Matmul, op::Conv>() || known[id]) continue;
    const std::optional<Affine> activation = affine_of({&graph, graph[id].inputs[0]});
    if (activation && activation->integers.node().is(Function::cast) && !known[activation->integers.id])
      stored.insert(activation->integers.id);
  }
  return rewrite(graph, [&](Graph& result, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    if (!stored.contains(id)) return std::nullopt;
    const Value q = add_node(result, graph[id].op, operands, graph[id].dtype, graph[id].shape);
    return q.dtype() == DType::i8 ? materialize(q)
                                  : with_sign_flipped(materialize(with_sign_flipped(q, DType::i8)), DType::u8);
  });
}

}  // namespace

Graph factor_quantized(Graph graph) {
  bool has_packed = false;
  for (NodeId id = 0; id < graph.size(); ++id) has_packed = has_packed || graph[id].is<op::Packed>();
  if (!has_packed) return graph;
  graph = store_integers(std::move(graph));
  return rewrite(graph, [&](Graph& /*result*/, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    const Node& node = graph[id];
    // Models total their weights to correct for a zero point. That can be done at load.
    if (const std::optional<Value> bytes = node.is<op::Reduce>() ? byte_weight_of(operands[0]) : std::nullopt) {
      return add_node(*bytes->graph, node.op, {cast(*bytes, node.dtype)}, node.dtype, node.shape);
    }
    if (!node.is<op::Matmul, op::Conv>()) return std::nullopt;
    if (node.is<op::Matmul>() && node.dtype == DType::i32) return factor_integer_matmul(operands[0], operands[1]);
    const std::optional<Affine> activation = stored_activation(operands[0]);
    const std::optional<Affine> weight = activation ? symmetric_byte_weight(operands[1]) : std::nullopt;
    if (!activation || !weight) return std::nullopt;
    return node.is<op::Matmul>() ? factor_matmul(node, *activation, *weight) : factor_conv(node, *activation, *weight);
  });
}

}  // namespace pumice::passes

#include <map>

#include "passes/passes.h"

namespace pumice::passes {
namespace {

/// `convolution + bias`, with a known weight and a known bias [C].
struct Affine {
  Value convolution;
  std::optional<Value> bias;
};

Value along(const Value& channels, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = channels.size(0);
  return reshape(channels, shape);
}

/// `x` as a vector [C], if it varies along the channels alone.
std::optional<Value> per_channel(const Value& x) {
  const auto* map = x.node().as<op::View>();
  if (map == nullptr) return std::nullopt;
  Value first = x;
  for (int d = 0; d < x.rank(); ++d) {
    if (d == 1) continue;
    for (const Expr& e : expressions_of(*map)) {
      if (e.has(AtomKind::axis, d)) return std::nullopt;
    }
    first = slice(first, d, 0, 1);
  }
  return reshape(first, {x.size(1)});
}

Affine scaled(const Affine& affine, const Value& scale) {
  const Value& old = affine.convolution;
  const Value weight = old.operand(1) * along(scale, old.node().as<op::Conv>()->transposed ? 1 : 0, old.rank());
  return {add_node(*old.graph, old.node().op, {old.operand(0), weight}, old.dtype(), old.shape()),
          affine.bias ? std::optional(*affine.bias * scale) : std::nullopt};
}

}  // namespace

Graph fold_channel_scales(const Graph& graph) {
  const std::vector<bool> known = graph.known_at_load();
  std::vector<std::vector<NodeId>> users = graph.users();
  for (const NodeId root : graph.roots()) users[root].push_back(root);
  std::map<NodeId, Affine> open;
  return rewrite(graph, [&](Graph& result, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    const Node& node = graph[id];
    // The 16-bit types round after each op, which folding would change.
    if (node.dtype != DType::f32) return std::nullopt;
    if (const auto* conv = node.as<op::Conv>();
        conv != nullptr && known[node.inputs[1]] && (!conv->transposed || conv->groups == 1)) {
      result.current_origin = node.origin;
      return (open[id] = {add_node(result, node.op, operands, node.dtype, node.shape)}).convolution;
    }
    if (!node.is(Function::mul) && !node.is(Function::add)) return std::nullopt;
    const int side = open.contains(node.inputs[0]) ? 0 : 1;
    const auto found = open.find(node.inputs[side]);
    if (found == open.end() || users[found->first].size() != 1 || !known[node.inputs[1 - side]]) return std::nullopt;
    const std::optional<Value> channels = per_channel(operands[1 - side]);
    if (!channels) return std::nullopt;
    Affine affine = found->second;
    if (node.is(Function::mul)) {
      result.current_origin = affine.convolution.node().origin;
      affine = scaled(affine, *channels);
      result.current_origin = node.origin;
    } else {
      affine.bias = affine.bias ? *affine.bias + *channels : *channels;
    }
    open[id] = affine;
    return affine.bias ? affine.convolution + along(*affine.bias, 1, node.rank()) : affine.convolution;
  });
}

}  // namespace pumice::passes

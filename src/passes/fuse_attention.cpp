#include <cmath>

#include "passes/passes.h"

namespace pumice::passes {
namespace {

bool is_view(const Value& x) { return x.node().is<op::View>() && x.node().as<op::View>()->conditions.empty(); }

/// What `x` is a reshape of; `x` itself if it is none.
Value unshaped(const Value& x) {
  if (!is_view(x) || element_count(x.shape()) != element_count(x.operand(0).shape())) return x;
  const bool keeps_order =
      flatten(x.node().as<op::View>()->index, x.operand(0).shape()) == flatten(axes_of(x.shape()), x.shape());
  return keeps_order || reshape(x.operand(0), x.shape()).id == x.id ? x.operand(0) : x;
}

/// Whether `x` is true along each row of `scores` that holds only -inf.
bool marks_empty_rows(const Value& x, const Value& scores) {
  Value any = x;
  int negations = 0;
  for (; is_view(any) || any.node().is(Function::bit_not); any = any.operand(0)) negations += is_view(any) ? 0 : 1;
  Graph& graph = *x.graph;
  const Value hidden = apply(Function::equal, {scores, fill(graph, -HUGE_VAL, scores.dtype(), scores.shape())});
  const int last = scores.rank() - 1;
  const Value expected = reduce(apply(Function::bit_not, {hidden}), Combine::max, {last});
  if (negations != 1 || any.id != expected.id) return false;
  const Value before = expand(unsqueeze(apply(Function::bit_not, {expected}), last), x.shape());
  const Value after = expand(apply(Function::bit_not, {unsqueeze(expected, last)}), x.shape());
  return x.id == before.id || x.id == after.id;
}

/// The scores of `weights`, if those are a softmax that gives zeros where a row has nothing to attend to.
std::optional<Value> scores_of(const Value& weights) {
  if (!weights.node().is(Function::select) || number_in(weights.operand(1)) != 0.0) return std::nullopt;
  const Value softmax = weights.operand(2);
  if (softmax.node().op != Op(op::Softmax{weights.rank() - 1})) return std::nullopt;
  return marks_empty_rows(weights.operand(0), softmax.operand(0)) ? std::optional(softmax.operand(0)) : std::nullopt;
}

/// `x` without a factor that lies beneath its views. The factor goes into `scale`.
Value unscaled(const Value& x, double& scale) {
  if (is_view(x)) return view(unscaled(x.operand(0), scale), x.shape(), *x.node().as<op::View>());
  const double factor = x.node().is(Function::mul) ? number_in(x.operand(1)).value_or(0) : 0;
  if (!std::isfinite(factor) || factor <= 0) return x;
  scale *= factor;
  return x.operand(0);
}

/// `x` [..., rows, columns] with the batch dimensions of `like`.
Value batched(const Value& x, const Value& like) {
  Shape shape(like.shape().begin(), like.shape().end() - 2);
  shape.insert(shape.end(), {x.size(-2), x.size(-1)});
  return reshape(x, shape);
}

bool has_same_matrices(const Value& a, const Value& b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-1) && a.size(-2) == b.size(-2);
}

std::optional<Value> as_attention(const Value& left, const Value& values, const Shape& shape) {
  const Value weights = unshaped(left);
  const std::optional<Value> scores = has_same_matrices(weights, left) ? scores_of(weights) : std::nullopt;
  if (!scores) return std::nullopt;
  const bool is_masked = scores->node().is(Function::add);
  const Value product = unshaped(is_masked ? scores->operand(0) : *scores);
  if (!product.node().is<op::Matmul>() || !has_same_matrices(product, *scores)) return std::nullopt;
  op::Attention how{.scale = 1};
  std::optional<Value> mask;
  if (is_masked && number_in(scores->operand(1)) != 0.0) mask = scores->operand(1);
  const Value query = batched(unscaled(product.operand(0), how.scale), *scores);
  const Value keys = batched(unscaled(product.operand(1), how.scale), *scores);
  const Value attended =
      attention(query, transpose(keys, keys.rank() - 2, keys.rank() - 1), batched(values, *scores), mask, how);
  return reshape(attended, shape);
}

}  // namespace

Graph fuse_attention(const Graph& graph) {
  bool has_softmax = false;
  for (NodeId id = 0; id < graph.size(); ++id) has_softmax = has_softmax || graph[id].is<op::Softmax>();
  if (!has_softmax) return graph;
  return rewrite(graph, [&](Graph& /*result*/, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    return graph[id].is<op::Matmul>() ? as_attention(operands[0], operands[1], graph[id].shape) : std::nullopt;
  });
}

}  // namespace pumice::passes

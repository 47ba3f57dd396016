#include "passes/patterns.h"

#include <algorithm>

#include "graph/quantized.h"

namespace pumice::passes {

bool is_plain_view(const Value& x) { return x.node().is<op::View>() && x.node().as<op::View>()->conditions.empty(); }

Value unshaped(const Value& x) {
  if (!is_plain_view(x) || element_count(x.shape()) != element_count(x.operand(0).shape())) return x;
  const bool keeps_order =
      flatten(x.node().as<op::View>()->index, x.operand(0).shape()) == flatten(axes_of(x.shape()), x.shape());
  return keeps_order || reshape(x.operand(0), x.shape()).id == x.id ? x.operand(0) : x;
}

std::optional<Value> as_row_vector(const Value& x) {
  const Value row = without_broadcast(x, x.rank() - 1);
  return element_count(row.shape()) == x.size(-1) ? std::optional(reshape(row, {x.size(-1)})) : std::nullopt;
}

Readers::Readers(const Graph& graph) : readers_(graph.users()), known_(graph.known_at_load()) {
  for (const NodeId root : graph.roots()) readers_[root].push_back(root);
  for (std::vector<NodeId>& list : readers_) list.erase(std::unique(list.begin(), list.end()), list.end());
}

bool Readers::is_root(const Value& x) const { return std::ranges::count(of(x), x.id) > 0; }

std::optional<Value> Readers::only_one_of(const Value& x) const {
  return of(x).size() == 1 && !is_root(x) ? std::optional(Value{x.graph, of(x)[0]}) : std::nullopt;
}

bool Readers::is_constant(const Value& x) const {
  return known_.at(x.id) || x.node().is<op::Fill>() || (is_plain_view(x) && known_.at(x.operand(0).id));
}

std::optional<Value> weight_of(const Value& product, const Readers& readers) {
  const Value factor = product.operand(1);
  const Value compact = without_broadcast(factor, factor.rank() - 2);
  const Shape shape{factor.size(-2), factor.size(-1)};
  if (!is_static(shape) || element_count(compact.shape()) != element_count(shape) || factor.node().is<op::Fill>())
    return std::nullopt;
  const Value matrix = reshape(compact, shape);
  const bool has_symbols =
      std::ranges::any_of(expressions_of(matrix.node().op), [](const Expr& e) { return e.has(AtomKind::symbol); });
  return (readers.is_constant(factor) && !has_symbols) || is_packed_weight(matrix) ? std::optional(matrix)
                                                                                   : std::nullopt;
}

bool is_exclusive(Value factor, const Readers& readers) {
  while (readers.only_one_of(factor) && (factor.node().is<op::View>() || factor.node().is(Function::cast)))
    factor = factor.operand(0);
  return readers.only_one_of(factor).has_value();
}

Biased with_bias(const Value& product, const Readers& readers) {
  const std::optional<Value> sum = readers.only_one_of(product);
  if (!sum || !sum->node().is(Function::add)) return {product};
  const Value other = sum->operand(sum->operand(0).id == product.id ? 1 : 0);
  const std::optional<Value> bias = readers.is_constant(other) ? as_row_vector(other) : std::nullopt;
  return {bias ? *sum : product, bias};
}

}  // namespace pumice::passes

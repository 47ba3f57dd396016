#include <cmath>
#include <map>

#include "passes/passes.h"
#include "reference/reference.h"

namespace pumice::passes {
namespace {

/// With fewer keys than this, a kernel has too few blocks to skip.
constexpr int64_t least_hinted_keys = 256;

/// Whether a mask that follows from the sizes alone hides just the keys after each query.
bool is_causal(const Value& mask) {
  constexpr int64_t most_elements = 1 << 22;
  const Value plane = without_broadcast(mask, mask.rank() - 2);
  const Expr count = element_count(plane.shape());
  if (!count.is_constant() || count != mask.size(-2) * mask.size(-1) || count.value() > most_elements) return false;
  const NodeId floats = cast(plane, DType::f32).id;
  const Tensor elements = reference::evaluate(*mask.graph, {&floats, 1})[0];
  const int64_t keys = plane.size(-1).value();
  for (int64_t i = 0; i < count.value(); ++i) {
    // Beside a key that is shown, the lowest floats weigh exactly as little as -inf.
    const float element = elements.elements<float>()[i];
    if (i % keys <= i / keys ? element != 0 : !(element <= -1e38F)) return false;
  }
  return true;
}

/// Whether a mask was made from a condition, and so is more than a bias.
bool hides_keys(Value mask) {
  while (mask.node().is<op::View>() || mask.node().is(Function::cast)) mask = mask.operand(0);
  return mask.node().is(Function::select) &&
         (number_in(mask.operand(1)) == -HUGE_VAL || number_in(mask.operand(2)) == -HUGE_VAL);
}

Value hint_for(const Value& mask) {
  constexpr int run = op::Attention::hint_run;
  const int rows = mask.rank() - 2;
  const Value compact = without_broadcast(mask, rows + 1);
  const Value counts = index_value(*mask.graph, axes_of(compact.shape()).back() + 1, DType::i32, compact.shape());
  Value reach =
      select(apply(Function::equal, {compact, fill_like(compact, -HUGE_VAL)}), fill_like(counts, int64_t{0}), counts);
  reach = reduce(reach, Combine::max, {rows + 1});
  if (const Expr queries = reach.size(rows); queries != 1) {
    const Window runs{{ceil_div(queries, run)}, {run}, {run}, {0}, {1}};
    reach = reduce(windows(reach, runs, int64_t{0}), Combine::max, {rows + 1});
  }
  Shape shape(mask.shape().begin(), mask.shape().end() - 1);
  shape.back() = ceil_div(shape.back(), run);
  return expand(reach, shape);
}

}  // namespace

Graph read_masks(const Graph& graph) {
  const std::vector<bool> known = graph.known_at_load();
  const SymbolValues sizes = graph.hints();
  // Layers mostly share one mask.
  std::map<NodeId, bool> causal;
  return rewrite(graph, [&](Graph& result, NodeId id, std::vector<Value> operands) -> std::optional<Value> {
    const Node& node = graph[id];
    if (!node.is<op::Attention>()) return std::nullopt;
    op::Attention how = *node.as<op::Attention>();
    if (!how.has_mask || how.has_hint) return std::nullopt;
    const Value mask = operands[op::Attention::mask];
    if (!causal.contains(mask.id)) causal[mask.id] = known[node.inputs[op::Attention::mask]] && is_causal(mask);
    if (causal[mask.id]) {
      how.causal = true;
      how.has_mask = false;
      operands.pop_back();
    } else if (hides_keys(mask) && mask.size(-1).evaluate(sizes) >= least_hinted_keys) {
      how.has_hint = true;
      operands.push_back(hint_for(mask));
    }
    return add_node(result, how, operands, node.dtype, node.shape);
  });
}

}  // namespace pumice::passes

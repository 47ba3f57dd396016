#include <algorithm>
#include <array>

#include "base/integer.h"
#include "graph/quantized.h"
#include "passes/passes.h"

namespace pumice::passes {
namespace {

/// Smaller tables are not packed, and so stay in float32, where halves would save little.
constexpr int64_t large_table = int64_t{1} << 18;

bool is_smaller_unpacked(const Value& x) {
  return x.node().is<op::Fill>() ||
         (x.node().is<op::View>() &&
          proves_less_equal(element_count(x.operand(0).shape()) * 2, element_count(x.shape())));
}

/// The weight `x` [..., columns, depth], stored so that neighbouring threads of an unstaged matmul read neighbouring
/// vectors: [..., depth / 2, columns / 4, 2, 4] for floats, and [..., depth / 8, columns, 8] for integers.
Value interleaved(const Value& x) {
  const bool is_quantized = is_packed_weight(x);
  const int64_t columns = is_quantized ? 1 : 4;
  const int64_t depth = is_quantized ? 8 : 2;
  const int first = x.rank() - 2;
  Shape split(x.shape().begin(), x.shape().begin() + first);
  split.insert(split.end(), {x.size(-2) / columns, columns, x.size(-1) / depth, depth});
  std::vector<int> order = other_axes({}, first);
  std::vector<int> back = order;
  for (const int d : is_quantized ? std::array{2, 0, 1, 3} : std::array{2, 0, 3, 1}) order.push_back(first + d);
  for (int d = first; d < first + 4; ++d) back.push_back(static_cast<int>(std::ranges::find(order, d) - order.begin()));
  return reshape(permute(packed_weight(permute(reshape(x, split), order)), back), x.shape());
}

/// `x` [..., rows, depth] with zeros up to `depth`, and packed if it is known.
Value prepared(Value x, const Expr& depth, bool known, bool interleaves = false) {
  known = known && !is_smaller_unpacked(x);
  if (known && is_packed_weight(x) && depth != x.size(-1)) return prepared(packed_weight(x), depth, false);
  Shape after(x.rank());
  after.back() = depth - x.size(-1);
  x = pad(x, Shape(x.rank()), after, int64_t{0});
  if (known && interleaves && x.size(-2).divisor() % 4 == 0 && depth.divisor() % 8 == 0) return interleaved(x);
  return known ? packed_weight(x) : x;
}

/// Whether a view, followed to its source, is known. A broadcast to a dynamic size is itself not.
bool has_known_source(const Graph& graph, const std::vector<bool>& known, NodeId id) {
  return known[id] || (graph[id].is<op::View>() && known[graph[id].inputs[0]]);
}

bool is_fixed(const Value& x) {
  const std::vector<Expr> used = expressions_of(x.node().op);
  return is_static(x.shape()) &&
         std::none_of(used.begin(), used.end(), [](const Expr& e) { return e.has(AtomKind::symbol); });
}

Value lower_matmul(const Node& node, Value a, Value b, bool known_a, bool known_b, bool is_unstaged) {
  b = without_broadcast(b, b.rank() - 2);
  if (element_count(b.shape()) == b.size(-2) * b.size(-1)) {
    // One matrix serves the whole batch, so the batch is just more rows.
    a = reshape(a, {element_count({a.shape().begin(), a.shape().end() - 1}), a.size(-1)});
    b = reshape(b, {b.size(-2), b.size(-1)});
  } else {
    a = without_broadcast(a, a.rank() - 2);
  }
  b = transpose(b, b.rank() - 2, b.rank() - 1);
  known_a = (known_a && is_fixed(a)) || is_packed_weight(a);
  known_b = (known_b && is_fixed(b)) || is_packed_weight(b);
  // Rows of a weight that start on 16 bytes load as whole vectors.
  const Expr depth = (known_a || known_b) && a.size(-1).is_constant() ? round_up(a.size(-1).value(), 8) : a.size(-1);
  a = prepared(a, depth, known_a);
  // A model that may decode single tokens keeps each column of a weight together, for the matrix-vector kernel.
  b = prepared(b, depth, known_b, is_unstaged && proves_less_equal(3, a.size(-2)));
  const Value product = matmul(a, transpose(b, b.rank() - 2, b.rank() - 1), *node.as<op::Matmul>());
  return product.rank() == node.rank() ? expand(product, node.shape) : reshape(product, node.shape);
}

}  // namespace

Graph prepare_matmuls(const Graph& graph, const Capabilities& capabilities) {
  const bool is_unstaged =
      !capabilities.family.stages_tiles && !(capabilities.matrix && capabilities.family.prefers_matrices);
  const std::vector<bool> known = graph.known_at_load();
  return rewrite(graph, [&](Graph& result, NodeId id, std::vector<Value> operands) -> std::optional<Value> {
    const Node& node = graph[id];
    if (known[id]) return std::nullopt;
    if (node.is<op::Matmul>()) {
      return lower_matmul(node, operands[0], operands[1], has_known_source(graph, known, node.inputs[0]),
                          has_known_source(graph, known, node.inputs[1]), is_unstaged);
    }
    if (node.is<op::Recurrence>()) {
      for (const size_t i : {op::Recurrence::hidden_weights, op::Recurrence::input_weights}) {
        if (i < operands.size() && known[node.inputs[i]]) operands[i] = packed_weight(operands[i]);
      }
      return add_node(result, node.op, operands, node.dtype, node.shape);
    }
    if (!node.is<op::Gather>() || is_smaller_unpacked(operands[0])) return std::nullopt;
    const bool is_large = known[node.inputs[0]] && element_count(operands[0].shape()).value() >= large_table;
    if (is_large || is_packed_weight(operands[0])) {
      operands[0] = packed_weight(operands[0]);
      return add_node(result, node.op, operands, node.dtype, node.shape);
    }
    return std::nullopt;
  });
}

}  // namespace pumice::passes

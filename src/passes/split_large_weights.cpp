#include <algorithm>

#include "base/integer.h"
#include "passes/passes.h"

namespace pumice::passes {
namespace {

class Splitter {
 public:
  Splitter(const Graph& graph, const Capabilities& capabilities, const PrecisionOptions& precision)
      : graph_(graph),
        known_(graph.known_at_load()),
        needs_(find_needs(graph, precision)),
        capabilities_(capabilities),
        half_precision_(precision.half) {}

  std::optional<Value> split(NodeId id, const std::vector<Value>& operands) const {
    const Node& node = graph_[id];
    if (known_[id]) return std::nullopt;
    if (node.is<op::Gather>() && known_[node.inputs[0]]) return split_table(node, operands);
    if (!node.is<op::Matmul>()) return std::nullopt;
    for (const int side : {1, 0}) {
      const Node& operand = graph_[node.inputs[side]];
      const NodeId source = operand.is<op::View>() ? operand.inputs[0] : node.inputs[side];
      if (!known_[source]) continue;
      if (const std::optional<Value> product = split_product(operands, side, source)) return product;
    }
    return std::nullopt;
  }

 private:
  /// How many of the `size` slices of a weight go in one piece.
  int64_t step_for(NodeId id, int64_t size) const {
    const Node& weight = graph_[id];
    const bool is_halved = half_precision_ && weight.dtype == DType::f32 && !needs_[id].forbid_half_weight();
    const auto element_bytes = static_cast<int64_t>(size_of(is_halved ? DType::f16 : weight.dtype));
    const int64_t bytes = weight.is<op::Fill>() ? 0 : element_count(weight.shape).value() * element_bytes;
    const auto limit = static_cast<int64_t>(capabilities_.max_binding_bytes);
    if (bytes <= limit) return size;
    // The room to spare is for padding, and whole tiles keep the pieces as fast as the whole.
    const int64_t step = divide_up(size, divide_up(bytes, limit - limit / 4));
    return step >= 1024 ? round_up(step, 128) : step;
  }

  std::optional<Value> split_product(std::vector<Value> operands, int side, NodeId source) const {
    const Value weight = operands[side];
    const int axis = weight.rank() - 2 + side;
    if (!weight.size(axis).is_constant()) return std::nullopt;
    const int64_t size = weight.size(axis).value();
    const int64_t step = step_for(source, size);
    if (step >= size) return std::nullopt;
    std::vector<Value> parts;
    for (int64_t start = 0; start < size; start += step) {
      operands[side] = slice(weight, axis, start, std::min(step, size - start));
      parts.push_back(matmul(operands[0], operands[1]));
    }
    return concat(parts, axis);
  }

  /// A pass for each piece of the table, which replaces the elements whose positions reach it.
  std::optional<Value> split_table(const Node& node, const std::vector<Value>& operands) const {
    const auto& index = node.as<op::Gather>()->index;
    const auto axis = static_cast<int>(std::find(index.begin(), index.end(), std::nullopt) - index.begin());
    const Value& table = operands[0];
    if (axis == table.rank()) return std::nullopt;
    const int64_t size = table.size(axis).value();
    const int64_t step = step_for(node.inputs[0], size);
    if (step >= size) return std::nullopt;
    std::optional<Value> found;
    for (int64_t start = 0; start < size; start += step) {
      std::vector<Value> positions(operands.begin() + 1, operands.end());
      const Value first = fill_like(operands[1], start);
      positions[0] = operands[1] - first;
      const Value piece = packed_weight(slice(table, axis, start, std::min(step, size - start)));
      const Value rows = gather(piece, node.shape, index, positions);
      found = found ? select(apply(Function::less, {operands[1], first}), materialize(*found), rows) : rows;
    }
    return materialize(found.value());
  }

  const Graph& graph_;
  std::vector<bool> known_;
  std::vector<Needs> needs_;
  const Capabilities& capabilities_;
  bool half_precision_;
};

}  // namespace

Graph split_large_weights(const Graph& graph, const Capabilities& capabilities, const PrecisionOptions& precision) {
  const Splitter splitter(graph, capabilities, precision);
  return rewrite(graph, [&](Graph& /*result*/, NodeId id, const std::vector<Value>& operands) {
    return splitter.split(id, operands);
  });
}

}  // namespace pumice::passes

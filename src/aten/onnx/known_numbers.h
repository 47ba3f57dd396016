// ONNX does its arithmetic on sizes with tensors. This follows the elements of small tensors, so that those which come
// from sizes and constants alone become expressions, and cost nothing on the device.
#pragma once

#include <unordered_map>

#include "aten/calls/graph_state.h"

namespace pumice::aten::onnx {

using formats::Number;

class KnownNumbers {
 public:
  explicit KnownNumbers(GraphState& graph_state) : graph_state_(graph_state), graph_(graph_state.graph) {}

  /// `x` in its plainest form: computed if it is small and constant, and as expressions if it is made of sizes.
  Value folded(const Value& x);
  /// The element at a row-major position, if no data reaches it.
  std::optional<Number> known(const Value& x, int64_t position);
  /// All elements. Those that depend on data become symbols, which the host may have to read.
  std::vector<Number> numbers(const Value& x);

 private:
  /// The elements that one call of `numbers` has met.
  using Forced = std::map<std::pair<NodeId, int64_t>, Number>;

  bool is_cheap_constant(NodeId id);
  std::optional<Number> element(NodeId id, int64_t position, int depth, Forced* forced);
  std::optional<Number> derived(const Node& node, int64_t position, int depth, Forced* forced);
  Number from_data(NodeId id, int64_t position);

  GraphState& graph_state_;
  Graph& graph_;
  /// For each node so far, whether it is computed from constants with little work.
  std::vector<bool> is_cheap_;
  std::unordered_map<NodeId, Tensor> constants_;
  std::map<std::pair<NodeId, int64_t>, std::optional<Number>> elements_;
};

/// Rounds to float32, as ONNX's arithmetic does after each step.
Number as_float32(const Number& x);
/// As `formats::calculate`, which refuses what that cannot do.
Number compute(std::string_view function, std::initializer_list<Number> operands);

}  // namespace pumice::aten::onnx

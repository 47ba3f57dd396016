// The backward half of the precision pass: from each op that rounding would hurt, to the values that it reads.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/half.h"
#include "graph/scopes.h"
#include "passes/precision.h"

namespace pumice::passes {
namespace {

using Need = bool Needs::*;

/// A product this shallow is an outer product or a change of coordinates. It averages no rounding error away.
constexpr int64_t most_shallow_depth = 16;

bool is_deep_product(const Graph& graph, const Node& node) {
  if (node.is<op::Matmul>()) return !proves_less_equal(graph[node.inputs[0]].shape.back(), most_shallow_depth);
  return node.is<op::Conv, op::Attention, op::Recurrence>();
}

/// Whether a small change of an operand, relative to its size, can change the result entirely.
bool amplifies_rounding(const Node& node) {
  // Bytes are quantized values and pixels, which halves hold with room to spare.
  if (node.is(Function::cast)) return !is_float(node.dtype) && size_of(node.dtype) > 1;
  return node.is_any_of({Function::sin, Function::cos, Function::tan, Function::fmod, Function::remainder,
                         Function::floor_div, Function::floor, Function::ceil, Function::trunc});
}

class NeedFinder {
 public:
  NeedFinder(const Graph& graph, const PrecisionOptions& options) : graph_(graph), needs_(graph.size()) {
    for (const Port& output : graph.outputs) {
      if (output.keeps_digits) require(output.node, &Needs::digits);
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const auto& [carried, next] :
           graph[id].is<op::Loop>() ? variables_of(graph[id]) : std::vector<LoopVariable>())
        next_[{graph[carried].as<op::Carried>()->loop, graph[carried].as<op::Carried>()->slot}] = next;
      seed(graph[id]);
      if (options.keeps(graph[id])) require_of_operands(graph[id], &Needs::unrounded);
    }
  }

  std::vector<Needs> run() {
    while (!pending_.empty()) {
      const auto [id, need] = pending_.back();
      pending_.pop_back();
      pass_back(graph_[id], need);
    }
    return std::move(needs_);
  }

 private:
  void require(NodeId id, Need need) {
    if (graph_[id].dtype != DType::f32 || needs_[id].*need) return;
    needs_[id].*need = true;
    pending_.emplace_back(id, need);
  }

  void require_of_operands(const Node& node, Need need) {
    for (const NodeId input : node.inputs) require(input, need);
  }

  bool has_number(const Node& node, bool (*matches)(double)) const {
    return std::ranges::any_of(node.inputs, [&](NodeId input) {
      const auto* fill = graph_[input].as<op::Fill>();
      return fill != nullptr && matches(to_double(fill->value));
    });
  }

  void seed(const Node& node) {
    if (node.is(Function::complex)) require_of_operands(node, &Needs::unrounded);
    if (amplifies_rounding(node)) require_of_operands(node, &Needs::digits);
    if (node.is<op::Softmax>() || node.is(Function::exp)) require_of_operands(node, &Needs::is_score);
    if (node.is<op::Attention>() && node.as<op::Attention>()->has_mask)
      require(node.inputs[op::Attention::mask], &Needs::is_score);
    if (node.is(Function::div)) require(node.inputs[1], &Needs::range);
    const bool meets_extreme = node.is<op::Elementwise>() && !node.is(Function::select) &&
                               (has_number(node, underflows_half) || has_number(node, overflows_half));
    if (meets_extreme || node.is_any_of({Function::log, Function::rsqrt})) require_of_operands(node, &Needs::range);
  }

  /// Whether the result is only very small or very large where an operand is.
  bool keeps_magnitude(const Node& node) const {
    if (node.is(Function::mul)) return node.inputs[0] != node.inputs[1];
    if (node.is_any_of({Function::add, Function::sub, Function::max}))
      return !has_number(node, [](double number) { return std::abs(number) >= smallest_normal_half; });
    return node.is<op::View, op::Concat, op::Gather, op::Materialize, op::Reduce, op::Scan>() ||
           node.is_any_of(
               {Function::div, Function::sqrt, Function::abs, Function::neg, Function::min, Function::select});
  }

  void pass_back(const Node& node, Need need) {
    if (const auto* state = node.as<op::State>()) return require(graph_.states[state->position].updated, need);
    if (const auto* carried = node.as<op::Carried>()) require(next_.at({carried->loop, carried->slot}), need);
    if (need == &Needs::digits)
      return require_of_operands(node, is_deep_product(graph_, node) ? &Needs::unrounded : need);
    const bool passes = need == &Needs::range ? keeps_magnitude(node) : !is_anchor(node) && !node.is<op::Gather>();
    if (passes) require_of_operands(node, need);
  }

  const Graph& graph_;
  std::vector<Needs> needs_;
  std::vector<std::pair<NodeId, Need>> pending_;
  std::map<std::pair<int, int>, NodeId> next_;  ///< By loop and slot.
};

}  // namespace

bool is_within(std::string_view origin, std::string_view module) {
  const auto fenced = [](std::string_view path) {
    // The names of ONNX nodes have slashes between their parts.
    std::string text = std::string(".").append(path.substr(path.starts_with('/') ? 1 : 0)).append(".");
    std::ranges::replace(text, '/', '.');
    return text;
  };
  return fenced(origin).find(fenced(module)) != std::string::npos;
}

bool PrecisionOptions::keeps(const Node& node) const {
  return std::ranges::any_of(keep_fp32, [&](const std::string& module) { return is_within(node.origin, module); });
}

std::vector<Needs> find_needs(const Graph& graph, const PrecisionOptions& options) {
  return NeedFinder(graph, options).run();
}

}  // namespace pumice::passes

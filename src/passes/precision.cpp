// The forward half of the precision pass: what each value may hold, and so how it is stored.
#include "passes/precision.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/half.h"
#include "graph/rewrite.h"
#include "reference/reference.h"

namespace pumice::passes {
namespace {

/// A score that is shifted by more than this keeps no more than two bits of its fraction in a half.
constexpr double largest_harmless_shift = 256;

/// The magnitudes that a value may have.
struct Magnitudes {
  bool huge = false;     ///< Beyond the largest half.
  bool tiny = false;     ///< An epsilon, or a function of one.
  bool shifted = false;  ///< Beyond `largest_harmless_shift`, as far as anything says.

  void include(const Magnitudes& other) { *this = {huge || other.huge, tiny || other.tiny, shifted || other.shifted}; }
};

Magnitudes magnitudes_of(double number) {
  return {overflows_half(number), underflows_half(number),
          std::isfinite(number) && std::abs(number) > largest_harmless_shift};
}

float largest_finite(const Tensor& tensor) {
  float largest = 0;
  for (const float value : tensor.elements<float>()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

/// Whether the result has an ordinary size, whatever the operands' are.
bool resets_magnitude(const Node& node) {
  if (const auto* softmax = node.as<op::Softmax>()) return !softmax->logarithm;
  return node.dtype != DType::f32 || node.is<op::Matmul, op::Attention, op::Norm, op::Recurrence>() ||
         node.is_any_of({Function::exp, Function::expm1, Function::log, Function::log1p, Function::sigmoid,
                         Function::tanh, Function::erf, Function::erfc, Function::sin, Function::cos, Function::atan,
                         Function::atan2});
}

class PrecisionAssigner {
 public:
  PrecisionAssigner(const Graph& graph, const PrecisionOptions& options)
      : graph_(graph),
        options_(options),
        hints_(graph.hints()),
        known_(graph.known_at_load()),
        needs_(find_needs(graph, options)),
        facts_(graph.size()) {}

  PrecisionMap run(size_t shared_states) {
    PrecisionMap map;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      trace_source(id);
      const bool is_exact = trace_magnitudes(id);
      map.storage.push_back(node.dtype == DType::f32 && may_be_half(id) ? DType::f16 : node.dtype);
      map.rounds_operands.push_back(!is_exact);
    }
    // A key-value cache is stored as the activations that are written into it.
    for (const StateSlot& state : std::span(graph_.states).subspan(std::min(shared_states, graph_.states.size()))) {
      const std::optional<NodeId> update = update_in_place(graph_, state);
      if (update && graph_[*update].dtype == DType::f32 && map.storage[*update] == DType::f16 &&
          state.initial.dtype() == DType::f32 &&
          (state.starts_at_zero || !overflows_half(largest_finite(state.initial))))
        map.storage[state.node] = DType::f16;
    }
    return map;
  }

 private:
  struct Facts {
    bool is_activation = false;  ///< It comes from a product or a norm, with no long sum since.
    bool is_weight = false;      ///< It is known, or unpacked from what is.
    bool is_exempt = false;      ///< It comes from work in float32, with no product or reduction since.
    bool is_spectrum = false;    ///< It is complex, and comes from a Fourier transform.
    int64_t elements = 0;        ///< Of the largest tensor behind it.
    Magnitudes magnitudes;
  };

  bool may_be_half(NodeId id) const {
    const Facts& facts = facts_[id];
    const Needs& needs = needs_[id];
    const bool is_extreme =
        facts.magnitudes.huge || facts.magnitudes.tiny || (needs.is_score && facts.magnitudes.shifted);
    return facts.is_activation && !facts.is_exempt && !is_extreme && !needs.digits && !needs.unrounded && !needs.range;
  }

  void trace_source(NodeId id) {
    const Node& node = graph_[id];
    Facts& own = facts_[id];
    own.is_weight = known_[id] || !node.inputs.empty();
    own.is_spectrum = node.is<op::Fft>();
    for (const NodeId input : node.inputs) {
      own.is_activation = own.is_activation || facts_[input].is_activation;
      own.is_weight = own.is_weight && facts_[input].is_weight;
      own.is_spectrum = own.is_spectrum || (is_complex(node.dtype) && facts_[input].is_spectrum);
      own.elements = std::max(own.elements, facts_[input].elements);
    }
    own.is_weight = own.is_weight && (known_[id] || is_static(node.shape));
    const int64_t count = element_count(node.shape).evaluate(hints_);
    const auto* reduce = node.as<op::Reduce>();
    const bool is_long_sum = reduce != nullptr && own.elements > 8 * count &&
                             (reduce->combine == Combine::sum || reduce->combine == Combine::product);
    if (is_long_sum || node.is<op::Scan>() || !is_float(node.dtype)) own.is_activation = false;
    const bool is_relaid = node.is<op::Materialize>() && !node.as<op::Materialize>()->order.empty();
    if (!known_[id] && (is_relaid || node.is<op::Matmul, op::Attention, op::Norm>())) own.is_activation = true;
    if (is_anchor(node) || node.inputs.empty()) own.elements = node.is<op::Fill>() ? 0 : count;
  }

  /// Returns whether the node must compute in float32.
  bool trace_magnitudes(NodeId id) {
    const Node& node = graph_[id];
    Facts& own = facts_[id];
    Magnitudes magnitudes{.shifted = node.is<op::Input, op::State>()};
    if (const auto* fill = node.as<op::Fill>()) magnitudes = magnitudes_of(to_double(fill->value));
    if (const auto* view = node.as<op::View>(); view != nullptr && !view->conditions.empty())
      magnitudes = magnitudes_of(to_double(view->fill));
    // A spectrum spans more than a half can, and its square twice that.
    if (node.is_any_of({Function::real, Function::imag}) && facts_[node.inputs[0]].is_spectrum)
      magnitudes = {true, true};
    const bool measures = !known_[id] && !is_anchor(node) && (node.is<op::View>() || !own.is_weight);
    for (const NodeId input : node.inputs) {
      Magnitudes theirs = facts_[input].magnitudes;
      if (measures && known_[input]) theirs.include(measure(input));
      // A quotient by a norm and its epsilon has an ordinary size again.
      theirs.tiny = theirs.tiny && (facts_[input].is_weight || !has_other_variable(node, input));
      magnitudes.include(theirs);
      own.is_exempt = own.is_exempt || (facts_[input].is_exempt && !is_anchor(node) && is_float(node.dtype));
    }
    if (own.is_weight && !node.is<op::Fill, op::View>()) magnitudes = {};
    const bool multiplies_extremes = node.is<op::Matmul>() && (magnitudes.huge || magnitudes.tiny);
    if (is_anchor(node)) magnitudes.shifted = false;
    if (!resets_magnitude(node)) own.magnitudes = magnitudes;
    const bool is_exact = options_.keeps(node) || multiplies_extremes;
    own.is_exempt = own.is_exempt || (is_exact && !own.is_weight);
    return is_exact || (needs_[id].digits && node.is<op::Matmul, op::Attention>());
  }

  bool has_other_variable(const Node& node, NodeId operand) const {
    return node.is<op::Elementwise>() && !graph_[operand].is<op::Fill>() &&
           std::ranges::any_of(node.inputs, [&](NodeId input) {
             return input != operand && is_float(graph_[input].dtype) && !facts_[input].is_weight &&
                    !graph_[input].is<op::Fill>();
           });
  }

  /// Reads a known tensor, which may be a mask. The weights of products are too large for that, and are no masks.
  Magnitudes measure(NodeId id) {
    while (graph_[id].is<op::View>()) id = graph_[id].inputs[0];
    const Node& node = graph_[id];
    const bool is_packed =
        node.is<op::Materialize>() || (node.is(Function::cast) && graph_[node.inputs[0]].is<op::Materialize>());
    if (node.dtype != DType::f32 || is_packed || node.is<op::Fill, op::IndexValue>()) return {};
    const auto [entry, is_new] = measured_.try_emplace(id);
    if (is_new) {
      entry->second = magnitudes_of(largest_finite(reference::evaluate(graph_, std::array{id})[0]));
      entry->second.tiny = false;
    }
    return entry->second;
  }

  const Graph& graph_;
  const PrecisionOptions& options_;
  SymbolValues hints_;
  std::vector<bool> known_;
  std::vector<Needs> needs_;
  std::vector<Facts> facts_;
  std::map<NodeId, Magnitudes> measured_;
};

}  // namespace

Graph halve_weights(const Graph& graph, const PrecisionOptions& options) {
  if (!options.half) return graph;
  const std::vector<Needs> needs = find_needs(graph, options);
  std::vector<bool> is_weight = graph.known_at_load();
  // A constant output or state is materialized too.
  for (NodeId id : graph.roots()) {
    for (; graph[id].is<op::Materialize>(); id = graph[id].inputs[0]) is_weight[id] = false;
  }
  return rewrite(graph, [&](Graph& /*result*/, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    const Node& node = graph[id];
    if (!node.is<op::Materialize>() || node.dtype != DType::f32 || !is_weight[id] || needs[id].forbid_half_weight())
      return std::nullopt;
    return cast(materialize(cast(operands[0], DType::f16)), DType::f32);
  });
}

PrecisionMap assign_precision(const Graph& graph, const PrecisionOptions& options, size_t shared_states) {
  if (options.half) return PrecisionAssigner(graph, options).run(shared_states);
  PrecisionMap map{.rounds_operands = std::vector(graph.size(), false)};
  for (NodeId id = 0; id < graph.size(); ++id) map.storage.push_back(graph[id].dtype);
  return map;
}

}  // namespace pumice::passes

#include "aten/lower_program.h"

#include <algorithm>
#include <set>

#include "aten/interpreter.h"
#include "aten/weights.h"
#include "base/printable.h"
#include "graph/rewrite.h"
#include "reference/reference.h"

namespace pumice::aten {
namespace {

using formats::Declaration;
using formats::Program;

/// One attempt at lowering, for a given choice of the weights that are state.
class ProgramLowering {
 public:
  ProgramLowering(const Program& program, Graph& graph)
      : program_(program), graph_(graph), graph_state_(graph), interpreter_(program, graph_state_) {
    graph.symbols = program.symbols;
    graph.guards = program.guards;
    graph.input_structure = program.input_structure;
    graph.output_structure = program.output_structure;
  }

  /// Returns the positions of the weights that were changed.
  std::set<size_t> run(const std::set<size_t>& states) {
    for (const formats::Input& input : program_.inputs) define_input(input);
    for (size_t i = 0; i < program_.weights.size(); ++i) define_weight(i, states.contains(i));
    interpreter_.drop_unread_calls();
    interpreter_.run(program_.calls);
    interpreter_.report_refusals();
    for (const formats::Argument& output : program_.outputs) define_output(output);
    apply_updates();
    std::set<size_t> changed;
    size_t slot = 0;
    for (const auto& [position, weight] : weights_) {
      if (weight->was_written()) changed.insert(position);
      if (states.contains(position)) graph_.states.at(slot++).updated = weight->read().id;
    }
    if (!graph_state_.dissolved.empty()) graph_ = replace_nodes(graph_, graph_state_.dissolved);
    return changed;
  }

  std::vector<std::string> refusals() {
    for (const formats::Input& input : program_.inputs) {
      try {
        define_input(input);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the calls that read it are refused.
      }
    }
    graph_state_.may_draw = false;
    interpreter_.run(program_.calls);
    std::vector<std::string> causes;
    for (const formats::Call& call : program_.calls) causes.push_back(interpreter_.refusal_of(call));
    return causes;
  }

 private:
  void define_input(const formats::Input& input) {
    graph_.current_origin = printable(input.name);
    const auto* reference = input.value.as<formats::Reference>();
    if (reference == nullptr) return define_fixed_number(input.name, interpreter_.evaluate(input.value).scalar());
    const Declaration& declared = program_.values.at(reference->id);
    if (declared.number) {
      add_scalar_input(input.name, DType::i64);
      graph_.inputs.back().value = declared.number;
      return interpreter_.define(*reference, Scalar::of_integer(*declared.number));
    }
    if (!declared.unusable_dtype.empty())
      refuse("the input '{}' has {}, which Pumice lacks", input.name, declared.unusable_dtype);
    if (!declared.dtype || !declared.shape)
      refuse("the input '{}' is neither an integer nor a tensor of known sizes", input.name);
    interpreter_.define(*reference, add_input(graph_, input.name, narrowed(*declared.dtype), *declared.shape));
    graph_.inputs.back().dtype = *declared.dtype;
  }

  Value add_scalar_input(const std::string& name, DType dtype) {
    const Value node = add_input(graph_, name, dtype, {});
    graph_.inputs.back().is_scalar = true;
    if (is_float(dtype)) graph_.inputs.back().dtype = DType::f64;
    return node;
  }

  /// The export built such a number into its calls, so any other is refused.
  void define_fixed_number(const std::string& name, const Scalar& number) {
    const Value given = add_scalar_input(name, number.dtype);
    if (number.dtype == DType::i64) {
      graph_.inputs.back().value = graph_state_.size_of(number);
      return;
    }
    const Value expected = number.to_value(graph_, number.dtype);
    const double value = to_double(number.literal.value());
    const std::string text = is_float(number.dtype) ? fmt::format("{}", value) : fmt::format("{}", value != 0);
    graph_state_.check(equal(given, expected) | (is_nan(given) & is_nan(expected)),
                       fmt::format("the input '{}' must be {}, as it was when the model was exported", name, text));
  }

  void define_weight(size_t position, bool is_state) {
    const formats::Weight& weight = program_.weights[position];
    const Declaration& declared = program_.values.at(weight.value.id);
    graph_.current_origin = printable(weight.name);
    for (const size_t other : weight.storage ? by_storage_[weight.storage->data()] : std::vector<size_t>()) {
      if (is_same_tensor(declared, *weights_.at(other)->declared))
        return interpreter_.define(weight.value, weights_.at(other));
    }
    if (weight.storage) by_storage_[weight.storage->data()].push_back(position);
    const Item item = is_state ? add_state(weight, declared) : weight_value(graph_, weight, declared);
    weights_[position] = item.handle();
    interpreter_.define(weight.value, item);
  }

  Value add_state(const formats::Weight& weight, const Declaration& declared) {
    for (const formats::Weight& other : program_.weights) {
      const Declaration& layout = program_.values.at(other.value.id);
      if (!weight.storage || !other.storage || weight.storage->data() != other.storage->data()) continue;
      if (!is_same_tensor(declared, layout) && may_overlap(declared, layout)) {
        refuse("the buffer '{}' changes, and shares memory with '{}'; give it a clone of its own", weight.name,
               other.name);
      }
    }
    const Tensor initial = weight_tensor(weight, declared);
    const Value state = add_node(graph_, op::State{static_cast<int>(graph_.states.size())}, {}, initial.dtype(),
                                 to_shape(initial.shape()));
    graph_.states.push_back({weight.name, state.id, state.id, initial});
    return state;
  }

  void define_output(const formats::Argument& output) {
    const Item item = interpreter_.evaluate(output);
    if (const auto* unusable = item.as<formats::Unusable>())
      refuse("the model returns {}, which Pumice lacks", unusable->what);
    const auto* reference = output.as<formats::Reference>();
    const Declaration declared = reference != nullptr ? program_.values.at(reference->id) : Declaration();
    const auto* number = item.as<Scalar>();
    add_output(number != nullptr ? number->to_value(graph_, number->dtype) : item.tensor(), declared.name);
    Port& port = graph_.outputs.back();
    port.is_scalar = number != nullptr;
    if (is_float(port.dtype) && (port.is_scalar || declared.dtype == DType::f64)) port.dtype = DType::f64;
    if (is_complex(port.dtype) && (port.is_scalar || declared.dtype == DType::c128)) port.dtype = DType::c128;
  }

  /// All new values are read before any is written, since one buffer may take another's old value.
  void apply_updates() {
    std::vector<Value> values;
    for (const formats::Update& update : program_.updates)
      values.push_back(interpreter_.evaluate(update.value).tensor());
    for (size_t i = 0; i < values.size(); ++i)
      interpreter_.evaluate({program_.updates[i].target}).handle()->write(values[i]);
  }

  const Program& program_;
  Graph& graph_;
  GraphState graph_state_;
  Interpreter interpreter_;
  /// By position in the program. Of tied weights, the first alone.
  std::map<size_t, Item::Handle> weights_;
  std::map<const std::byte*, std::vector<size_t>> by_storage_;
};

/// These texts come from the file, and end up in reports and messages.
void escape_texts(Graph& graph) {
  for (Port& port : graph.inputs) port.name = printable(port.name);
  for (Port& port : graph.outputs) port.name = printable(port.name);
  for (Symbol& symbol : graph.symbols) symbol.name = printable(symbol.name);
  for (Guard& guard : graph.guards) guard.text = printable(guard.text);
  for (Check& check : graph.checks) check.message = printable(check.message);
}

/// A check of constants alone that holds would cost a dispatch in every run. One that fails is left for the run to
/// report.
void drop_settled_checks(Graph& graph) {
  const std::vector<bool> known = graph.known_at_load();
  std::erase_if(graph.checks, [&](const Check& check) {
    return known[check.holds] && *reference::evaluate(graph, {&check.holds, 1})[0].data() != std::byte{0};
  });
}

}  // namespace

Graph lower_program(const Program& program) {
  // A plain export does not say which buffers change. That shows only once its views and writes have been followed.
  Graph graph;
  const std::set<size_t> changed = ProgramLowering(program, graph).run({});
  if (!changed.empty()) {
    graph = Graph();
    ProgramLowering(program, graph).run(changed);
  }
  return finished(std::move(graph));
}

Graph finished(Graph graph) {
  graph.current_origin.clear();
  escape_texts(graph);
  drop_settled_checks(graph);
  return without_dead_sizes(std::move(graph));
}

std::vector<std::string> refusals(const Program& program) {
  Graph graph;
  return ProgramLowering(program, graph).refusals();
}

}  // namespace pumice::aten

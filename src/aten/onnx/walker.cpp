#include "aten/onnx/walker.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "aten/interpreter.h"
#include "aten/size_names.h"
#include "base/printable.h"

namespace pumice::aten::onnx {
namespace {

using Table = std::unordered_map<std::string_view, Results (*)(NodeCall&)>;

constexpr int64_t oldest_opset = 7, newest_opset = 29;
constexpr const char* no_such_op = "no such op in Pumice";

/// Ends the walk at once, where a refusal of one node would let it go on.
struct BeyondLimit : std::exception {
  explicit BeyondLimit(std::string cause) : text(std::move(cause)) {}
  std::string text;
};

Table all_lowerings() {
  Table table;
  for (const auto family :
       {activation_nodes, attention_nodes, control_nodes, creation_nodes, elementwise_nodes, indexing_nodes,
        matrix_nodes, normalization_nodes, quantized_nodes, recurrent_nodes, reduction_nodes, resize_nodes,
        runtime_attention_nodes, sequence_nodes, signal_nodes, view_nodes, window_nodes})
    add_family(table, family());
  return table;
}

std::string full_name(const formats::onnx::Node& node) {
  return node.domain.empty() ? std::string(node.op) : fmt::format("{}.{}", node.domain, node.op);
}

Table::mapped_type lowering_of(const formats::onnx::Node& node) {
  // Never destroyed, since a thread may be loading a model while the process exits.
  static const Table& table = *new Table(all_lowerings());
  const auto found = table.find(node.domain == "com.microsoft" ? fmt::format("ms.{}", node.op) : full_name(node));
  return found != table.end() ? found->second : nullptr;
}

void require_possible(const Value& x) {
  constexpr double most_elements = 0x1p40;
  constexpr int64_t most_atoms = 1 << 12;
  double least = 1;
  for (const Expr& size : x.shape())
    least *= static_cast<double>(std::max<int64_t>({size.range().low, size.divisor(), 1}));
  if (x.shape().size() > formats::onnx::highest_rank || least > most_elements || atom_count(x.shape()) > most_atoms)
    refuse("a result with more than 2^40 elements or {} dimensions, or with sizes that are too intricate",
           formats::onnx::highest_rank);
}

}  // namespace

const formats::onnx::Function* Walker::function_of(const Node& node) const {
  const auto found = model_.functions.find({node.domain, node.op, node.overload});
  return found != model_.functions.end() ? &found->second : nullptr;
}

void Walker::note_refusal(const Node& node, const std::string& cause) {
  Refusal& refusal = refusals_[full_name(node) + ": " + cause];
  if (refusal.count++ == 0) refusal.first_node = node.name;
}

void Walker::note_unknown_ops() {
  std::set<const Subgraph*> seen;
  for (std::vector pending{&model_.graph}; !pending.empty();) {
    const Subgraph* next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    for (const Node& node : next->nodes) {
      if (const auto* function = function_of(node))
        pending.push_back(&function->body);
      else if (lowering_of(node) == nullptr)
        note_refusal(node, no_such_op);
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) pending.push_back(attribute.graph.get());
      }
    }
  }
}

Operand Walker::look_up(const Scope& scope, std::string_view name) {
  if (name.empty()) return {};
  for (const Scope* level = &scope; level != nullptr; level = level->outer) {
    const auto found = level->values.find(name);
    if (found == level->values.end()) continue;
    if (!found->second) throw AlreadyRefused();
    return *found->second;
  }
  refuse("nothing defines '{}'", name);
}

std::vector<Operand> Walker::lower(const Node& node, const Scope& scope) {
  std::vector<Operand> inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(look_up(scope, name));
  std::vector<const Attribute*> attributes;
  for (const Attribute& attribute : node.attributes) {
    const auto given = scope.attributes.find(attribute.reference);
    attributes.push_back(attribute.reference.empty() ? &attribute
                                                     : (given != scope.attributes.end() ? given->second : nullptr));
    if (attributes.back() != nullptr && attributes.back()->graph && !attribute.reference.empty())
      refuse("a graph that is passed to a function");
  }
  const std::string origin = scope.caller + std::string(node.name.empty() ? node.op : node.name);
  graph_.current_origin = printable(origin);

  if (const auto* function = function_of(node)) {
    constexpr size_t longest_path = 256;
    Scope inner{.opsets = &function->opsets, .caller = origin.substr(0, longest_path) + "/", .depth = scope.depth + 1};
    for (const Attribute& attribute : function->defaults) inner.attributes[attribute.name] = &attribute;
    for (size_t i = 0; i < attributes.size(); ++i) {
      if (attributes[i] != nullptr) inner.attributes[node.attributes[i].name] = attributes[i];
    }
    inputs.resize(function->body.inputs.size());
    return run_graph(function->body, inner, inputs);
  }
  const auto lowering = lowering_of(node);
  if (lowering == nullptr) throw AlreadyRefused();
  const auto version = scope.opsets->find("");
  const int64_t opset = version != scope.opsets->end() ? version->second : newest_opset;
  if (node.domain.empty() && (opset < oldest_opset || opset > newest_opset)) {
    throw BeyondLimit(
        fmt::format("it is of ONNX's opset {}, and Pumice reads {} to {}; convert it with `onnx.version_converter`",
                    opset, oldest_opset, newest_opset));
  }
  NodeCall call(context_, node, opset, std::move(inputs), attributes);
  call.nesting.look_up = [&](std::string_view name) { return look_up(scope, name); };
  call.nesting.run = [&](const Subgraph& graph, const std::vector<Operand>& given, const Captures& captures) {
    Scope inner{&scope,       scope.opsets,    scope.attributes,
                scope.caller, scope.depth + 1, {captures.begin(), captures.end()}};
    std::vector<Operand> results = run_graph(graph, inner, given);
    graph_.current_origin = printable(origin);
    return results;
  };
  Results results = lowering(call);
  call.require_all_read();
  return std::move(results.operands);
}

void Walker::run_node(const Node& node, Scope& scope) {
  if (++walked_ > formats::onnx::most_nodes)
    throw BeyondLimit(fmt::format("with its functions and loops it has more than {} nodes", formats::onnx::most_nodes));
  for (const std::string_view name : node.outputs) scope.values[name].reset();
  try {
    std::vector<Operand> results = lower(node, scope);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) refuse("its output {}", i);
      if (std::optional<Value>& tensor = results[i].held) {
        require_possible(*tensor);
        tensor = context_.known_numbers.folded(*tensor);
      }
      scope.values[node.outputs[i]] = std::move(results[i]);
    }
  } catch (const AlreadyRefused&) {  // NOLINT(bugprone-empty-catch): the cause is noted.
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    // The graph's builders throw this kind, and know sizes by their ids alone.
    const bool has_ids = error.kind() == ErrorKind::invalid_argument;
    note_refusal(node, has_ids ? with_size_names(graph_, error.what()) : error.what());
  } catch (const std::bad_optional_access&) {
    note_refusal(node, "inputs or attributes that do not fit the op");
  } catch (const std::logic_error&) {
    note_refusal(node, "inputs or attributes that do not fit the op");
  }
}

std::vector<Operand> Walker::run_graph(const Subgraph& graph, Scope& scope, const std::vector<Operand>& inputs) {
  if (scope.depth > formats::onnx::deepest_nesting)
    throw BeyondLimit(
        fmt::format("its functions and graphs are nested more than {} deep", formats::onnx::deepest_nesting));
  if (scope.depth > 0 && inputs.size() != graph.inputs.size())
    refuse("a graph that takes {} inputs, given {}", graph.inputs.size(), inputs.size());
  walked_ += graph.initializers.size() + inputs.size();
  for (const formats::onnx::StoredTensor& tensor : graph.initializers) {
    graph_.current_origin = printable(tensor.name);
    Operand operand = stored_operand(graph_, tensor);
    if (operand.held) operand.held = context_.known_numbers.folded(*operand.held);
    scope.values[tensor.name] = std::move(operand);
  }
  for (size_t i = 0; i < inputs.size(); ++i) scope.values[graph.inputs[i].name] = inputs[i];
  for (const Node& node : graph.nodes) run_node(node, scope);
  std::vector<Operand> outputs;
  for (const formats::onnx::Port& port : graph.outputs) outputs.push_back(look_up(scope, port.name));
  return outputs;
}

std::vector<Operand> Walker::run(const Captures& inputs) {
  Scope scope{.opsets = &model_.opsets, .values = {inputs.begin(), inputs.end()}};
  try {
    // An op that Pumice lacks does no harm in a branch that can never be taken.
    return run_graph(model_.graph, scope, {});
  } catch (const BeyondLimit& limit) {
    refuse("{}", limit.text);
  } catch (const AlreadyRefused&) {
    note_unknown_ops();
    std::string lines;
    for (const auto& [text, refusal] : refusals_) {
      lines += "\n  " + printable(text);
      if (refusal.count > 1) lines += fmt::format(" ({} nodes)", refusal.count);
      if (!refusal.first_node.empty()) lines += fmt::format(" [in {}]", printable(refusal.first_node));
    }
    throw OpsRefused(
        fmt::format("the model uses ops that Pumice cannot run:{}\nRewrite those parts of the model", lines));
  }
}

}  // namespace pumice::aten::onnx

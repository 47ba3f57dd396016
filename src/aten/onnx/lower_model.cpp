#include "aten/onnx/lower_model.h"

#include <algorithm>
#include <set>

#include "aten/lower_program.h"
#include "aten/onnx/walker.h"
#include "base/printable.h"
#include "graph/rewrite.h"

namespace pumice::aten::onnx {
namespace {

using formats::onnx::Dimension;

/// A file has no example inputs, so these stand for one: a batch of 1, an image of 224 by 224, and 64 of anything else.
int64_t typical_size(std::string_view name, size_t axis, size_t rank) {
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  if (mentions("seq") || mentions("len")) return 64;
  if (mentions("batch") || axis == 0) return 1;
  return rank == 4 && axis > 1 ? 224 : 64;
}

class InputMaker {
 public:
  InputMaker(Graph& graph, const std::set<int>& may_be_empty) : graph_(graph), may_be_empty_(may_be_empty) {}

  Value add(const formats::onnx::Port& port) {
    if (!port.type.dtype || port.type.packed_bits != 0)
      refuse("the input '{}' is {}, which Pumice lacks", port.name, port.type.name);
    if (!port.shape || port.shape->size() > formats::onnx::highest_rank)
      refuse("the input '{}' has no shape, or too many dimensions; give it one, with names for its dynamic sizes",
             port.name);
    Shape shape;
    double count = 1;
    for (const Dimension& dimension : *port.shape) {
      count *= static_cast<double>(std::max<int64_t>(dimension.size.value_or(1), 1));
      shape.push_back(dimension.size ? *dimension.size : symbol(port, dimension.name, shape.size()));
    }
    if (count > 0x1p40) refuse("the input '{}' has more than 2^40 elements", port.name);
    graph_.current_origin = printable(port.name);
    return add_input(graph_, std::string(port.name), *port.type.dtype, shape);
  }

 private:
  /// Sizes of one name are equal. Converters also write these words for a size that has no name.
  Expr symbol(const formats::onnx::Port& port, std::string_view name, size_t axis) {
    constexpr size_t most_symbols = 1024;
    const bool is_named = !name.empty() && name != "?" && name != "None" && name != "-1";
    const std::string full = is_named ? std::string(name) : fmt::format("{}[{}]", port.name, axis);
    if (const auto found = symbols_.find(full); found != symbols_.end()) return found->second;
    if (symbols_.size() == most_symbols) refuse("its inputs have more than {} dynamic sizes", most_symbols);
    const int64_t least = may_be_empty_.contains(static_cast<int>(symbols_.size())) ? 0 : 1;
    return symbols_[full] = graph_.add_symbol(
               {full, {least, Range::unbounded}, typical_size(name, axis, port.shape.value().size())});
  }

  Graph& graph_;
  const std::set<int>& may_be_empty_;
  std::map<std::string, Expr> symbols_;
};

void add_port(const formats::onnx::Port& port, const Operand& result) {
  if (!result.held || result.packed_bits != 0)
    refuse("the output '{}' is {}, and must be a tensor of a type that Pumice has", port.name,
           result.held ? "packed" : result.kind);
  const DType dtype = port.type.dtype.value_or(result.held->dtype());
  if (narrowed(dtype) != result.held->dtype())
    refuse("the output '{}' would be {}, but the file says {}", port.name, name_of(result.held->dtype()),
           name_of(dtype));
  add_output(*result.held, std::string(port.name));
  result.held->graph->outputs.back().dtype = dtype;
}

/// Moves the typical sizes until they keep the guards, since a model is first planned for them.
void fit_hints(Graph& graph) {
  constexpr int64_t largest = 4096;
  int64_t budget = 1 << 18;
  SymbolValues hints = graph.hints();
  const auto breaks = [&](const Guard& guard) {
    budget -= guard.holds.atom_count() / 8 + 1;
    return guard.holds.evaluate(hints) == 0;
  };
  const auto mend = [&](const Guard& guard, int id) {
    const int64_t broken = std::ranges::count_if(graph.guards, breaks), old = hints[id];
    for (hints[id] = 1; hints[id] <= largest && budget > 0; ++hints[id]) {
      if (!breaks(guard) && std::ranges::count_if(graph.guards, breaks) < broken) return;
    }
    hints[id] = old;
  };
  for (const Guard& guard : graph.guards) {
    for (int id = static_cast<int>(hints.size()) - 1; id >= 0 && budget > 0 && breaks(guard); --id) {
      if (guard.holds.has(AtomKind::symbol, id)) mend(guard, id);
    }
  }
  for (size_t id = 0; id < hints.size(); ++id) graph.symbols[id].hint = hints[id];
}

/// `may_be_empty` gains the sizes of inputs that grow.
Graph lower_once(const formats::onnx::Model& model, std::set<int>& may_be_empty) {
  Graph graph;
  Context context(graph);
  InputMaker maker(graph, may_be_empty);
  // Old files list their weights among the inputs.
  std::set<std::string_view> names;
  for (const formats::onnx::StoredTensor& weight : model.graph.initializers) names.insert(weight.name);
  Captures inputs;
  for (const formats::onnx::Port& port : model.graph.inputs) {
    if (names.insert(port.name).second) inputs.emplace_back(port.name, maker.add(port));
  }
  const auto input_symbols = static_cast<int>(graph.symbols.size());
  const std::vector<Operand> outputs = Walker(model, context).run(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) add_port(model.graph.outputs[i], outputs[i]);
  for (const Expr& size : context.growing_sizes) {
    const Atom* atom = size.terms().size() == 1 && size.atom_count() == 1 ? size.terms()[0].atom.get() : nullptr;
    if (atom != nullptr && atom->kind == AtomKind::symbol && atom->id < input_symbols) may_be_empty.insert(atom->id);
  }
  if (context.graph_state.dissolved.empty()) return graph;
  return replace_nodes(graph, context.graph_state.dissolved);
}

}  // namespace

Graph lower_model(const formats::onnx::Model& model) {
  // Sizes simplify far better if they cannot be 0, so only a cache may be empty. Which sizes those are shows in
  // lowering.
  std::set<int> may_be_empty;
  Graph graph = lower_once(model, may_be_empty);
  if (!may_be_empty.empty()) graph = lower_once(model, may_be_empty);
  fit_hints(graph);
  return finished(std::move(graph));
}

}  // namespace pumice::aten::onnx

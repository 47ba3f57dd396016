#include <unordered_map>

#include "formats/packed/graphs.h"

namespace pumice::formats::packed {
namespace {

using flatbuffers::Offset;
using Numbers = std::vector<int>;

template <class T>
flatbuffers::Optional<T> stored_if(const std::optional<T>& value) {
  return value ? flatbuffers::Optional<T>(*value) : flatbuffers::nullopt;
}

/// A node's attributes, as `stored::Node` has them.
struct Fields {
  stored::Kind kind;
  int position = 0, block = 0, loop = 0;
  stored::Encoding encoding = stored::Encoding_plain;
  Function function = Function::cast;
  Numbers index, conditions, axes;
  std::optional<Numbers> inverse;
  std::optional<int64_t> integer;
  std::optional<double> real;
  std::optional<Combine> combine;
  bool descending = false, logarithm = false, centered = false, backward = false;
  op::Conv conv;
  op::Attention attention{};
  op::Recurrence::Cell cell = op::Recurrence::Cell::lstm;
};

Fields with_literal(Fields fields, const Literal& literal) {
  if (const auto* integer = std::get_if<int64_t>(&literal)) {
    fields.integer = *integer;
  } else {
    fields.real = std::get<double>(literal);
  }
  return fields;
}

class GraphWriter {
 public:
  GraphWriter(flatbuffers::FlatBufferBuilder& builder, const Graph& graph, const std::map<NodeId, Weight>& weights,
              const StoreBlock& store)
      : builder_(builder), graph_(graph), weights_(weights), store_(store), numbers_(graph.size(), -1) {}

  Offset<stored::Method> write(const Method& method) {
    const std::vector<bool> needed = needed_nodes();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (needed[id]) write_node(id);
    }
    const auto symbols = each(graph_.symbols, [&](const Symbol& symbol) {
      const auto source = symbol.source ? std::optional(numbers_[*symbol.source]) : std::nullopt;
      const auto bound = number_of(symbol.bound);
      return stored::CreateSymbol(builder_, text(symbol.name), symbol.range.low, symbol.range.high, symbol.hint,
                                  stored_if(source), stored_if(bound));
    });
    const auto write_port = [&](const Port& port) {
      const auto value = number_of(port.value);
      return stored::CreatePort(builder_, text(port.name), numbers_[port.node], encode<stored::DType>(port.dtype),
                                port.is_scalar, stored_if(value));
    };
    const auto inputs = each(graph_.inputs, write_port);
    const auto outputs = each(graph_.outputs, write_port);
    const auto states = each(graph_.states, [&](const StateSlot& state) {
      const bool is_zero = state.is_random_key || state.starts_at_zero;
      const auto initial = is_zero ? std::nullopt : std::optional(store_(state.initial));
      return stored::CreateState(builder_, text(state.name), numbers_[state.node], numbers_[state.updated],
                                 stored_if(initial), state.is_random_key);
    });
    const auto checks = each(graph_.checks, [&](const Check& check) {
      return stored::CreateCondition(builder_, numbers_[check.holds], text(check.message));
    });
    const auto guards = each(graph_.guards, [&](const Guard& guard) {
      const int holds = number_of(guard.holds);
      return stored::CreateCondition(builder_, holds, text(guard.text));
    });
    const auto name = text(method.name);
    const auto sizes = list(sizes_);
    const auto origins = list(origins_);
    const auto nodes = list(nodes_);
    const auto input_structure = text(graph_.input_structure);
    return stored::CreateMethod(builder_, name, sizes, origins, nodes, symbols, inputs, outputs, states,
                                static_cast<int>(method.shared_states), checks, guards, input_structure,
                                text(graph_.output_structure), method.is_half);
  }

  Fields operator()(const op::Input& op) { return {.kind = stored::Kind_input, .position = op.position}; }
  Fields operator()(const op::State& op) { return {.kind = stored::Kind_state, .position = op.position}; }
  Fields operator()(const op::Constant& /*op*/) {
    fail(ErrorKind::internal, "internal error: a constant is no weight");
  }
  Fields operator()(const op::Fill& op) { return with_literal({stored::Kind_fill}, op.value); }
  Fields operator()(const op::IndexValue& op) {
    return {.kind = stored::Kind_index_value, .index = {number_of(op.expression)}};
  }
  Fields operator()(const op::Elementwise& op) { return {.kind = stored::Kind_elementwise, .function = op.function}; }
  Fields operator()(const op::View& op) {
    Fields fields{.kind = stored::Kind_view, .index = numbers_of(op.index), .conditions = numbers_of(op.conditions)};
    if (op.inverse) fields.inverse = numbers_of(*op.inverse);
    return with_literal(std::move(fields), op.fill);
  }
  Fields operator()(const op::Materialize& op) { return {.kind = stored::Kind_materialize, .axes = op.order}; }
  Fields operator()(const op::Packed& op) {
    ensure(!op.is_factor, "a packed graph is not yet made for a device");
    return {.kind = stored::Kind_packed, .integer = op.nibble_base};
  }
  Fields operator()(const op::Concat& op) { return {.kind = stored::Kind_concat, .axes = {op.axis}}; }
  Fields operator()(const op::Gather& op) {
    Fields fields{stored::Kind_gather};
    for (const std::optional<Expr>& position : op.index) fields.index.push_back(number_of(position).value_or(-1));
    return fields;
  }
  Fields operator()(const op::Scatter& op) {
    ensure(!op.in_place, "a packed graph is not yet made for a device");
    return {.kind = stored::Kind_scatter, .combine = op.combine};
  }
  Fields operator()(const op::Reduce& op) {
    return {.kind = stored::Kind_reduce, .axes = op.axes, .combine = op.combine};
  }
  Fields operator()(const op::ArgReduce& op) {
    return {.kind = stored::Kind_arg_reduce, .axes = op.axes, .combine = op.combine};
  }
  Fields operator()(const op::Scan& op) {
    return {.kind = stored::Kind_scan, .axes = {op.axis}, .combine = op.combine};
  }
  Fields operator()(const op::ArgSort& op) {
    return {.kind = stored::Kind_arg_sort, .axes = {op.axis}, .descending = op.descending};
  }
  Fields operator()(const op::Matmul& op) { return {.kind = stored::Kind_matmul, .centered = op.has_centered_columns}; }
  Fields operator()(const op::Conv& op) { return {.kind = stored::Kind_conv, .conv = op}; }
  Fields operator()(const op::Softmax& op) {
    return {.kind = stored::Kind_softmax, .axes = {op.axis}, .logarithm = op.logarithm};
  }
  Fields operator()(const op::Norm& op) {
    return {.kind = stored::Kind_norm, .axes = op.axes, .real = op.epsilon, .centered = op.centered};
  }
  Fields operator()(const op::Attention& op) {
    static_assert(op::Attention::hint_run == 16, "files have hints for runs of 16");
    return {.kind = stored::Kind_attention, .real = op.scale, .attention = op};
  }
  Fields operator()(const op::Nms& op) { return {.kind = stored::Kind_nms, .real = op.threshold}; }
  Fields operator()(const op::Fft& op) { return {.kind = stored::Kind_fft, .backward = op.inverse}; }
  Fields operator()(const op::Recurrence& op) { return {.kind = stored::Kind_recurrence, .cell = op.cell}; }
  Fields operator()(const op::Carried& op) {
    return {.kind = stored::Kind_carried, .position = op.slot, .loop = op.loop};
  }
  Fields operator()(const op::Loop& op) {
    return {.kind = stored::Kind_loop, .loop = op.loop, .index = numbers_of(expressions_of(op))};
  }
  Fields operator()(const op::Final& /*op*/) { return {stored::Kind_last_value}; }

 private:
  Offset<flatbuffers::String> text(const std::string& words) { return builder_.CreateString(words); }

  template <class T>
  Offset<flatbuffers::Vector<T>> list(const std::vector<T>& items) {
    return items.empty() ? 0 : builder_.CreateVector(items);
  }

  template <class T, class Write, class Table = std::invoke_result_t<Write, T>>
  Offset<flatbuffers::Vector<Table>> each(const std::vector<T>& items, const Write& write) {
    std::vector<Table> tables;
    for (const T& item : items) tables.push_back(write(item));
    return list(tables);
  }

  std::vector<bool> needed_nodes() const {
    std::vector<bool> needed(graph_.size());
    for (const NodeId id : graph_.roots()) needed[id] = true;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (graph_[id].is<op::Input, op::State>()) needed[id] = true;
      if (!needed[id] || weights_.contains(id)) continue;
      for (const NodeId input : graph_[id].inputs) needed[input] = true;
    }
    return needed;
  }

  Offset<stored::Size> write_atom(const Atom& atom) {
    const auto operands = list(numbers_of(atom.operands));
    std::vector<uint8_t> steps;
    std::vector<double> constants;
    for (const Formula::Step& step : atom.formula ? atom.formula->steps : std::vector<Formula::Step>()) {
      steps.push_back(encode<stored::FloatOp>(step.op));
      constants.push_back(step.constant);
    }
    const Range range = atom.kind == AtomKind::symbol ? atom.range : Range{0, 0};
    const auto stored_steps = list(steps);
    return stored::CreateSize(builder_, encode<stored::SizeKind>(atom.kind), operands, atom.id, 0, range.low,
                              range.high, stored_steps, list(constants));
  }

  Offset<stored::Size> write_sum(const Expr& sum) {
    Numbers atoms;
    std::vector<int64_t> coefficients;
    for (const Term& term : sum.terms()) {
      atoms.push_back(number_of(Expr::from_terms(0, {{1, term.atom}})));
      coefficients.push_back(term.coefficient);
    }
    const auto operands = list(atoms);
    return stored::CreateSize(builder_, stored::SizeKind_sum, operands, sum.offset(), list(coefficients));
  }

  int number_of(const Expr& e) {
    for (auto [entry, end] = known_sizes_.equal_range(e.hash()); entry != end; ++entry) {
      const auto& [other, number] = entry->second;
      if (other == e && other.range().low == e.range().low && other.range().high == e.range().high) return number;
    }
    const bool is_atom = e.offset() == 0 && e.terms().size() == 1 && e.terms()[0].coefficient == 1;
    sizes_.push_back(is_atom ? write_atom(*e.terms()[0].atom) : write_sum(e));
    return known_sizes_.emplace(e.hash(), std::pair(e, static_cast<int>(sizes_.size()) - 1))->second.second;
  }

  std::optional<int> number_of(const std::optional<Expr>& e) { return e ? std::optional(number_of(*e)) : std::nullopt; }

  Numbers numbers_of(const std::vector<Expr>& expressions) {
    Numbers numbers;
    for (const Expr& e : expressions) numbers.push_back(number_of(e));
    return numbers;
  }

  Fields fields_of(const Weight& weight) {
    const stored::Encoding encoding = weight.is_half ? stored::Encoding_half : stored::Encoding_plain;
    return {.kind = stored::Kind_constant,
            .block = store_(weight.elements()),
            .encoding = weight.nibble_base ? stored::Encoding_nibbles : encoding,
            .integer = weight.nibble_base};
  }

  void write_node(NodeId id) {
    const Node& node = graph_[id];
    const auto weight = weights_.find(id);
    const Fields fields = weight != weights_.end() ? fields_of(weight->second) : std::visit(*this, node.op);
    Numbers inputs = weight != weights_.end() ? Numbers() : node.inputs;
    for (int& input : inputs) input = numbers_[input];
    const auto [origin, is_new] = known_origins_.try_emplace(node.origin, origins_.size());
    if (is_new) origins_.push_back(text(node.origin));
    // One by one, since the order in which arguments are computed would decide the file's bytes.
    const auto shape = list(numbers_of(node.shape));
    const auto operands = list(inputs);
    const auto index = list(fields.index);
    const auto conditions = list(fields.conditions);
    const auto inverse = fields.inverse ? builder_.CreateVector(*fields.inverse) : 0;
    const auto axes = list(fields.axes);
    const auto stride = list(fields.conv.stride);
    const auto padding = list(fields.conv.padding);
    const auto dilation = list(fields.conv.dilation);
    const auto combine = fields.combine ? std::optional(encode<stored::Combine>(*fields.combine)) : std::nullopt;
    numbers_[id] = static_cast<int>(nodes_.size());
    nodes_.push_back(stored::CreateNode(
        builder_, fields.kind, encode<stored::DType>(node.dtype), shape, operands, origin->second, fields.position,
        fields.block, fields.encoding, encode<stored::Function>(fields.function), index, conditions, inverse,
        stored_if(fields.integer), stored_if(fields.real), axes, stored_if(combine), fields.descending,
        fields.logarithm, fields.centered, fields.backward, stride, padding, dilation, fields.conv.groups,
        fields.conv.transposed, fields.attention.causal, fields.attention.empty_gives_nan,
        stored_if(fields.attention.replacing_limit), encode<stored::Cell>(fields.cell), fields.loop));
  }

  flatbuffers::FlatBufferBuilder& builder_;
  const Graph& graph_;
  const std::map<NodeId, Weight>& weights_;
  const StoreBlock& store_;
  Numbers numbers_;  ///< Each node's place in the file.
  std::vector<Offset<stored::Node>> nodes_;
  std::vector<Offset<stored::Size>> sizes_;
  std::vector<Offset<flatbuffers::String>> origins_;
  std::unordered_multimap<uint64_t, std::pair<Expr, int>> known_sizes_;
  std::map<std::string, int> known_origins_;
};

}  // namespace

Offset<stored::Method> write_graph(flatbuffers::FlatBufferBuilder& builder, const Method& method,
                                   const std::map<NodeId, Weight>& weights, const StoreBlock& store) {
  return GraphWriter(builder, method.graph, weights, store).write(method);
}

}  // namespace pumice::formats::packed

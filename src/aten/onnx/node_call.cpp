#include "aten/onnx/node_call.h"

#include <algorithm>

#include "aten/formulas/quantization.h"
#include "reference/array.h"
#include "reference/reference.h"

namespace pumice::aten::onnx {

Operand::Operand() = default;
Operand::Operand(std::string_view lacking) : kind(lacking) {}
Operand::Operand(const Value& value, int bits) : held(value), packed_bits(bits), kind("a tensor") {}

Operand Operand::of_sequence(std::vector<Value> items) {
  Operand operand;
  operand.items = std::move(items);
  operand.kind = "a sequence";
  return operand;
}

Value Operand::tensor() const {
  if (!held) refuse("{} where it needs a tensor of a type that Pumice has", kind.empty() ? "nothing" : kind);
  return *held;
}

const std::vector<Value>& Operand::sequence() const {
  if (!items) refuse("a tensor where it needs a sequence");
  return *items;
}

Range Operand::range() const {
  const DType dtype = tensor().dtype();
  if (is_inexact(dtype)) refuse("{} where it needs integers", name_of(dtype));
  if (packed_bits == 0) return {std::get<int64_t>(lowest(dtype)), std::get<int64_t>(highest(dtype))};
  const int64_t low = is_unsigned(dtype) ? 0 : -(int64_t{1} << (packed_bits - 1));
  return {low, low + (int64_t{1} << packed_bits) - 1};
}

Results::Results(const Value& value) : operands{Operand(value)} {}
Results::Results(const Operand& operand) : operands{operand} {}
Results::Results(const std::vector<Value>& values) : operands(values.begin(), values.end()) {}
Results::Results(std::initializer_list<Value> values) : operands(values.begin(), values.end()) {}
Results::Results(std::vector<Operand> all) : operands(std::move(all)) {}
Results::~Results() = default;

Operand stored_operand(Graph& graph, const formats::onnx::StoredTensor& tensor) {
  if (!tensor.elements || !tensor.type.dtype) return Operand(tensor.type.name);
  const DType dtype = narrowed(*tensor.type.dtype);
  const Shape shape = to_shape(tensor.shape);
  const int bits = tensor.type.packed_bits;
  if (tensor.elements->element_count() == 0) return {fill(graph, int64_t{0}, dtype, shape), bits};
  if (bits == 0) {
    const Tensor elements = tensor.elements->reshaped(tensor.shape);
    return constant(
        graph,
        reference::convert(dtype == elements.dtype() ? elements : reference::dense(reference::Array(elements)), dtype));
  }
  // Rows of whole bytes keep their shape, so that a part of the weight is found in a part of the file.
  const bool has_rows = !shape.empty() && tensor.shape.back() * bits % 8 == 0;
  const Value bytes = constant(graph, *tensor.elements);
  const Value fields =
      has_rows
          ? bit_fields(reshape(bytes, with_size(shape, static_cast<int>(shape.size()) - 1, shape.back() * bits / 8)),
                       shape.back(), bits)
          : reshape(bit_fields(bytes, element_count(shape), bits), shape);
  if (is_unsigned(dtype)) return {fields, bits};
  const int sign = 1 << (bits - 1);
  return {bitcast(binary(Function::bit_xor, fields, number_like(fields, sign)), dtype) - sign, bits};
}

NodeCall::NodeCall(Context& shared, const formats::onnx::Node& node, int64_t version, std::vector<Operand> inputs,
                   const std::vector<const Attribute*>& attributes)
    : graph_state(shared.graph_state),
      graph(graph_state.graph),
      known_numbers(shared.known_numbers),
      growing_sizes(shared.growing_sizes),
      opset(version),
      named(graph_state, std::string(node.op), {}, {}),
      node_(node),
      inputs_(std::move(inputs)),
      is_read_(inputs_.size()) {
  for (size_t i = 0; i < attributes.size(); ++i) {
    if (attributes[i] != nullptr) attributes_[node.attributes[i].name] = {attributes[i], false};
  }
}

NodeCall::~NodeCall() = default;

const Operand& NodeCall::operand(size_t position) {
  if (!has(position)) refuse("a node without its input {}", position);
  is_read_[position] = true;
  return inputs_[position];
}

std::optional<Value> NodeCall::optional_tensor(size_t position) {
  return has(position) ? std::optional(tensor(position)) : std::nullopt;
}

std::vector<Value> NodeCall::tensors() {
  std::vector<Value> all{tensor(0)};
  while (all.size() < input_count()) all.push_back(tensor(all.size()));
  return all;
}

std::vector<Number> NodeCall::numbers(size_t position) {
  return has(position) ? known_numbers.numbers(tensor(position)) : std::vector<Number>();
}

Shape NodeCall::sizes(size_t position) {
  constexpr int64_t beyond_any_size = int64_t{1} << 48;
  Shape all;
  for (const Number& number : numbers(position)) {
    const Expr size = number.is_integer() ? number.integer() : compute("trunc", {number}).integer();
    all.push_back(size.is_constant() ? std::clamp(size.value(), -beyond_any_size, beyond_any_size) : size);
  }
  return all;
}

Expr NodeCall::size(size_t position) {
  const Shape all = sizes(position);
  if (all.size() != 1) refuse("{} numbers as its input {}, where it takes one", all.size(), position);
  return all[0];
}

double NodeCall::constant(size_t position) {
  const std::optional<Number> number = known_numbers.known(reshape(tensor(position), {}), 0);
  const std::optional<double> value = number ? number->constant() : std::nullopt;
  if (!value) refuse("an input {} that is not a constant", position);
  return *value;
}

Shape NodeCall::sizes(size_t position, Name name) { return has(name) ? to_shape(integers(name)) : sizes(position); }

bool NodeCall::has(Name name) const { return attributes_.contains(name); }

const Attribute& NodeCall::attribute(Name name) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) refuse("a node without its attribute '{}'", name);
  found->second.second = true;
  return *found->second.first;
}

int64_t NodeCall::integer(Name name, std::optional<int64_t> otherwise) {
  if (otherwise && !has(name)) return *otherwise;
  attribute(name);
  // Protobuf may leave out a number that is 0.
  const std::vector<int64_t> all = integers(name);
  return all.empty() ? 0 : all[0];
}

double NodeCall::real(Name name, std::optional<double> otherwise) {
  if (otherwise && !has(name)) return *otherwise;
  const std::vector<float>& all = attribute(name).reals;
  return all.empty() ? static_cast<double>(integer(name)) : all[0];
}

std::string NodeCall::text(Name name, Name otherwise) {
  return std::string(has(name) && !attribute(name).texts.empty() ? attribute(name).texts[0] : otherwise);
}

int NodeCall::choice(Name name, std::initializer_list<Name> choices) {
  const std::string chosen = text(name);
  const Name* found = chosen.empty() ? choices.begin() : std::ranges::find(choices, chosen);
  if (found == choices.end()) refuse("the {} '{}'", name, chosen);
  return static_cast<int>(found - choices.begin());
}

std::vector<int64_t> NodeCall::integers(Name name, std::vector<int64_t> otherwise) {
  if (!has(name)) return otherwise;
  const std::vector<int64_t>& all = attribute(name).integers;
  for (const int64_t integer : all) {
    if (integer < INT32_MIN || integer > INT32_MAX) refuse("the {} {}, which is beyond 32 bits", name, integer);
  }
  return all;
}

int NodeCall::axis(int rank, std::optional<int64_t> otherwise) {
  if (rank == 0) refuse("an axis of a 0-d tensor");
  return wrap_axis(integer("axis", otherwise), rank);
}

DType NodeCall::dtype(Name name, std::optional<DType> otherwise) {
  if (otherwise && integer(name, 0) == 0) return *otherwise;
  const ElementType type = formats::onnx::element_type(integer(name));
  if (!type.dtype || type.packed_bits != 0) refuse("a result of {}", type.name);
  return narrowed(*type.dtype);
}

const Subgraph& NodeCall::subgraph(Name name) {
  if (!attribute(name).graph) refuse("an attribute '{}' that is no graph", name);
  return *attribute(name).graph;
}

void NodeCall::ignore(std::initializer_list<Name> names) {
  for (const Name name : names) {
    if (has(name)) attribute(name);
  }
}

void NodeCall::ignore_input(size_t position) {
  if (has(position)) operand(position);
}

void NodeCall::require_all_read() const {
  for (size_t i = 0; i < input_count(); ++i) {
    if (has(i) && !is_read_[i]) refuse("its input {}", i);
  }
  for (const auto& [name, entry] : attributes_) {
    if (!entry.second && !name.starts_with('_') && entry.first->integers != std::vector<int64_t>{0})
      refuse("the attribute '{}'", name);
  }
}

std::string NodeCall::message_for(std::string_view what) const {
  return node_.name.empty() ? fmt::format("{}: {}", node_.op, what)
                            : fmt::format("{} in '{}': {}", node_.op, node_.name, what);
}

void NodeCall::require(const Expr& holds, std::string_view what) {
  if (holds.range().low > 0) return;
  if (holds.is_constant() && !graph_state.is_conditional()) refuse("{}", what);
  graph_state.require(holds, message_for(what));
}

void NodeCall::check(const Value& holds, std::string_view what) { graph_state.check(holds, message_for(what)); }

Value NodeCall::aten(Name op, std::initializer_list<Given> arguments) {
  return invoke(graph_state, op, arguments).tensor();
}

}  // namespace pumice::aten::onnx

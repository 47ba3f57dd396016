// One ONNX node as its lowering sees it. An input or attribute that the lowering does not read makes the node
// unsupported, unless it is an integer attribute of 0.
#pragma once

#include "aten/invoke.h"
#include "aten/onnx/known_numbers.h"
#include "formats/onnx/model.h"

namespace pumice::aten::onnx {

using formats::onnx::Attribute;
using formats::onnx::ElementType;
using formats::onnx::Subgraph;

/// What a name stands for: a tensor, a sequence of them, or else something that only reading refuses.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand();
  Operand(const Value& value, int bits = 0);
  // NOLINTEND(google-explicit-constructor)
  explicit Operand(std::string_view lacking);
  static Operand of_sequence(std::vector<Value> items);

  Value tensor() const;
  const std::vector<Value>& sequence() const;
  /// The values that an integer tensor's type allows.
  Range range() const;

  std::optional<Value> held;
  std::optional<std::vector<Value>> items;
  int packed_bits = 0;  ///< As in `ElementType`.
  /// What it is, for messages; empty if it was left out.
  std::string_view kind;
};

struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(const Value& value);
  Results(const Operand& operand);
  Results(const std::vector<Value>& values);
  Results(std::initializer_list<Value> values);
  Results(std::vector<Operand> all);
  // NOLINTEND(google-explicit-constructor)
  ~Results();

  std::vector<Operand> operands;
};

/// Names from the graphs around a nested one, with what they are to stand for inside it.
using Captures = std::vector<std::pair<std::string_view, Operand>>;

/// What a node with nested graphs asks of the interpreter.
struct Nesting {
  std::function<Operand(std::string_view name)> look_up;
  std::function<std::vector<Operand>(const Subgraph&, const std::vector<Operand>& inputs, const Captures&)> run;
};

/// What the nodes of one model share.
struct Context {
  explicit Context(Graph& graph) : graph_state(graph), known_numbers(graph_state) {}

  GraphState graph_state;
  KnownNumbers known_numbers;
  /// The sizes that something is appended to, as to a key-value cache.
  std::vector<Expr> growing_sizes;
};

class NodeCall {
 public:
  using Name = std::string_view;

  NodeCall(Context& shared, const formats::onnx::Node& node, int64_t version, std::vector<Operand> inputs,
           const std::vector<const Attribute*>& attributes);
  NodeCall(const NodeCall&) = delete;
  NodeCall& operator=(const NodeCall&) = delete;
  ~NodeCall();

  Name op() const { return node_.op; }
  bool is_standard() const { return node_.domain.empty(); }
  size_t output_count() const { return node_.outputs.size(); }
  bool wants(size_t output) const { return output < output_count() && !node_.outputs[output].empty(); }

  // Inputs, by position.
  size_t input_count() const { return inputs_.size(); }
  bool has(size_t position) const { return position < input_count() && !inputs_[position].kind.empty(); }
  const Operand& operand(size_t position);
  Value tensor(size_t position) { return operand(position).tensor(); }
  std::optional<Value> optional_tensor(size_t position);
  std::vector<Value> tensors();
  /// The elements of a small tensor; none if it was left out.
  std::vector<Number> numbers(size_t position);
  Shape sizes(size_t position);
  /// These take a tensor of one element.
  Expr size(size_t position);
  double constant(size_t position);
  /// What newer opsets take as an input, and older ones as an attribute.
  Shape sizes(size_t position, Name name);

  // Attributes, by name. Without `otherwise`, one that is missing is refused.
  bool has(Name name) const;
  const Attribute& attribute(Name name);
  int64_t integer(Name name, std::optional<int64_t> otherwise = {});
  bool flag(Name name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(Name name, std::optional<double> otherwise = {});
  std::string text(Name name, Name otherwise = "");
  /// The position of the text among `choices`. The first is the default.
  int choice(Name name, std::initializer_list<Name> choices);
  std::vector<int64_t> integers(Name name, std::vector<int64_t> otherwise = {});
  /// The attribute "axis", made non-negative.
  int axis(int rank, std::optional<int64_t> otherwise = {});
  DType dtype(Name name, std::optional<DType> otherwise = {});
  const Subgraph& subgraph(Name name);

  /// Marks what cannot change the result as read.
  void ignore(std::initializer_list<Name> names);
  void ignore_input(size_t position);
  void require_all_read() const;

  void require(const Expr& holds, std::string_view what);
  void check(const Value& holds, std::string_view what);
  /// The tensor that an ATen op gives.
  Value aten(Name op, std::initializer_list<Given> arguments);

  GraphState& graph_state;
  Graph& graph;
  KnownNumbers& known_numbers;
  std::vector<Expr>& growing_sizes;
  int64_t opset;
  /// For the formulas that name the op in their checks.
  Call named;
  Nesting nesting;

 private:
  std::string message_for(std::string_view what) const;

  const formats::onnx::Node& node_;
  std::vector<Operand> inputs_;
  std::vector<bool> is_read_;
  /// By the names that the node has for them, with whether each was read.
  std::map<Name, std::pair<const Attribute*, bool>> attributes_;
};

Operand stored_operand(Graph& graph, const formats::onnx::StoredTensor& tensor);

struct NodeLowering {
  /// Separated by spaces. ONNX Runtime's own ops start with "ms.".
  std::string_view names;
  Results (*lower)(NodeCall& call);
};
using NodeLowerings = std::vector<NodeLowering>;

NodeLowerings activation_nodes();
NodeLowerings attention_nodes();
NodeLowerings control_nodes();
NodeLowerings creation_nodes();
NodeLowerings elementwise_nodes();
NodeLowerings indexing_nodes();
NodeLowerings matrix_nodes();
NodeLowerings normalization_nodes();
NodeLowerings quantized_nodes();
NodeLowerings recurrent_nodes();
NodeLowerings reduction_nodes();
NodeLowerings resize_nodes();
NodeLowerings runtime_attention_nodes();
NodeLowerings sequence_nodes();
NodeLowerings signal_nodes();
NodeLowerings view_nodes();
NodeLowerings window_nodes();

}  // namespace pumice::aten::onnx

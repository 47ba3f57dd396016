// Walks an ONNX graph's nodes, into nested graphs and local functions, and applies their lowerings.
#pragma once

#include <unordered_map>

#include "aten/onnx/node_call.h"

namespace pumice::aten::onnx {

class Walker {
 public:
  Walker(const formats::onnx::Model& model, Context& context)
      : model_(model), context_(context), graph_(context.graph_state.graph) {}

  /// The outputs of the model's graph. Throws `OpsRefused` with every op that cannot be lowered.
  std::vector<Operand> run(const Captures& inputs);

 private:
  struct Scope {
    const Scope* outer = nullptr;
    const formats::onnx::Opsets* opsets;
    /// Within a function: its attributes, and the name of the node that called it.
    std::map<std::string_view, const Attribute*> attributes;
    std::string caller;
    int depth = 0;
    /// Empty where the node that defines the name was refused.
    std::unordered_map<std::string_view, std::optional<Operand>> values;
  };
  struct Refusal {
    int count = 0;
    std::string first_node;
  };
  using Node = formats::onnx::Node;

  static Operand look_up(const Scope& scope, std::string_view name);
  std::vector<Operand> run_graph(const Subgraph& graph, Scope& scope, const std::vector<Operand>& inputs);
  void run_node(const Node& node, Scope& scope);
  std::vector<Operand> lower(const Node& node, const Scope& scope);
  const formats::onnx::Function* function_of(const Node& node) const;
  void note_unknown_ops();
  void note_refusal(const Node& node, const std::string& cause);

  const formats::onnx::Model& model_;
  Context& context_;
  Graph& graph_;
  std::map<std::string, Refusal> refusals_;
  size_t walked_ = 0;
};

/// A nested graph failed, and the walker has noted why. Or else a node reads the result of one that was refused.
struct AlreadyRefused : std::exception {};

}  // namespace pumice::aten::onnx

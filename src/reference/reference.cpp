#include "reference/reference.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "reference/conversion.h"
#include "reference/ops.h"

namespace pumice::reference {
namespace {

/// The nodes that `node` waits for: its operands, and the sources of the symbols that it mentions.
std::vector<NodeId> prerequisites(const Graph& graph, const Node& node) {
  std::vector<NodeId> needed = node.inputs;
  for (int id = 0; id < std::ssize(graph.symbols); ++id) {
    const std::optional<NodeId>& source = graph.symbols[id].source;
    if (!source) continue;
    const auto mentions = [id](const Expr& expression) { return expression.has(AtomKind::symbol, id); };
    if (std::ranges::any_of(node.shape, mentions) || std::ranges::any_of(expressions_of(node.op), mentions)) {
      needed.push_back(*source);
    }
  }
  return needed;
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, const Environment& environment)
      : graph_(graph), environment_(environment), symbols_(environment.symbols) {
    symbols_.resize(graph.symbols.size());
  }

  std::vector<Tensor> run(std::span<const NodeId> wanted) {
    count_uses(wanted);
    for (auto& [id, slot] : slots_) {
      slot.array = value_of(graph_[id]);
      bind_symbols(id, slot.array);
      for (const NodeId needed : prerequisites(graph_, graph_[id])) release(needed);
    }
    std::vector<Tensor> results;
    for (const NodeId id : wanted) {
      results.push_back(dense(slots_.at(id).array));
      release(id);
    }
    return results;
  }

 private:
  struct Slot {
    int uses = 0;
    Array array;
  };

  void count_uses(std::span<const NodeId> wanted) {
    std::vector<NodeId> pending(wanted.begin(), wanted.end());
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (slots_[id].uses++ > 0) continue;
      for (const NodeId needed : prerequisites(graph_, graph_[id])) {
        ensure(needed < id, "a symbol's source comes before the nodes that mention it");
        pending.push_back(needed);
      }
    }
  }

  void release(NodeId id) {
    Slot& slot = slots_.at(id);
    if (--slot.uses == 0) slot.array = {};
  }

  void bind_symbols(NodeId id, const Array& array) {
    for (size_t i = 0; i < symbols_.size(); ++i) {
      if (graph_.symbols[i].source == id) symbols_[i] = read<int64_t>(array, {})[0];
    }
  }

  static Array given(std::span<const Tensor> tensors, int position, const Call& call) {
    ensure(position < std::ssize(tensors), "the reference is given every input and state that it needs");
    const Tensor& tensor = tensors[position];
    ensure(tensor.dtype() == call.dtype && tensor.shape() == call.shape, "inputs and states match their nodes");
    return Array(tensor);
  }

  Array value_of(const Node& node) const {
    Call call{{}, node.dtype, pumice::evaluate(node.shape, symbols_), symbols_};
    if (std::ranges::find(call.shape, 0) != call.shape.end()) return {call.dtype, call.shape};
    for (const NodeId input : node.inputs) call.operands.push_back(slots_.at(input).array);
    const auto dispatch = [&]<class Primitive>(const Primitive& primitive) {
      if constexpr (std::is_same_v<Primitive, op::Input>) {
        return given(environment_.inputs, primitive.position, call);
      } else if constexpr (std::is_same_v<Primitive, op::State>) {
        return given(environment_.states, primitive.position, call);
      } else if constexpr (std::is_same_v<Primitive, op::Constant>) {
        return Array(primitive.tensor.reshaped(call.shape));
      } else {
        return compute(primitive, call);
      }
    };
    return std::visit(dispatch, node.op);
  }

  const Graph& graph_;
  const Environment& environment_;
  SymbolValues symbols_;
  std::map<NodeId, Slot> slots_;  ///< The needed nodes, in the order in which they run.
};

}  // namespace

std::vector<Tensor> evaluate(const Graph& graph, std::span<const NodeId> wanted, const Environment& environment) {
  return Interpreter(graph, environment).run(wanted);
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = Tensor::uninitialized(dtype, tensor.shape());
  for_each_box({tensor.element_count()}, [&](const Box& box) {
    cast_elements(tensor.dtype(), tensor.data() + box.start[0] * size_of(tensor.dtype()), box.extent[0], dtype,
                  result.data() + box.start[0] * size_of(dtype));
  });
  return result;
}

}  // namespace pumice::reference

#include "reference/reference.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "graph/scopes.h"
#include "reference/conversion.h"
#include "reference/ops.h"

namespace pumice::reference {
namespace {

class Interpreter {
 public:
  Interpreter(const Graph& graph, const Environment& environment)
      : graph_(graph), environment_(environment), symbols_(environment.symbols) {
    symbols_.resize(graph.symbols.size());
  }

  std::vector<Tensor> run(std::span<const NodeId> wanted) {
    count_uses(wanted);
    run_scope(outermost_scope);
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
      if (graph_[id].is<op::Carried>() && positions_.empty()) positions_ = positions_of(graph_);
      for (const NodeId needed : prerequisites_of(graph_, graph_[id])) {
        ensure(needed < id, "a symbol's source comes before the nodes that mention it");
        pending.push_back(needed);
      }
    }
  }

  int scope_of(NodeId id) const { return positions_.empty() ? outermost_scope : positions_[id].scope; }

  void run_scope(int scope) {
    for (auto& [id, slot] : slots_) {
      const Node& node = graph_[id];
      if (scope_of(id) != scope || node.is<op::Carried>()) continue;
      if (node.is<op::Loop>()) {
        run_loop(node);
        continue;
      }
      set(id, node.is<op::Final>() ? slots_.at(node.inputs[1]).array : value_of(node));
      // What a loop reads or computes is kept, since its next round may need it.
      if (scope != outermost_scope) continue;
      for (const NodeId needed : prerequisites_of(graph_, node)) release(needed);
    }
  }

  void run_loop(const Node& node) {
    const op::Loop& loop = *node.as<op::Loop>();
    const std::vector<LoopVariable> variables = variables_of(node);
    for (const LoopVariable& variable : variables)
      set(variable.carried, slots_.at(graph_[variable.carried].inputs[0]).array);
    const auto holds = [&](int operand) { return read<int64_t>(slots_.at(node.inputs[operand]).array, {})[0] != 0; };
    int64_t rounds = loop.most_rounds ? loop.most_rounds->evaluate(symbols_) : INT64_MAX;
    for (bool goes_on = holds(op::Loop::starts); goes_on && rounds > 0; --rounds) {
      if (environment_.checkpoint) environment_.checkpoint();
      run_scope(loop.loop);
      goes_on = holds(op::Loop::goes_on);
      std::vector<Array> next;
      for (const LoopVariable& variable : variables) next.push_back(slots_.at(variable.next).array);
      for (size_t i = 0; i < variables.size(); ++i) set(variables[i].carried, next[i]);
    }
  }

  void release(NodeId id) {
    Slot& slot = slots_.at(id);
    if (--slot.uses == 0) slot.array = {};
  }

  void set(NodeId id, const Array& array) {
    slots_.at(id).array = array;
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
      } else if constexpr (requires { compute(primitive, call); }) {
        return compute(primitive, call);
      } else {
        ensure(false, "loops are run, not computed");
        return Array();
      }
    };
    return std::visit(dispatch, node.op);
  }

  const Graph& graph_;
  const Environment& environment_;
  SymbolValues symbols_;
  std::vector<Position> positions_;  ///< Empty if there is no loop.
  std::map<NodeId, Slot> slots_;     ///< The needed nodes, in the order in which they run.
};

}  // namespace

std::vector<Tensor> evaluate(const Graph& graph, std::span<const NodeId> wanted, const Environment& environment) {
  return Interpreter(graph, environment).run(wanted);
}

Tensor parts_of(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) return tensor;
  std::vector<int64_t> shape = tensor.shape();
  shape.push_back(2);
  return Tensor::borrow(tensor.dtype() == DType::c64 ? DType::f32 : DType::f64, std::move(shape), tensor.data(),
                        std::make_shared<Tensor>(tensor));
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (is_complex(tensor.dtype()) || is_complex(dtype)) {
    ensure(is_complex(tensor.dtype()) && is_complex(dtype), "complex numbers are converted to complex numbers");
    const auto parts =
        std::make_shared<Tensor>(convert(parts_of(tensor), dtype == DType::c64 ? DType::f32 : DType::f64));
    return Tensor::borrow(dtype, tensor.shape(), parts->data(), parts);
  }
  Tensor result = Tensor::uninitialized(dtype, tensor.shape());
  for_each_box({tensor.element_count()}, [&](const Box& box) {
    cast_elements(tensor.dtype(), tensor.data() + box.start[0] * size_of(tensor.dtype()), box.extent[0], dtype,
                  result.data() + box.start[0] * size_of(dtype));
  });
  return result;
}

}  // namespace pumice::reference

#include "engine/checking/locate.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/half.h"
#include "engine/checking/compare.h"
#include "engine/execution/executor.h"
#include "engine/loading/plan_report.h"
#include "graph/build.h"
#include "reference/reference.h"

namespace pumice::engine {
namespace {

/// The elements at `place`, dense and in the node's own dtype.
Tensor read(const Subject& subject, const plan::Place& place, const std::vector<Tensor>& buffers) {
  const Node& node = subject.graph[place.node];
  const std::vector<int64_t> sizes = evaluate(node.shape, subject.symbols);
  if (element_count(node.shape).evaluate(subject.symbols) == 0) return {node.dtype, sizes};
  const auto count = static_cast<int64_t>(place.region.size / size_of(place.dtype));
  Graph graph;
  const Value memory = constant(
      graph, Tensor::borrow(place.dtype, {count}, buffers.at(place.region.buffer).data() + place.region.offset));
  const Index axes = axes_of(to_shape(sizes));
  Expr address = place.offset;
  for (size_t axis = 0; axis < axes.size(); ++axis) address = address + axes[axis] * place.strides[axis];
  const NodeId dense = cast(view(memory, to_shape(sizes), {{address}}), node.dtype).id;
  return copy_of(reference::evaluate(graph, std::array{dense})[0]);
}

const std::vector<Tensor>& after(const Snapshot& snapshot, const plan::Place& place) {
  return snapshot.after.at(static_cast<size_t>(place.region.arena));
}

/// One step as a graph of its own, with the operands that it had.
class Isolated {
 public:
  Isolated(const Subject& subject, const plan::Step& step, const Snapshot& snapshot) : whole_(subject.graph) {
    graph.symbols = whole_.symbols;
    for (const plan::Place& place : step.reads) {
      // The reference prepares weights anew, so that a damaged upload shows too.
      if (place.region.arena == plan::Arena::weights) continue;
      const bool is_state = whole_[place.node].is<op::State>();
      inputs.push_back(read(subject, place, is_state ? snapshot.state_before : after(snapshot, place)));
      copies_[place.node] =
          add_input(graph, whole_[place.node].origin, inputs.back().dtype(), whole_[place.node].shape).id;
    }
    const NodeId result = copy(step.result.node);
    add_output({&graph, result});
    expected = reference::evaluate(graph, std::array{result}, {inputs, {}, subject.symbols})[0];
  }

  Graph graph;
  std::vector<Tensor> inputs;
  Tensor expected;

 private:
  NodeId copy(NodeId id) {
    if (const auto found = copies_.find(id); found != copies_.end()) return found->second;
    const Node& node = whole_[id];
    std::vector<NodeId> operands = node.inputs;
    for (NodeId& operand : operands) operand = copy(operand);
    graph.current_origin = node.origin;
    return copies_[id] = graph.add(node.op, std::move(operands), node.dtype, node.shape);
  }

  const Graph& whole_;
  std::map<NodeId, NodeId> copies_;
};

bool exceeds_half(const Tensor& tensor) {
  if (tensor.dtype() != DType::f32) return false;
  return std::ranges::any_of(tensor.elements<float>(), overflows_half);
}

Fault describe(const Subject& subject, const plan::Step& step, const Isolated& isolated, const Tensor& actual) {
  Fault fault{.graph = to_string(isolated.graph),
              .inputs = isolated.inputs,
              .expected = copy_of(isolated.expected),
              .actual = actual};
  const std::vector<plan::Dispatch>& dispatches = subject.plan.dispatches;
  for (size_t i = 0; i < dispatches.size(); ++i) {
    if (dispatches[i].problem != step.problem || dispatches[i].origin != step.origin) continue;
    if (fault.modules.empty()) {
      fault.position = i;
      fault.dispatch = describe_dispatch(dispatches[i]);
    }
    fault.modules.push_back(dispatches[i].module->words);
  }
  return fault;
}

std::optional<Fault> find_wrong(const Subject& subject, const plan::Step& step, const Snapshot& snapshot) {
  const Isolated isolated(subject, step, snapshot);
  const Tensor actual = read(subject, step.result, after(snapshot, step.result));
  const auto difference = find_difference(actual, isolated.expected, tolerance_for(actual.dtype(), subject.precision));
  if (!difference) return std::nullopt;
  Fault fault = describe(subject, step, isolated, actual);
  const bool overflows =
      subject.precision == Precision::fp16 && ((step.result.dtype == DType::f16 && exceeds_half(isolated.expected)) ||
                                               std::ranges::any_of(isolated.inputs, exceeds_half));
  fault.kind = overflows ? FaultKind::overflow : FaultKind::wrong;
  fault.difference = *difference;
  return fault;
}

std::optional<Fault> find_unstable(const Subject& subject, const plan::Step& step, const Snapshot& first,
                                   const Snapshot& later) {
  const Tensor once = read(subject, step.result, after(first, step.result));
  const Tensor again = read(subject, step.result, after(later, step.result));
  const auto difference = find_changed_bits(again, once);
  if (!difference) return std::nullopt;
  Fault fault = describe(subject, step, Isolated(subject, step, later), again);
  fault.kind = FaultKind::unstable;
  fault.difference = *difference;
  return fault;
}

}  // namespace

std::optional<Fault> locate_fault(const Subject& subject, const std::function<Snapshot()>& run, int repeats) {
  const Snapshot first = run();
  // The steps that may hold the first fault. Those after an unstable one differ only because of it.
  auto end = subject.steps.end();
  std::optional<Fault> unstable;
  for (int repeat = 1; repeat < repeats; ++repeat) {
    const Snapshot later = run();
    for (auto step = subject.steps.begin(); step != end; ++step) {
      if (std::optional<Fault> fault = find_unstable(subject, *step, first, later)) {
        unstable = std::move(fault);
        end = step;
        break;
      }
    }
  }
  for (auto step = subject.steps.begin(); step != end; ++step) {
    if (std::optional<Fault> fault = find_wrong(subject, *step, first)) return fault;
  }
  return unstable;
}

}  // namespace pumice::engine

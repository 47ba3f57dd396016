#include "kernels/access/operand.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace pumice::kernels {
namespace {

/// The loads behind the elements of a node from `first` to `last`, which are `vector_width` neighbours. It looks at no
/// more than `visits` nodes.
int count_loads(const Problem& problem, NodeId id, const Index& first, const Index& last, int vector_width,
                int& visits) {
  if (const std::optional<Storage>& home = problem.layout.homes[id]) {
    const Expr distance = home->address(last) - home->address(first);
    if (distance == 0) return 1;
    return distance == vector_width - 1 ? std::max(1, vector_width * static_cast<int>(size_of(home->dtype)) / 16)
                                        : vector_width;
  }
  const Node& node = problem.graph[id];
  if (--visits < 0) return 0;
  if (node.is<op::Gather, op::Concat>()) return static_cast<int>(node.inputs.size());
  if (const auto* view = node.as<op::View>()) {
    if (composition_exceeds(view->index, first, most_index_atoms)) return vector_width;
    return count_loads(problem, node.inputs[0], compose(view->index, first), compose(view->index, last), vector_width,
                       visits);
  }
  int loads = 0;
  for (const NodeId input : node.inputs) loads += count_loads(problem, input, first, last, vector_width, visits);
  return loads;
}

void find_period(const Expr& e, int axis, int64_t& period) {
  for (const Term& term : e.terms()) {
    const Atom& atom = *term.atom;
    if (atom.kind == AtomKind::axis || !Expr::from_terms(0, {term}).has(AtomKind::axis, axis)) continue;
    const bool divides = atom.kind == AtomKind::floor_div || atom.kind == AtomKind::mod;
    if (divides && atom.operands[1].is_constant() && atom.operands[1].value() > 1) {
      const std::span<const Term> terms = atom.operands[0].terms();
      if (terms.size() == 1 && terms[0].atom->kind == AtomKind::axis)
        period = std::gcd(period, atom.operands[1].value());
    }
    for (const Expr& operand : atom.operands) find_period(operand, axis, period);
  }
}

bool keeps_bytes(const Node& node) {
  if (node.dtype != DType::f32 && node.dtype != DType::i8) return false;
  const auto* view = node.as<op::View>();
  if (view == nullptr) return node.is<op::Packed>() || node.is(Function::cast);
  const double fill = to_double(view->fill);
  return fill >= -128 && fill <= 127 && fill == std::trunc(fill);
}

/// `index` into the node `id`, which has memory, is in terms of the operand's `axes`.
std::optional<PlainHalves> as_plain_halves(NodeId id, const Storage& home, const Index& axes, const Index& index) {
  if (home.dtype != DType::f16 || axes.size() < 2) return std::nullopt;
  const Expr address = home.address(index);
  const auto at = [&](int x, int y) {
    Index corner = axes;
    corner[axes.size() - 2] = x;
    corner.back() = y;
    return address.at(corner);
  };
  const Expr first = at(0, 0);
  const Expr down = at(1, 0) - first;
  const Expr across = at(0, 1) - first;
  const PlainHalves plain{id, first, across == 1 ? down : across, across == 1};
  const bool linear =
      address == first + axes[axes.size() - 2] * down + axes.back() * across && !plain.pitch.has(AtomKind::axis);
  const bool aligned = first.divisor() % 8 == 0 && plain.pitch.divisor() % 8 == 0 && plain.pitch.range().low > 0;
  if (!linear || !aligned || (across != 1 && down != 1)) return std::nullopt;
  return plain;
}

int add_work(const Problem& problem, NodeId id, std::set<NodeId>& seen) {
  int work = work_of(problem.graph[id]);
  for (const NodeId input : problem.graph[id].inputs) {
    if (!problem.layout.homes[input] && seen.insert(input).second) work += add_work(problem, input, seen);
  }
  return work;
}

}  // namespace

OperandSource describe_operand(const Problem& problem, int operand) {
  const Graph& graph = problem.graph;
  const Index axes = axes_of(problem.operand(operand).shape);
  OperandSource source;
  std::optional<Index> plain_index = axes;
  bool is_pointwise = true;
  bool is_bytes = problem.node().dtype == DType::f32;
  NodeId id = problem.node().inputs.at(operand);
  for (; !problem.layout.homes[id] && !graph[id].inputs.empty(); id = graph[id].inputs[0]) {
    const Node& node = graph[id];
    const auto* view = node.as<op::View>();
    source.is_padded = source.is_padded || (view != nullptr && !view->conditions.empty());
    source.is_packed = source.is_packed || (is_pointwise && node.is<op::Packed>());
    is_pointwise = is_pointwise && node.is<op::View, op::Elementwise>();
    is_bytes = is_bytes && keeps_bytes(node);
    if (!plain_index || (node.is(Function::cast) && node.dtype == DType::f32)) continue;
    const bool is_plain =
        view != nullptr && !source.is_padded && !composition_exceeds(view->index, *plain_index, most_index_atoms);
    plain_index = is_plain ? std::optional(compose(view->index, *plain_index)) : std::nullopt;
  }
  const std::optional<Storage>& home = problem.layout.homes[id];
  source.is_packed = source.is_packed || (is_pointwise && graph[id].is<op::Packed>());
  source.is_weight = home && home->is_weight;
  source.holds_integers = home && !is_float(graph[id].dtype);
  source.holds_bytes = is_bytes && home && graph[id].dtype == DType::i8;
  if (home && plain_index) source.plain_halves = as_plain_halves(id, *home, axes, *plain_index);
  return source;
}

int64_t period_along_depth(const Problem& problem) {
  const Graph& graph = problem.graph;
  NodeId id = problem.node().inputs[0];
  while (!problem.layout.homes[id] && graph[id].is<op::Elementwise>()) id = graph[id].inputs[0];
  int64_t period = 0;
  if (problem.layout.homes[id] || !graph[id].is<op::View>()) return period;
  for (const Expr& e : expressions_of(graph[id].op)) find_period(e, graph[id].rank() - 1, period);
  return period;
}

bool runs_along_depth(const Problem& problem, int operand, bool depth_is_last) {
  const StrideEstimates& strides = problem.operand_strides(operand);
  const size_t last = strides.size() - 1;
  return strides[depth_is_last ? last : last - 1] == 1 || strides[depth_is_last ? last - 1 : last] != 1;
}

int loads_in_vector(const Problem& problem, int operand, bool depth_is_last, int vector_width) {
  const Shape& shape = problem.operand(operand).shape;
  const size_t along = shape.size() - (runs_along_depth(problem, operand, depth_is_last) == depth_is_last ? 1 : 2);
  Index first = axes_of(shape);
  first[along] = Expr::axis(static_cast<int>(along), max(shape[along] / vector_width, 1)) * vector_width;
  Index last = first;
  last[along] = last[along] + (vector_width - 1);
  int visits = 32;
  return std::clamp(count_loads(problem, problem.node().inputs[operand], first, last, vector_width, visits), 1,
                    2 * vector_width);
}

int work_of(const Node& node) {
  if (node.is<op::Gather>()) return 6;
  if (node.is<op::Concat>()) return 2 * static_cast<int>(node.inputs.size());
  const auto* op = node.as<op::Elementwise>();
  if (op == nullptr || op->function == Function::cast) return 0;
  return traits_of(op->function).is_slow ? 8 : 1;
}

int work_behind(const Problem& problem, NodeId id) {
  std::set<NodeId> seen;
  return problem.layout.homes[id] ? 0 : add_work(problem, id, seen);
}

int work_of_epilogue(const Problem& problem) {
  const Group& group = problem.group;
  std::set<NodeId> seen{group.anchor};
  return group.root == group.anchor ? 0 : add_work(problem, group.root, seen) / (group.pair ? 2 : 1);
}

}  // namespace pumice::kernels

// Reductions. With views and products fused into the operand, these are also pooling and depthwise convolution.
#include "kernels/rows/rows.h"

namespace pumice::kernels {
namespace {

DType accumulator(DType dtype) { return is_float(dtype) ? DType::f32 : dtype; }

void write_reduce(Rows& rows) {
  Context& context = rows.context();
  const Node& node = context.problem().node();
  const DType dtype = accumulator(node.dtype);
  std::vector<Element> totals = rows.reduce(node.as<op::Reduce>()->combine, dtype, [&](const Rows::Visit& visit) {
    return convert(context.load(0, visit.index), dtype);
  });
  for (Element& total : totals) total = convert(total, node.dtype);
  rows.store_rows(totals);
}

Bool beats(Combine how, const Element& a, const Element& b) {
  const Bool ahead =
      apply(Function::less, DType::boolean, how == Combine::max ? std::vector{b, a} : std::vector{a, b}).truth();
  return is_float(a.dtype) ? ahead || (is_nan(a.f32()) && !is_nan(b.f32())) : ahead;
}

/// Of each pair of a value and its position, the better value or else the earlier position.
Team::Values join_best(Combine how, const Team::Values& a, const Team::Values& b) {
  Team::Values best;
  for (size_t i = 0; i < a.size(); i += 2) {
    const Bool first = beats(how, a[i], b[i]) || (!beats(how, b[i], a[i]) && a[i + 1].word() < b[i + 1].word());
    best.push_back(choose(first, a[i], b[i]));
    best.push_back(choose(first, a[i + 1], b[i + 1]));
  }
  return best;
}

void write_arg_reduce(Rows& rows) {
  Context& context = rows.context();
  Shader& shader = context.shader();
  const op::ArgReduce& op = *context.problem().node().as<op::ArgReduce>();
  const Node& operand = context.problem().operand(0);
  const DType dtype = accumulator(operand.dtype);
  std::vector<ElementVariable> state;
  for (size_t row = 0; row < rows.count(); ++row) {
    state.emplace_back(identity(shader, op.combine, dtype));
    state.emplace_back(Element::of(shader.u32(INT32_MAX), DType::i32));
  }
  // Elements that are visited twice cannot change the result, so they need no mask.
  rows.walk([&](const std::vector<Rows::Visit>& visits, Bool /*valid*/) {
    for (const Rows::Visit& visit : visits) {
      const Expr position = flatten(pick(visit.index, op.axes), pick(operand.shape, op.axes));
      const Team::Values best =
          join_best(op.combine, {state[2 * visit.row].get(), state[2 * visit.row + 1].get()},
                    {convert(context.load(0, visit.index), dtype), Element::of(shader.value(position), DType::i32)});
      state[2 * visit.row].set(best[0]);
      state[2 * visit.row + 1].set(best[1]);
    }
  });
  Team::Values best;
  for (const ElementVariable& variable : state) best.push_back(variable.get());
  best = rows.team().reduce(best, [&](const auto& a, const auto& b) { return join_best(op.combine, a, b); });
  std::vector<Element> positions;
  for (size_t row = 0; row < rows.count(); ++row) positions.push_back(convert(best[2 * row + 1], DType::i64));
  rows.store_rows(positions);
}

}  // namespace

std::vector<Recipe> reduce_recipes(const Problem& problem) {
  const int words = words_in(problem.operand(0).dtype);
  if (const auto* op = problem.node().as<op::Reduce>())
    return row_recipes(problem, operand_space(problem, op->axes, words), write_reduce);
  return row_recipes(problem, operand_space(problem, problem.node().as<op::ArgReduce>()->axes, words + 1),
                     write_arg_reduce);
}

}  // namespace pumice::kernels

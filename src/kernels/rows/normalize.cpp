// Softmax and norms, each in one dispatch and in float32 throughout. Short rows stay in registers between the passes.
#include "kernels/rows/rows.h"

namespace pumice::kernels {
namespace {

using Visit = Rows::Visit;

F32 of_one(Function function, F32 x) { return apply(function, DType::f32, {Element::of(x)}).f32(); }

std::vector<F32> over_rows(Rows& rows, Combine how, const std::function<F32(const Visit&)>& term) {
  std::vector<F32> values;
  for (const Element& value :
       rows.reduce(how, DType::f32, [&](const Visit& visit) { return Element::of(term(visit)); })) {
    values.push_back(value.f32());
  }
  return values;
}

void store(Rows& rows, const std::function<F32(const Visit&)>& value) {
  const DType dtype = rows.context().problem().node().dtype;
  rows.store_elements([&](const Visit& visit) { return convert(Element::of(value(visit)), dtype); });
}

void write_softmax(Rows& rows) {
  Context& context = rows.context();
  const auto x = [&](const Visit& visit) { return context.load(0, visit.index).f32(); };
  const std::vector<F32> peak = over_rows(rows, Combine::max, x);
  const auto weight = [&](const Visit& visit) { return of_one(Function::exp, x(visit) - peak[visit.row]); };
  const std::vector<F32> total = over_rows(rows, Combine::sum, weight);
  if (context.problem().node().as<op::Softmax>()->logarithm) {
    store(rows,
          [&](const Visit& visit) { return x(visit) - peak[visit.row] - of_one(Function::log, total[visit.row]); });
  } else {
    store(rows, [&](const Visit& visit) { return weight(visit) * (context.shader().f32(1) / total[visit.row]); });
  }
}

void write_norm(Rows& rows) {
  Context& context = rows.context();
  Shader& shader = context.shader();
  const Node& node = context.problem().node();
  const op::Norm& op = *node.as<op::Norm>();
  const F32 length = to_float(shader.value(element_count(pick(node.shape, op.axes))));
  const auto x = [&](const Visit& visit) { return context.load(0, visit.index).f32(); };
  std::vector<F32> mean;
  if (op.centered) mean = over_rows(rows, Combine::sum, x);
  for (F32& sum : mean) sum = apply(Function::div, DType::f32, {Element::of(sum), Element::of(length)}).f32();
  const auto centered = [&](const Visit& visit) { return op.centered ? x(visit) - mean[visit.row] : x(visit); };
  std::vector<F32> scale = over_rows(rows, Combine::sum, [&](const Visit& visit) {
    const F32 deviation = centered(visit);
    return deviation * deviation;
  });
  for (F32& squares : scale) squares = of_one(Function::rsqrt, squares / length + static_cast<float>(op.epsilon));
  store(rows, [&](const Visit& visit) { return centered(visit) * scale[visit.row]; });
}

}  // namespace

std::vector<Recipe> normalize_recipes(const Problem& problem) {
  if (const auto* op = problem.node().as<op::Norm>())
    return row_recipes(problem, operand_space(problem, op->axes), write_norm);
  return row_recipes(problem, operand_space(problem, {problem.node().as<op::Softmax>()->axis}), write_softmax);
}

}  // namespace pumice::kernels

// Products with a vector or two, and integer products: each element of the result is a row to reduce. The matrix is
// read once, straight from memory, so the speed is that of its bandwidth.
#include "kernels/rows/rows.h"

namespace pumice::kernels {
namespace {

/// Takes out the scale that all of `values` were just multiplied by, as those of a group of quantized weights are.
std::optional<F32> take_common_scale(std::vector<Element>& values) {
  if (values.size() < 4 || values[0].dtype != DType::f32) return std::nullopt;
  std::vector<Element> unscaled;
  std::optional<F32> scale;
  for (const Element& value : values) {
    const auto factors = factors_of(value.f32());
    if (!factors || (scale && scale->id != factors->second.id)) return std::nullopt;
    unscaled.push_back(Element::of(factors->first));
    scale = factors->second;
  }
  values = std::move(unscaled);
  return scale;
}

/// From a position in the space [batch..., rows, columns, depth], where a column stands for `columns` of the right
/// factor.
Index left_index(Index position) {
  position.erase(position.end() - 2);
  return position;
}

Index right_index(Index position, int columns, int column) {
  position.erase(position.end() - 3);
  std::swap(position[position.size() - 2], position.back());
  position.back() = position.back() * columns + column;
  return position;
}

int columns_together(const Problem& problem) { return problem.group.pair ? 2 : 1; }

/// The dot product of some neighbours in one row.
Element multiply_run(Context& context, std::span<const Rows::Visit> visits, int column, DType sum) {
  std::vector<Element> a;
  std::vector<Element> b;
  for (const Rows::Visit& visit : visits) {
    a.push_back(convert(context.load(0, left_index(visit.index)), sum));
    b.push_back(convert(context.load(1, right_index(visit.index, columns_together(context.problem()), column)), sum));
  }
  const std::optional<F32> scale =
      describe_operand(context.problem(), 1).is_packed ? take_common_scale(b) : std::nullopt;
  Element part = apply(Function::mul, sum, {a[0], b[0]});
  for (size_t i = 1; i < a.size(); ++i) part = combine(Combine::sum, part, apply(Function::mul, sum, {a[i], b[i]}));
  return scale ? Element::of(part.f32() * *scale) : part;
}

/// The sum of the squares of a fused norm's input there, and of the input itself if the norm centers it.
std::vector<Element> moments_of_run(Context& context, std::span<const Rows::Visit> visits, bool is_centered) {
  std::vector<Element> moments;
  for (const Rows::Visit& visit : visits) {
    const F32 x = context.load_norm_input(left_index(visit.index));
    moments = moments.empty()
                  ? std::vector{Element::of(x * x), Element::of(x)}
                  : std::vector{Element::of(fma(x, x, moments[0].f32())), Element::of(moments[1].f32() + x)};
  }
  moments.resize(is_centered ? 2 : 1);
  return moments;
}

void write_matvec(Rows& rows) {
  Context& context = rows.context();
  const Problem& problem = context.problem();
  const DType dtype = problem.node().dtype;
  const DType sum = is_float(dtype) ? DType::f32 : dtype;
  const int columns = columns_together(problem);
  const size_t products = rows.count() * columns;
  const bool is_centered =
      context.fuses_norm() && problem.graph[problem.group.norm.value().norm].as<op::Norm>()->centered;
  const size_t moments = context.fuses_norm() ? (is_centered ? 2 : 1) : 0;
  if (!problem.family().has_register_budget()) rows.prefetch_for_store(columns);
  std::vector<Element> totals =
      rows.reduce_all(Combine::sum, sum, products + moments, [&](std::span<const Rows::Visit> visits) {
        const size_t in_row = visits.size() / rows.count();
        std::vector<Element> parts;
        for (size_t i = 0; i < products; ++i)
          parts.push_back(
              multiply_run(context, visits.subspan(i / columns * in_row, in_row), static_cast<int>(i % columns), sum));
        if (moments > 0)
          std::ranges::copy(moments_of_run(context, visits.first(in_row), is_centered), std::back_inserter(parts));
        return parts;
      });
  std::vector<Element> results;
  for (size_t i = 0; i < products; ++i) {
    if (moments > 0)
      totals[i] = Element::of(totals[i].f32() * context.norm_factor(totals.back().f32(), totals[products].f32()));
    results.push_back(convert(totals[i], dtype));
  }
  rows.store_rows(results, columns);
}

}  // namespace

std::vector<Recipe> matvec_recipes(const Problem& problem) {
  // The space is [batch..., rows, columns, depth], walked as the larger factor lies in memory.
  const int columns = columns_together(problem);
  RowSpace space{problem.node().shape, {}, {problem.node().rank()}, words_in(problem.node().dtype) * columns};
  const bool left_is_larger = problem.now(space.shape[space.shape.size() - 2]) > problem.now(space.shape.back());
  space.shape.back() = space.shape.back() / columns;
  space.shape.push_back(problem.operand(0).shape.back());
  space.strides = problem.operand_strides(left_is_larger ? 0 : 1);
  if (!left_is_larger) std::swap(space.strides[space.strides.size() - 2], space.strides.back());
  space.strides.insert(space.strides.end() - (left_is_larger ? 1 : 2), 0);
  // All of a thread's results must be of one row.
  const bool fuses_norm = problem.group.norm && !left_is_larger && problem.node().rank() == 2 && space.strides[1] != 0;
  if (fuses_norm) space.state_words += 2;
  std::vector<Recipe> recipes = row_recipes(problem, space, write_matvec);
  // A dynamic size may change which factor is larger, and a shader is kept under its recipe's name.
  for (Recipe& recipe : recipes) {
    recipe.stages[0].fuses_norm = fuses_norm;
    recipe.stages[0].key = left_is_larger ? "left" : "right";
    recipe.flops *= columns;
  }
  return recipes;
}

}  // namespace pumice::kernels

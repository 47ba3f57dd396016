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

void write_matvec(Rows& rows) {
  Context& context = rows.context();
  const DType dtype = context.problem().node().dtype;
  const DType sum = is_float(dtype) ? DType::f32 : dtype;
  std::vector<Element> totals = rows.reduce_runs(Combine::sum, sum, [&](std::span<const Rows::Visit> visits) {
    std::vector<Element> a;
    std::vector<Element> b;
    for (const Rows::Visit& visit : visits) {
      Index left = visit.index;
      Index right = visit.index;
      left.erase(left.end() - 2);
      right.erase(right.end() - 3);
      std::swap(right[right.size() - 2], right.back());
      a.push_back(convert(context.load(0, left), sum));
      b.push_back(convert(context.load(1, right), sum));
    }
    const std::optional<F32> scale =
        describe_operand(context.problem(), 1).is_packed ? take_common_scale(b) : std::nullopt;
    Element part = apply(Function::mul, sum, {a[0], b[0]});
    for (size_t i = 1; i < a.size(); ++i) part = combine(Combine::sum, part, apply(Function::mul, sum, {a[i], b[i]}));
    return scale ? Element::of(part.f32() * *scale) : part;
  });
  for (Element& total : totals) total = convert(total, dtype);
  rows.store_rows(totals);
}

}  // namespace

std::vector<Recipe> matvec_recipes(const Problem& problem) {
  // The space is [batch..., rows, columns, depth], walked as the larger factor lies in memory.
  RowSpace space{problem.node().shape, {}, {problem.node().rank()}, problem.node().dtype == DType::i64 ? 2 : 1};
  space.shape.push_back(problem.operand(0).shape.back());
  const bool left_is_larger =
      problem.now(space.shape[space.shape.size() - 3]) > problem.now(space.shape[space.shape.size() - 2]);
  space.strides = problem.operand_strides(left_is_larger ? 0 : 1);
  if (!left_is_larger) std::swap(space.strides[space.strides.size() - 2], space.strides.back());
  space.strides.insert(space.strides.end() - (left_is_larger ? 1 : 2), 0);
  return row_recipes(problem, space, write_matvec);
}

}  // namespace pumice::kernels

#include "aten/scalar.h"

#include "aten/promotion.h"

namespace pumice::aten {

Scalar Scalar::of_bool(const Expr& holds) { return of_ratio(DType::boolean, {holds}); }
Scalar Scalar::of_integer(const Expr& value) { return of_ratio(DType::i64, {value}); }
Scalar Scalar::of_real(double value) { return {DType::f32, value, formats::to_ratio(value)}; }

Scalar Scalar::of_ratio(DType dtype, const formats::Ratio& value) {
  Scalar scalar{.dtype = dtype, .exact = value};
  if (!value.numerator.is_constant() || !value.denominator.is_constant()) return scalar;
  const int64_t numerator = value.numerator.value();
  scalar.literal = numerator;
  if (is_float(dtype)) scalar.literal = static_cast<double>(numerator) / static_cast<double>(value.denominator.value());
  return scalar;
}

Scalar Scalar::of_element(const Value& element) {
  const DType dtype = is_float(element.dtype()) ? DType::f32 : summed(element.dtype(), /*keep_bool=*/true);
  return {.dtype = dtype, .node = cast(reshape(element, {}), dtype)};
}

Value Scalar::to_value(Graph& graph, DType wanted) const {
  if (literal) return fill(graph, *literal, wanted);
  if (node) return cast(*node, wanted);
  const formats::Ratio& ratio = exact.value();
  if (ratio.is_integer()) return index_value(graph, ratio.numerator, wanted);
  return cast(index_value(graph, ratio.numerator, DType::f32) / index_value(graph, ratio.denominator, DType::f32),
              wanted);
}

}  // namespace pumice::aten

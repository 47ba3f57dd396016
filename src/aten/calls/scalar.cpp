#include "aten/calls/scalar.h"

#include "aten/calls/promotion.h"

namespace pumice::aten {

Scalar Scalar::of_bool(const Expr& holds) { return of_number(formats::Number::of_integer(holds), DType::boolean); }
Scalar Scalar::of_integer(const Expr& value) { return of_number(formats::Number::of_integer(value)); }
Scalar Scalar::of_real(double value) { return of_number(formats::Number::of_float(value)); }

Scalar Scalar::of_number(const formats::Number& value, DType dtype) {
  Scalar scalar{.dtype = value.is_integer() ? dtype : DType::f32, .exact = value};
  if (const std::optional<double> constant = value.constant())
    scalar.literal = value.is_integer() ? Literal(value.integer().value()) : Literal(*constant);
  return scalar;
}

Scalar Scalar::of_element(const Value& element) {
  const DType dtype = is_float(element.dtype()) ? DType::f32 : summed(element.dtype(), /*keep_bool=*/true);
  return {.dtype = dtype, .node = cast(reshape(element, {}), dtype)};
}

Value Scalar::to_value(Graph& graph, DType wanted) const {
  if (literal) return fill(graph, *literal, wanted);
  if (node) return cast(*node, wanted);
  const formats::Number& number = exact.value();
  if (number.is_integer()) return index_value(graph, number.integer(), wanted);
  if (wanted == DType::boolean) return index_value(graph, number.truth(), wanted);
  if (!is_float(wanted)) return index_value(graph, formats::calculate("trunc", {number}).value().integer(), wanted);
  return cast(bitcast(index_value(graph, number.float32_bits(), DType::i32), DType::f32), wanted);
}

}  // namespace pumice::aten

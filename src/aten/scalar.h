// Python numbers in a graph: literals, functions of the sizes, and elements taken from tensors.
#pragma once

#include <optional>

#include "formats/ratio.h"
#include "graph/build.h"

namespace pumice::aten {

/// It has at least one of its three forms.
struct Scalar {
  DType dtype;  ///< bool, int64 or float32.
  std::optional<Literal> literal;
  std::optional<formats::Ratio> exact;  ///< In terms of the symbols.
  std::optional<Value> node;            ///< 0-d, of `dtype`.
  /// If it is a size times a float: the two, since rounding the product needs care (see rounding.h).
  struct Scaling {
    Expr size;
    double factor;
  };
  std::optional<Scaling> scaling;

  static Scalar of_bool(const Expr& holds);
  static Scalar of_integer(const Expr& value);
  static Scalar of_real(double value);
  static Scalar of_ratio(DType dtype, const formats::Ratio& value);
  /// What `element.item()` gives.
  static Scalar of_element(const Value& element);

  /// As a 0-d tensor.
  Value to_value(Graph& graph, DType wanted) const;
};

}  // namespace pumice::aten

// Python numbers in a graph: literals, functions of the sizes, and elements taken from tensors.
#pragma once

#include <memory>
#include <optional>

#include "formats/python_number.h"
#include "graph/build.h"

namespace pumice::aten {

/// It has at least one of its three forms.
struct Scalar {
  DType dtype;  ///< bool, int64, float32 or complex64.
  std::optional<Literal> literal;
  std::optional<formats::Number> exact;  ///< In terms of the symbols.
  std::optional<Value> node;             ///< 0-d, of `dtype`.
  /// Set if `node` comes from float arithmetic, which the device does in float32. If the number becomes a size, the
  /// host repeats that arithmetic in doubles.
  struct Derivation;
  std::shared_ptr<const Derivation> derivation;

  static Scalar of_bool(const Expr& holds);
  static Scalar of_integer(const Expr& value);
  static Scalar of_real(double value);
  /// `dtype` tells a bool from an int.
  static Scalar of_number(const formats::Number& value, DType dtype = DType::i64);
  /// What `element.item()` gives.
  static Scalar of_element(const Value& element);

  /// As a 0-d tensor.
  Value to_value(Graph& graph, DType wanted) const;
};

struct Scalar::Derivation {
  std::string_view function;  ///< As `formats::calculate` names it.
  std::vector<Scalar> operands;
};

}  // namespace pumice::aten

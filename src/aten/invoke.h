// The ATen lowerings by name: for the interpreter, and for the ops of other front ends that ATen has too.
#pragma once

#include <string>

#include "aten/calls/lowering.h"

namespace pumice::aten {

/// "aten.add_.Tensor" as "add_", and "torchvision.nms.default" as "torchvision.nms".
std::string without_overload(std::string_view op);
/// By such a name; null if there is none.
Lower find_lowering(std::string_view name);
/// An argument that holds no reference and no complex number.
Item literal_item(const formats::Argument& argument);

/// An argument for `invoke`.
struct Given {
  // NOLINTBEGIN(google-explicit-constructor)
  Given(const Value& tensor);
  Given(const std::optional<Value>& tensor);
  Given(const std::vector<Value>& tensors);
  Given(const Expr& size);
  Given(const Shape& sizes);
  Given(int integer);
  Given(int64_t integer);
  Given(double real);
  Given(bool truth);
  Given(std::string text);
  // NOLINTEND(google-explicit-constructor)

  Item item;
};

/// Lowers a call of `op`, such as "aten.gelu.default". The arguments go by position, and the rest take their defaults.
Item invoke(GraphState& graph_state, std::string_view op, std::initializer_list<Given> arguments);

}  // namespace pumice::aten

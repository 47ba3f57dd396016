// The names and defaults of the ops' arguments. Files omit defaults, and some give no names.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "formats/program.h"

namespace pumice::aten {

struct Parameter {
  std::string_view name;
  bool is_out = false;            ///< The result is written into it.
  std::string_view default_text;  ///< Empty if the argument is required.
};

/// The parameters of an overload such as "aten.add.Tensor", if it is in the table.
std::optional<std::vector<Parameter>> find_signature(std::string_view op);
formats::Argument parse_default(std::string_view text);

}  // namespace pumice::aten

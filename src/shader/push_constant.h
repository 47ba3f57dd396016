// What each word of a shader's push constants holds. The planner fills them in for each dispatch.
#pragma once

#include <variant>

#include "expr/expr.h"

namespace pumice::shader {
namespace push {

/// The low 32 bits of an expression of the symbols.
struct Size {
  Expr value;
  bool operator==(const Size&) const = default;
};

/// Where a view or a part of a concat begins in an allocation. Kernels that differ only in this share a pipeline.
struct ViewOffset {
  int allocation;
  Expr value;
  bool operator==(const ViewOffset&) const = default;
};

/// One of the stage's own arguments.
struct Argument {
  int position;
  bool operator==(const Argument&) const = default;
};

/// Which of the dispatch's repeats this is.
struct Repeat {
  bool operator==(const Repeat&) const = default;
};

/// The range of workgroups that this dispatch covers.
struct FirstGroup {
  bool operator==(const FirstGroup&) const = default;
};
struct EndGroup {
  bool operator==(const EndGroup&) const = default;
};

/// Where one of the shader's tensors begins in its binding, in units of 16 bytes.
struct BindingOffset {
  size_t tensor;
  bool operator==(const BindingOffset&) const = default;
};

}  // namespace push

using PushConstant = std::variant<push::Size, push::ViewOffset, push::Argument, push::Repeat, push::FirstGroup,
                                  push::EndGroup, push::BindingOffset>;

}  // namespace pumice::shader

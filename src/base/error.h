#pragma once

#include <fmt/core.h>

#include "pumice/error.h"

namespace pumice {

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);

/// Throws an `Error` with a formatted message.
template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, format, fmt::make_format_args(args...));
}

/// Throws `ErrorKind::internal` unless an invariant of our own code holds.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(ErrorKind::internal, "internal error: expected that {}", invariant);
}

}  // namespace pumice

// The Python text in a .pt2 file: sizes as SymPy writes them, `Add(Symbol('s0'), Integer(1))`, and guards on the
// inputs, `L['x'].size()[0] % 2 == 0`.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "expr/expr.h"

namespace pumice::formats {

/// The value of each name: a symbol's ("s0"), or a source's ("L['x'].size()[0]").
using SizeNames = std::map<std::string, Expr, std::less<>>;

/// Gives nothing if the text is malformed, or uses an unknown name or function, or has no integer value.
std::optional<Expr> parse_size(std::string_view text, const SizeNames& names);

}  // namespace pumice::formats

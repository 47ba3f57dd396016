#include "base/printable.h"

#include <fmt/format.h>

#include <algorithm>

namespace pumice {

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; })) return std::string(text);
  // fmt's debug format also adds quotes, and escapes quotes and backslashes. That part is undone.
  const std::string quoted = fmt::format("{:?}", text);
  std::string result;
  for (size_t at = 1; at + 1 < quoted.size(); ++at) {
    if (quoted[at] == '\\' && (quoted[at + 1] == '\\' || quoted[at + 1] == '"')) ++at;
    result += quoted[at];
  }
  return result;
}

}  // namespace pumice

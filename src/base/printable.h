#pragma once

#include <string>
#include <string_view>

namespace pumice {

/// `text` as one line of valid UTF-8, with control characters and invalid bytes escaped as in `\n` and `\x1b`.
/// Backslashes stay as they are, so escaping twice changes nothing more.
std::string printable(std::string_view text);

}  // namespace pumice

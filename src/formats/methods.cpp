#include "formats/methods.h"

#include <algorithm>

#include "base/error.h"

namespace pumice::formats {

const std::string& choose_method(const std::vector<std::string>& names, const std::string& wanted) {
  if (names.empty()) fail(ErrorKind::invalid_file, "it has no method");
  if (wanted.empty() || (wanted == "forward" && names == std::vector<std::string>{"model"})) return names[0];
  if (const auto found = std::ranges::find(names, wanted); found != names.end()) return *found;
  std::string known;
  for (const std::string& name : names) known += (known.empty() ? "" : ", ") + name;
  fail(ErrorKind::invalid_argument, "it has no method '{}'; it has: {}", wanted, known);
}

}  // namespace pumice::formats

#include "base/error.h"

#include "base/printable.h"

namespace pumice {

Error::~Error() = default;

// The arguments may come from a file. A message of several lines must be thrown as an `Error` of printable parts.
void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, printable(fmt::vformat(format, args)));
}

}  // namespace pumice

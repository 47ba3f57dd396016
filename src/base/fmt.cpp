// The compiled part of fmt, so that no program needs fmt's shared library. Header-only mode would build this again in
// every file.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace pumice {

// Taking a function's address makes the compiler emit it, as a weak symbol that gives way to a program's own fmt.
struct FmtFunctions {
  std::string (*format)(fmt::string_view, fmt::format_args) = fmt::vformat;
  void (*print)(fmt::string_view, fmt::format_args) = fmt::vprint;
  void (*print_to)(std::FILE*, fmt::string_view, fmt::format_args) = fmt::vprint;
#if FMT_VERSION >= 110000
  void (*print_buffered)(std::FILE*, fmt::string_view, fmt::format_args) = fmt::vprint_buffered;
  void (*report_error)(const char*) = fmt::report_error;
#endif
  // For debug builds.
#if FMT_VERSION >= 120000
  void (*assert_fail)(const char*, int, const char*) = fmt::assert_fail;
#else
  void (*assert_fail)(const char*, int, const char*) = fmt::detail::assert_fail;
#endif
};
extern const FmtFunctions fmt_functions;
const FmtFunctions fmt_functions;

}  // namespace pumice

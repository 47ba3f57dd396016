#include "aten/calls/signature.h"

#include <algorithm>
#include <locale>
#include <sstream>
#include <string>

namespace pumice::aten {
namespace {

/// Sorted lines of the form "aten.add.out self other alpha=1 out!".
constexpr std::string_view table[] = {
// NOLINT(modernize-avoid-c-arrays): too long for deduction.
#include "aten/calls/signatures.inc"
};

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string_view op_of(std::string_view line) { return take_until(line, ' '); }

template <class Number>
Number parse_number(std::string_view text) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  Number number{};
  stream >> number;
  return number;
}

}  // namespace

std::optional<std::vector<Parameter>> find_signature(std::string_view op) {
  const std::string_view* found = std::ranges::lower_bound(table, op, {}, op_of);
  if (found == std::end(table) || op_of(*found) != op) return std::nullopt;
  std::string_view rest = *found;
  take_until(rest, ' ');
  std::vector<Parameter> parameters;
  while (!rest.empty()) {
    std::string_view word = take_until(rest, ' ');
    std::string_view name = take_until(word, '=');
    const bool is_out = name.ends_with('!');
    if (is_out) name.remove_suffix(1);
    parameters.push_back({name, is_out, word});
  }
  return parameters;
}

formats::Argument parse_default(std::string_view text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return {text == "True"};
  if (text == "int64") return {DType::i64};
  if (text == "float32") return {DType::f32};
  if (text.starts_with('\'')) return {std::string(text.substr(1, text.size() - 2))};
  if (text.starts_with('[')) {
    std::vector<formats::Argument> items;
    for (text = text.substr(1, text.size() - 2); !text.empty();) items.push_back(parse_default(take_until(text, ',')));
    return {std::move(items)};
  }
  if (text.find_first_of(".e") != std::string_view::npos) return {parse_number<double>(text)};
  return {parse_number<int64_t>(text)};
}

}  // namespace pumice::aten

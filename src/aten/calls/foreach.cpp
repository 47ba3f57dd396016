#include "aten/calls/foreach.h"

#include <algorithm>
#include <map>

#include "aten/calls/signature.h"
#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

using List = std::vector<formats::Argument>;

/// An overload that takes the same arguments, in the same order. Lowerings take a number for any tensor.
std::string ordinary_op(std::string name) {
  static const std::map<std::string, std::string> renamed{
      {"maximum_", "clamp_min_"}, {"minimum_", "clamp_max_"}, {"norm", "linalg_vector_norm"}};
  if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
  for (const char* overload : {"default", "Tensor", "Tensor_Tensor"}) {
    if (std::string op = fmt::format("aten.{}.{}", name, overload); find_signature(op)) return op;
  }
  refuse("no such op in Pumice");
}

}  // namespace

std::optional<std::vector<formats::Call>> expand_foreach(const formats::Call& call) {
  constexpr std::string_view prefix = "aten._foreach_";
  if (!call.op.starts_with(prefix)) return std::nullopt;
  const std::string op = ordinary_op(call.op.substr(prefix.size(), call.op.rfind('.') - prefix.size()));
  const auto is_list = [](const formats::Argument& argument) { return argument.as<List>() != nullptr; };
  const auto first_list = std::ranges::find_if(call.arguments, is_list);
  std::vector<formats::Call> calls(first_list != call.arguments.end() ? first_list->as<List>()->size() : 0,
                                   {.op = op, .module = call.module});
  for (size_t i = 0; i < calls.size(); ++i) {
    for (size_t k = 0; k < call.arguments.size(); ++k) {
      const formats::Argument& argument = call.arguments[k];
      const std::string& name = call.names.at(k);
      if (name == "scalars" && !is_list(argument)) refuse("numbers in a tensor; pass them as a list");
      calls[i].arguments.push_back(is_list(argument) ? argument.as<List>()->at(i) : argument);
      calls[i].names.push_back(name == "alpha" || name == "dtype" ? name : "");
    }
    if (!call.results.empty() && is_list(call.results[0])) calls[i].results = {call.results[0].as<List>()->at(i)};
  }
  return calls;
}

}  // namespace pumice::aten

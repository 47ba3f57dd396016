#include "aten/invoke.h"

#include <unordered_map>

#include "aten/calls/signature.h"
#include "aten/executorch/lowerings.h"
#include "front_ends.h"

namespace pumice::aten {
namespace {

using Table = std::unordered_map<std::string_view, Lower>;

Table all_lowerings() {
  Table table;
  for (const auto family :
       {activation_lowerings,     arithmetic_lowerings, assertion_lowerings,   attention_lowerings,
        complex_lowerings,        control_lowerings,    convolution_lowerings, creation_lowerings,
        einsum_lowerings,         fourier_lowerings,    indexing_lowerings,    joining_lowerings,
        linear_algebra_lowerings, loss_lowerings,       matrix_lowerings,      normalization_lowerings,
        number_lowerings,         pooling_lowerings,    quantized_lowerings,   random_lowerings,
        recurrent_lowerings,      reduction_lowerings,  region_lowerings,      resize_lowerings,
        sampling_lowerings,       scatter_lowerings,    sorting_lowerings,     special_lowerings,
        strided_lowerings,        unary_lowerings,      view_lowerings})
    add_family(table, family());
  if constexpr (reads_pte) {
    add_family(table, executorch::fused_lowerings());
    add_family(table, executorch::fused_quantized_lowerings());
  }
  if constexpr (reads_xnnpack) add_family(table, executorch::xnnpack_lowerings());
  return table;
}

}  // namespace

std::string without_overload(std::string_view op) {
  const std::string_view name = op.substr(0, op.find('.', op.find('.') + 1));
  return std::string(name.starts_with("aten.") ? name.substr(5) : name);
}

Lower find_lowering(std::string_view name) {
  // Never destroyed, since a thread may be loading a model while the process exits.
  static const Table& table = *new Table(all_lowerings());
  const auto found = table.find(name);
  return found != table.end() ? found->second : nullptr;
}

Item literal_item(const formats::Argument& argument) {
  if (const auto* truth = argument.as<bool>()) return Scalar::of_bool(*truth ? 1 : 0);
  if (const auto* integer = argument.as<int64_t>()) return Scalar::of_integer(*integer);
  if (const auto* real = argument.as<double>()) return Scalar::of_real(*real);
  if (const auto* unusable = argument.as<formats::Unusable>()) return *unusable;
  if (const auto* elements = argument.as<std::vector<formats::Argument>>()) {
    Item::List items;
    for (const formats::Argument& element : *elements) items.push_back(literal_item(element));
    return items;
  }
  Item item;
  if (const auto* text = argument.as<std::string>()) item.content = *text;
  if (const auto* dtype = argument.as<DType>()) item.content = *dtype;
  if (const auto* block = argument.as<std::shared_ptr<const formats::Block>>()) item.content = block->get();
  return item;
}

Given::Given(const Value& tensor) : item(tensor) {}
Given::Given(const std::optional<Value>& tensor) : item(tensor ? Item(*tensor) : Item()) {}
Given::Given(const std::vector<Value>& tensors) : item(tensors) {}
Given::Given(const Expr& size) : item(Scalar::of_integer(size)) {}
Given::Given(const Shape& sizes) {
  Item::List items;
  for (const Expr& size : sizes) items.emplace_back(Scalar::of_integer(size));
  item = items;
}
Given::Given(int integer) : Given(Expr(integer)) {}
Given::Given(int64_t integer) : Given(Expr(integer)) {}
Given::Given(double real) : item(Scalar::of_real(real)) {}
Given::Given(bool truth) : item(Scalar::of_bool(truth ? 1 : 0)) {}
Given::Given(std::string text) { item.content = std::move(text); }

Item invoke(GraphState& graph_state, std::string_view op, std::initializer_list<Given> arguments) {
  const std::string name = without_overload(op);
  const std::optional<std::vector<Parameter>> parameters = find_signature(op);
  const Lower lowering = find_lowering(name);
  ensure(parameters && lowering != nullptr, "an op that is invoked has a signature and a lowering");
  std::vector<Call::Argument> bound;
  for (const Parameter& parameter : parameters.value()) {
    const bool is_given = bound.size() < arguments.size();
    bound.push_back({parameter.name, is_given ? arguments.begin()[bound.size()].item
                                              : literal_item(parse_default(parameter.default_text))});
  }
  Call call(graph_state, name, std::move(bound), {});
  return lowering(call);
}

}  // namespace pumice::aten

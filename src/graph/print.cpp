#include <array>

#include "base/error.h"
#include "graph/graph.h"

namespace pumice {
namespace {

std::string axes_text(const std::vector<int>& axes) { return to_string(Shape(axes.begin(), axes.end())); }

std::string_view combine_text(Combine combine) {
  constexpr std::array<std::string_view, 4> names{"sum", "product", "min", "max"};
  return names.at(static_cast<size_t>(combine));
}

std::string attributes(const Node& node) {
  if (const auto* fill = node.as<op::Fill>()) return fmt::format("{}", to_double(fill->value));
  if (const auto* view = node.as<op::View>()) {
    if (view->conditions.empty()) return to_string(view->index);
    return fmt::format("{} if {} >= 0 else {}", to_string(view->index), to_string(view->conditions),
                       to_double(view->fill));
  }
  if (node.is<op::IndexValue, op::Gather>()) return to_string(expressions_of(node.op));
  if (const auto* stored = node.as<op::Materialize>()) return axes_text(stored->order);
  if (const auto* concat = node.as<op::Concat>()) return axes_text({concat->axis});
  if (const auto* softmax = node.as<op::Softmax>()) return axes_text({softmax->axis});
  if (const auto* norm = node.as<op::Norm>()) return axes_text(norm->axes);
  if (const auto* reduce = node.as<op::Reduce>()) {
    return fmt::format("{} {}", combine_text(reduce->combine), axes_text(reduce->axes));
  }
  if (const auto* conv = node.as<op::Conv>()) {
    return fmt::format("stride {} padding {} groups {}", to_string(to_shape(conv->stride)),
                       to_string(to_shape(conv->padding)), conv->groups);
  }
  return "";
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    text += fmt::format("%{}: {}{} = {}", id, name_of(node.dtype), to_string(node.shape), name_of(node.op));
    for (const NodeId input : node.inputs) text += fmt::format(" %{}", input);
    if (const std::string more = attributes(node); !more.empty()) text += " " + more;
    text += node.origin.empty() ? "\n" : "  # " + node.origin + "\n";
  }
  for (const Port& output : graph.outputs) text += fmt::format("output %{}\n", output.node);
  return text;
}

}  // namespace pumice

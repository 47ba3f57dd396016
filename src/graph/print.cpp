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

std::string sizes_text(const std::vector<int64_t>& sizes) { return to_string(to_shape(sizes)); }
std::string flag(bool is_set, std::string_view name) { return is_set ? fmt::format(" {}", name) : ""; }

std::string literal_text(const Literal& literal) {
  return std::visit([](auto value) { return fmt::format("{}", value); }, literal);
}

// One overload for each primitive, so that a new one cannot be forgotten. Each attribute starts with a space.
std::string attributes(const op::Input& op) { return fmt::format(" {}", op.position); }
std::string attributes(const op::State& op) { return fmt::format(" {}", op.position); }
std::string attributes(const op::Constant& /*op*/) { return ""; }
std::string attributes(const op::Fill& op) { return " " + literal_text(op.value); }
std::string attributes(const op::IndexValue& op) { return " " + op.expression.str(); }
std::string attributes(const op::Elementwise& /*op*/) { return ""; }
std::string attributes(const op::Materialize& op) { return op.order.empty() ? "" : " order " + axes_text(op.order); }
std::string attributes(const op::Concat& op) { return fmt::format(" axis {}", op.axis); }
std::string attributes(const op::Matmul& op) { return flag(op.has_centered_columns, "centered columns"); }
std::string attributes(const op::Nms& op) { return fmt::format(" threshold {}", op.threshold); }
std::string attributes(const op::Fft& op) { return flag(op.inverse, "inverse"); }
std::string attributes(const op::Carried& op) { return fmt::format(" loop {} slot {}", op.loop, op.slot); }
std::string attributes(const op::Final& /*op*/) { return ""; }
std::string attributes(const op::Scan& op) { return fmt::format(" {} axis {}", combine_text(op.combine), op.axis); }
std::string attributes(const op::ArgSort& op) {
  return fmt::format(" axis {}{}", op.axis, flag(op.descending, "descending"));
}
std::string attributes(const op::Softmax& op) { return fmt::format(" axis {}{}", op.axis, flag(op.logarithm, "log")); }
std::string attributes(const op::Reduce& op) {
  return fmt::format(" {} axes {}", combine_text(op.combine), axes_text(op.axes));
}
std::string attributes(const op::ArgReduce& op) { return attributes(op::Reduce{op.combine, op.axes}); }

std::string attributes(const op::View& op) {
  const std::string padding = fmt::format(" if {} >= 0 else {}", to_string(op.conditions), literal_text(op.fill));
  return " " + to_string(op.index) + (op.conditions.empty() ? "" : padding) +
         (op.inverse ? " inverse " + to_string(*op.inverse) : "");
}

std::string attributes(const op::Recurrence& op) {
  constexpr std::array<std::string_view, 4> cells{"lstm", "gru", "tanh", "relu"};
  return fmt::format(" {}{}", cells.at(static_cast<size_t>(op.cell)), flag(op.is_stacked, "stacked"));
}

std::string attributes(const op::Loop& op) {
  return fmt::format(" {}{}", op.loop, op.most_rounds ? " rounds " + op.most_rounds->str() : "");
}

std::string attributes(const op::Packed& op) {
  return (op.nibble_base ? fmt::format(" nibbles from {}", *op.nibble_base) : "") + flag(op.is_factor, "factor");
}

std::string attributes(const op::Gather& op) {
  std::string index;
  for (const std::optional<Expr>& position : op.index)
    index += (index.empty() ? "" : ", ") + (position ? position->str() : "?");
  return " [" + index + "]";
}

std::string attributes(const op::Scatter& op) {
  return fmt::format(" {}{}", op.combine ? combine_text(*op.combine) : "replace", flag(op.in_place, "in place"));
}

std::string attributes(const op::Conv& op) {
  return fmt::format(" stride {} padding {} dilation {} groups {}{}", sizes_text(op.stride), sizes_text(op.padding),
                     sizes_text(op.dilation), op.groups, flag(op.transposed, "transposed"));
}

std::string attributes(const op::Norm& op) {
  return fmt::format(" axes {} epsilon {}{}", axes_text(op.axes), op.epsilon, flag(op.centered, "centered"));
}

std::string attributes(const op::Attention& op) {
  return fmt::format(" scale {}{}{}{}{}{}", op.scale, flag(op.causal, "causal"), flag(op.has_mask, "mask"),
                     flag(op.has_hint, "hint"), flag(op.empty_gives_nan, "empty gives nan"),
                     op.replacing_limit ? fmt::format(" replaced up to {}", *op.replacing_limit) : "");
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  for (size_t id = 0; id < graph.symbols.size(); ++id) {
    const Symbol& symbol = graph.symbols[id];
    text += fmt::format("symbol s{}: {} from {}{}{}\n", id, symbol.name, symbol.range.low,
                        symbol.range.high < Range::unbounded ? fmt::format(" to {}", symbol.range.high) : "",
                        symbol.source ? fmt::format(" = %{}", *symbol.source) : "");
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    text += fmt::format("%{}: {}{} = {}", id, name_of(node.dtype), to_string(node.shape), name_of(node.op));
    for (const NodeId input : node.inputs) text += fmt::format(" %{}", input);
    text += std::visit([](const auto& op) { return attributes(op); }, node.op);
    text += node.origin.empty() ? "\n" : "  # " + node.origin + "\n";
  }
  for (const Port& output : graph.outputs) text += fmt::format("output %{}\n", output.node);
  for (const StateSlot& state : graph.states) text += fmt::format("state %{} becomes %{}\n", state.node, state.updated);
  for (const Check& check : graph.checks) text += fmt::format("check %{}\n", check.holds);
  return text;
}

}  // namespace pumice

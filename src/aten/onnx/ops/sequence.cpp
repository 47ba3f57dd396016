// Joining tensors, and sequences of them whose length is known at load.
#include <algorithm>

#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

constexpr int64_t longest_sequence = 4096;

Results sequence_of(std::vector<Value> items) {
  if (std::ssize(items) > longest_sequence) refuse("a sequence of more than {} tensors", longest_sequence);
  return Operand::of_sequence(std::move(items));
}

Results concatenate(NodeCall& call) {
  std::vector<Value> parts = call.op() == "Concat" ? call.tensors() : call.operand(0).sequence();
  const bool stacks = call.flag("new_axis");
  const int axis = call.axis(parts.at(0).rank() + (stacks ? 1 : 0));
  // Exports leave empty vectors among tensors of any rank.
  const Value first = parts[0];
  if (!stacks) std::erase_if(parts, [](const Value& part) { return part.shape() == Shape{0}; });
  if (parts.empty()) return first;
  if (!stacks && parts.size() > 1) call.growing_sizes.push_back(parts[0].size(axis));
  Shape shape = parts[0].shape();
  for (const Value& part : parts) {
    for (int d = 0; d < std::ssize(shape); ++d) {
      if (part.size(d).atom_count() < shape[d].atom_count()) shape[d] = part.size(d);
    }
  }
  for (Value& part : parts) part = with_shape(call, part, stacks ? shape : with_size(shape, axis, part.size(axis)));
  return stacks ? stacked(parts, axis) : concat(parts, axis);
}

ptrdiff_t position_in(NodeCall& call, size_t input, int64_t length, int64_t last) {
  const double given = call.has(input) ? call.constant(input) : static_cast<double>(last);
  const double position = given < 0 ? given + static_cast<double>(length) : given;
  if (!(position >= 0 && position <= static_cast<double>(last)))
    refuse("the position {} in a sequence of {}", given, length);
  return static_cast<ptrdiff_t>(position);
}

Results item_of(NodeCall& call) {
  std::vector<Value> items = call.operand(0).sequence();
  const int64_t length = std::ssize(items);
  if (call.op() == "SequenceLength") return fill(call.graph, length, DType::i64);
  if (call.op() == "SequenceAt") return items[position_in(call, 1, length, length - 1)];
  if (call.op() == "SequenceErase")
    items.erase(items.begin() + position_in(call, 1, length, length - 1));
  else
    items.insert(items.begin() + position_in(call, 2, length, length), call.tensor(1));
  return sequence_of(items);
}

Results split_to_sequence(NodeCall& call) {
  const Value x = call.tensor(0);
  const int axis = call.axis(x.rank(), 0);
  Shape lengths = call.has(1) ? call.sizes(1) : Shape{1};
  if (!call.has(1) || call.tensor(1).rank() == 0) {
    const Expr chunk = max(lengths.at(0), 1), count = ceil_div(x.size(axis), chunk);
    if (!count.is_constant() || count.value() > longest_sequence)
      refuse("a sequence that is very long, or whose length varies");
    lengths.assign(count.value(), chunk);
    if (!lengths.empty()) lengths.back() = x.size(axis) - chunk * (count - 1);
  }
  Expr start = 0;
  for (Expr& length : lengths) start = start + (length = valid_size(call, length));
  const Value whole = with_shape(call, x, with_size(x.shape(), axis, start));
  const bool keeps = call.flag("keepdims", true) || call.has(1);
  std::vector<Value> parts;
  start = 0;
  for (const Expr& length : lengths) {
    parts.push_back(keeps ? slice(whole, axis, start, length) : element_at(whole, axis, start));
    start = start + length;
  }
  return sequence_of(parts);
}

Results construct(NodeCall& call) {
  call.ignore({"dtype"});
  return sequence_of(call.has(0) ? call.tensors() : std::vector<Value>());
}

/// An optional value is the value itself, or one that was left out.
Results optional_value(NodeCall& call) {
  call.ignore({"type"});
  call.ignore_input(0);
  if (call.op() == "OptionalHasElement") return fill(call.graph, int64_t{call.has(0)}, DType::boolean);
  return call.has(0) || call.op() != "Optional" ? call.operand(0) : Operand();
}

}  // namespace

NodeLowerings sequence_nodes() {
  return {
      {"Concat ConcatFromSequence", concatenate},
      {"SequenceLength SequenceAt SequenceErase SequenceInsert", item_of},
      {"SplitToSequence", split_to_sequence},
      {"SequenceConstruct SequenceEmpty", construct},
      {"Optional OptionalHasElement OptionalGetElement", optional_value},
  };
}

}  // namespace pumice::aten::onnx

#include <algorithm>

#include "graph/quantized.h"
#include "passes/passes.h"

namespace pumice::passes {
namespace {

Shape operator+(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Shape part(const Shape& shape, size_t begin, size_t count) {
  return {shape.begin() + static_cast<ptrdiff_t>(begin), shape.begin() + static_cast<ptrdiff_t>(begin + count)};
}

/// `before..., first, first + 1, ..., after...`, with `count` in the middle.
std::vector<int> order(std::vector<int> before, int first, size_t count, const std::vector<int>& after = {}) {
  for (size_t i = 0; i < count; ++i) before.push_back(first + static_cast<int>(i));
  before.insert(before.end(), after.begin(), after.end());
  return before;
}

/// For each node, whether it is an input seen through pointwise work alone, and so still has the caller's layout.
std::vector<bool> find_raw_inputs(const Graph& graph, const std::vector<bool>& known) {
  std::vector<bool> raw(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    raw[id] = node.is<op::Input>() || (node.is<op::Elementwise, op::View, op::Concat, op::Gather>() && !known[id] &&
                                       std::all_of(node.inputs.begin(), node.inputs.end(),
                                                   [&](NodeId input) { return raw[input] || known[input]; }));
  }
  return raw;
}

class Convolution {
 public:
  Convolution(const Node& node, const Value& x, const Value& weight)
      : op_(*node.as<op::Conv>()),
        x_(x),
        shape_(node.shape),
        spatial_(shape_.size() - 2),
        output_(part(shape_, 2, spatial_)),
        kernel_(part(weight.shape(), 2, spatial_)),
        inputs_(x.size(1) / op_.groups),
        outputs_(shape_[1] / op_.groups) {
    weight_ = op_.transposed ? transpose(reshape(weight, Shape{op_.groups, inputs_, outputs_} + kernel_), 1, 2)
                             : reshape(weight, Shape{op_.groups, outputs_, inputs_} + kernel_);
  }

  Value lower(bool raw_input, bool known_weight) {
    if (only_scales_channels()) return x_ * reshape(weight_, Shape{shape_[1]} + Shape(spatial_, 1));
    const bool few_channels = proves_less_equal(x_.size(1), 7);
    if (raw_input && !few_channels && element_count(kernel_) != 1) x_ = materialize(x_, order({0}, 2, spatial_, {1}));
    // Tiles of a matmul would be mostly empty.
    if (op_.groups > 1 && proves_less_equal(outputs_, 3)) return as_reduction(known_weight);
    if (taps_do_not_overlap()) return as_matmul_and_shuffle();
    return as_matmul(raw_input && few_channels);
  }

 private:
  /// XNNPACK's exporter writes a batch norm in this way.
  bool only_scales_channels() const {
    const auto all_are = [](const std::vector<int64_t>& values, int64_t wanted) {
      return std::ranges::count(values, wanted) == std::ssize(values);
    };
    return inputs_ == 1 && element_count(kernel_) == 1 && x_.shape() == shape_ && all_are(op_.stride, 1) &&
           all_are(op_.padding, 0);
  }

  op::View tap(const Expr& batch, const Expr& channel, const Index& output, const Index& tap) const {
    op::View map{{batch, channel}};
    for (size_t d = 0; d < spatial_; ++d) {
      Expr position = output[d] * op_.stride[d] + tap[d] * op_.dilation[d] - op_.padding[d];
      if (op_.transposed) {
        // Whole strides are added first, so that the division meets no negative number.
        const Expr margin = (kernel_[d] - 1) * op_.dilation[d] + std::abs(op_.padding[d]);
        const Expr scaled = output[d] + op_.padding[d] - tap[d] * op_.dilation[d] + margin * op_.stride[d];
        map.conditions.push_back(-(scaled % op_.stride[d]));
        position = scaled / op_.stride[d] - margin;
      }
      map.index.push_back(position);
      map.conditions.push_back(position);
      map.conditions.push_back(x_.shape()[2 + d] - 1 - position);
    }
    return map;
  }

  Value as_reduction(bool known_weight) const {
    const Shape space = shape_ + Shape{inputs_} + kernel_;
    const Index axes = axes_of(space);
    const Expr& channel = axes[shape_.size()];
    const Index taps = part(axes, shape_.size() + 1, spatial_);
    const Value x =
        view(x_, space, tap(axes[0], axes[1] / outputs_ * inputs_ + channel, part(axes, 2, spatial_), taps));
    Value weight =
        reshape(permute(weight_, order({}, 2, spatial_ + 1, {0, 1})), Shape{inputs_} + kernel_ + Shape{shape_[1]});
    if (known_weight || is_packed_weight(weight)) weight = packed_weight(weight);
    weight = view(weight, space, {Index{channel} + taps + Index{axes[1]}});
    const DType sum = is_float(x.dtype()) ? DType::f32 : x.dtype();
    const std::vector<int> walked = order({}, static_cast<int>(shape_.size()), spatial_ + 1);
    return cast(reduce(cast(x, sum) * cast(weight, sum), Combine::sum, walked), x.dtype());
  }

  /// The summed dimension runs in the order of x's memory: channels fastest, unless `channels_first`.
  Value as_matmul(bool channels_first) const {
    const Shape rows = Shape{shape_[0]} + output_;
    const Shape depth = channels_first ? Shape{inputs_} + kernel_ : kernel_ + Shape{inputs_};
    const Shape space{op_.groups, element_count(rows), element_count(depth)};
    const Index axes = axes_of(space);
    const Index row = unflatten(axes[1], rows);
    const Index deep = unflatten(axes[2], depth);
    const Expr channel = axes[0] * inputs_ + (channels_first ? deep.front() : deep.back());
    const Value a =
        view(x_, space, tap(row[0], channel, part(row, 1, spatial_), part(deep, channels_first ? 1 : 0, spatial_)));
    const Value b =
        permute(weight_, channels_first ? order({0, 2}, 3, spatial_, {1}) : order({0}, 3, spatial_, {2, 1}));
    const Value product =
        reshape(matmul(a, reshape(b, {op_.groups, space[2], outputs_})), Shape{op_.groups} + rows + Shape{outputs_});
    return reshape(permute(product, order({1, 0, static_cast<int>(spatial_) + 2}, 2, spatial_)), shape_);
  }

  bool taps_do_not_overlap() const {
    for (size_t d = 0; d < spatial_; ++d) {
      if (kernel_[d] != op_.stride[d] || op_.padding[d] != 0 || op_.dilation[d] != 1 ||
          output_[d] != x_.shape()[2 + d] * op_.stride[d]) {
        return false;
      }
    }
    return op_.transposed && op_.groups == 1;
  }

  /// A transposed convolution in which each input pixel makes its own block of output pixels.
  Value as_matmul_and_shuffle() const {
    const Shape rows = Shape{shape_[0]} + part(x_.shape(), 2, spatial_);
    const Value a = reshape(permute(x_, order({0}, 2, spatial_, {1})), {element_count(rows), inputs_});
    const Value b =
        reshape(permute(weight_, order({0, 2}, 3, spatial_, {1})), {inputs_, element_count(kernel_) * outputs_});
    const auto count = static_cast<int>(spatial_);
    std::vector<int> interleaved{0, 2 * count + 1};
    for (int d = 1; d <= count; ++d) interleaved.insert(interleaved.end(), {d, d + count});
    return reshape(permute(reshape(matmul(a, b), rows + kernel_ + Shape{outputs_}), interleaved), shape_);
  }

  const op::Conv& op_;
  Value x_;
  Shape shape_;
  size_t spatial_;
  Shape output_, kernel_;
  Expr inputs_, outputs_;  ///< Channels in a group.
  Value weight_;           ///< [groups, outputs, inputs, kernel...]
};

}  // namespace

Graph lower_convolutions(const Graph& graph) {
  const std::vector<bool> known = graph.known_at_load();
  const std::vector<bool> raw = find_raw_inputs(graph, known);
  return rewrite(graph, [&](Graph& /*result*/, NodeId id, const std::vector<Value>& operands) -> std::optional<Value> {
    const Node& node = graph[id];
    if (!node.is<op::Conv>() || known[id]) return std::nullopt;
    return Convolution(node, operands[0], operands[1]).lower(raw[node.inputs[0]], known[node.inputs[1]]);
  });
}

}  // namespace pumice::passes

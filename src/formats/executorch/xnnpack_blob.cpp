#include "formats/executorch/xnnpack_blob.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/executorch/xnnpack_values.h"

namespace pumice::formats::executorch {
namespace {

using List = std::vector<Argument>;

constexpr uint32_t no_tensor = UINT32_MAX;
// The flags of nodes.
constexpr uint32_t transposes_second = 1, aligns_corners = 8, keeps_dimensions = 64;

struct PlainOp {
  xnn::Op kind;
  const char* name;
};
// clang-format off
constexpr auto unary_ops = std::to_array<PlainOp>({
    {xnn::Op_Sigmoid, "sigmoid"}, {xnn::Op_Floor, "floor"}, {xnn::Op_Sqrt, "sqrt"}, {xnn::Op_Ceil, "ceil"},
    {xnn::Op_Hardswish, "hardswish"}, {xnn::Op_Negate, "neg"}, {xnn::Op_Square, "square"}, {xnn::Op_Abs, "abs"},
    {xnn::Op_Rsqrt, "rsqrt"}, {xnn::Op_Log, "log"}, {xnn::Op_Gelu, "gelu"}, {xnn::Op_Tanh, "tanh"},
    {xnn::Op_Exp, "exp"}, {xnn::Op_Sin, "sin"}, {xnn::Op_Cos, "cos"}});
constexpr auto binary_ops = std::to_array<PlainOp>({
    {xnn::Op_Add, "add.Tensor"}, {xnn::Op_Subtract, "sub.Tensor"}, {xnn::Op_Multiply, "mul.Tensor"},
    {xnn::Op_Divide, "div.Tensor"}, {xnn::Op_Minimum, "minimum.default"}, {xnn::Op_Maximum, "maximum.default"},
    {xnn::Op_Prelu, "_prelu_kernel.default"}, {xnn::Op_Matmul, "matmul.default"}});
// clang-format on

Argument integers(std::initializer_list<int64_t> items) { return list_of<int64_t>(std::vector(items)); }

void require_only(uint32_t flags, uint32_t known) {
  if ((flags & ~known) != 0)
    fail(ErrorKind::unsupported, "an XNNPACK node has the flags {}, which Pumice does not know", flags);
}

class NodeReader {
 public:
  NodeReader(XnnpackValues& values, Builder& builder, const xnn::Node& node)
      : values_(values), builder_(builder), node_(node) {}

  void read() {
    const xnn::Op kind = node_.op_type();
    if (const auto found = std::ranges::find(unary_ops, kind, &PlainOp::kind); found != unary_ops.end())
      return apply(as<xnn::Unary>(), fmt::format("aten.{}.default", found->name));
    if (const auto found = std::ranges::find(binary_ops, kind, &PlainOp::kind); found != binary_ops.end())
      return binary(as<xnn::Binary>(), fmt::format("aten.{}", found->name));
    switch (kind) {
      case xnn::Op_Clamp:
      case xnn::Op_Convert:
      case xnn::Op_Copy:
        return finish(as<xnn::Unary>().output(), values_.read(as<xnn::Unary>().input()));
      case xnn::Op_Softmax:
        return apply(as<xnn::Unary>(), "aten._softmax.default", {{int64_t{-1}}, {false}});
      case xnn::Op_LeakyRelu:
      case xnn::Op_Elu:
        return apply(as<xnn::WithSlope>(), kind == xnn::Op_Elu ? "aten.elu.default" : "aten.leaky_relu.default",
                     {{double{as<xnn::WithSlope>().slope()}}});
      case xnn::Op_GlobalAverage:
        return global_average(as<xnn::Unary>());
      case xnn::Op_Linear:
        return linear(as<xnn::Linear>());
      case xnn::Op_Convolution:
      case xnn::Op_Depthwise:
      case xnn::Op_Transposed:
        return convolution(as<xnn::Convolution>());
      case xnn::Op_AveragePool:
      case xnn::Op_MaxPool:
        return pooling(as<xnn::Pooling>());
      case xnn::Op_ArgMaxPooling:
        return arg_max_pooling(as<xnn::ArgMaxPooling>());
      case xnn::Op_Resize:
        return resize(as<xnn::Resize>());
      case xnn::Op_Transpose:
        return move(as<xnn::WithList>(), "aten.permute_copy.default",
                    {list_of<int64_t>(numbers_of(as<xnn::WithList>().items()))});
      case xnn::Op_Reshape:
        return reshape(as<xnn::WithList>());
      case xnn::Op_Slice:
        return slice(as<xnn::Slice>());
      case xnn::Op_Pad:
        return pad(as<xnn::Pad>());
      case xnn::Op_Concat2:
      case xnn::Op_Concat3:
      case xnn::Op_Concat4:
        return concat(as<xnn::Concat>(), 2 + kind - xnn::Op_Concat2);
      case xnn::Op_Concat5:
        return concat(as<xnn::Concat>(), 5);
      case xnn::Op_Attention:
        return attention(as<xnn::Attention>());
      default:
        fail(ErrorKind::unsupported, "its XNNPACK delegate has a node of the kind {}, which is newer than Pumice",
             static_cast<int>(kind));
    }
  }

 private:
  /// The verifier has checked the table against the node's kind.
  template <class Table>
  const Table& as() const {
    return required(static_cast<const Table*>(node_.op()));
  }

  Argument call(const std::string& op, List arguments) { return builder_.call(op, std::move(arguments)); }
  Argument on(uint32_t input, const std::string& op, List arguments) {
    arguments.insert(arguments.begin(), values_.read(input));
    return call(op, std::move(arguments));
  }
  Argument optional(uint32_t id, DType dtype) { return id == no_tensor ? Argument() : values_.read(id, dtype); }
  Argument permuted(const Argument& x, std::initializer_list<int64_t> order) {
    return call("aten.permute_copy.default", {x, integers(order)});
  }
  Argument channels_first(uint32_t id) { return permuted(values_.read(id), {0, 3, 1, 2}); }
  Argument channels_last(const Argument& x) { return permuted(x, {0, 2, 3, 1}); }

  void finish(uint32_t output, Argument result) {
    if (const xnn::Bounds* bounds = node_.bounds()) {
      const auto bound = [](float limit) { return std::isinf(limit) ? Argument() : Argument{double{limit}}; };
      if (!std::isinf(bounds->low()) || !std::isinf(bounds->high()))
        result = call("aten.clamp.default", {result, bound(bounds->low()), bound(bounds->high())});
    }
    values_.write(output, result);
  }

  template <class Table>
  void apply(const Table& node, const std::string& op, List arguments = {}) {
    finish(node.output(), on(node.input(), op, std::move(arguments)));
  }
  template <class Table>
  void move(const Table& node, const std::string& op, List arguments) {
    values_.write_moved(node.output(), on(node.input(), op, std::move(arguments)), node.input());
  }

  void binary(const xnn::Binary& node, const std::string& op) {
    const bool is_product = node_.op_type() == xnn::Op_Matmul;
    if (is_product) require_only(node.flags(), transposes_second);
    const DType dtype = values_.real_dtype(node.output());
    Argument second = values_.read(node.second(), dtype);
    if (is_product && node.flags() != 0)
      second = call("aten.transpose_copy.int", {second, {int64_t{-1}}, {int64_t{-2}}});
    finish(node.output(), call(op, {values_.read(node.first(), dtype), second}));
  }

  void linear(const xnn::Linear& node) {
    require_only(node.flags(), transposes_second);
    const DType dtype = values_.real_dtype(node.input());
    const Argument weight = values_.read(node.weight(), dtype);
    const Argument rows = node.flags() != 0 ? permuted(weight, {1, 0}) : weight;
    finish(node.output(), on(node.input(), "aten.linear.default", {rows, optional(node.bias(), dtype)}));
  }

  template <class Table>
  static List window_of(const Argument& image, const Table& node) {
    return {image, integers({node.kernel_height(), node.kernel_width()}),
            integers({node.stride_height(), node.stride_width()}),
            // An average pool leaves these at 0.
            integers({std::max(node.dilation_height(), 1U), std::max(node.dilation_width(), 1U)}),
            integers({node.top(), node.left()}), integers({node.bottom(), node.right()})};
  }

  void convolution(const xnn::Convolution& node) {
    require_only(node.flags(), 0);
    const DType dtype = values_.real_dtype(node.input());
    const Argument weight = values_.read(node.weight(), dtype);
    List arguments = window_of(channels_first(node.input()), node);
    arguments.push_back(node_.op_type() == xnn::Op_Depthwise ? permuted(weight, {3, 0, 1, 2})
                                                             : permuted(weight, {0, 3, 1, 2}));
    arguments.push_back(optional(node.bias(), dtype));
    arguments.push_back({int64_t{node.groups()}});
    if (node_.op_type() == xnn::Op_Transposed) arguments.push_back(integers({node.extra_height(), node.extra_width()}));
    finish(node.output(), channels_last(call("xnnpack.convolution", std::move(arguments))));
  }

  void pooling(const xnn::Pooling& node) {
    require_only(node.flags(), keeps_dimensions);
    const char* op = node_.op_type() == xnn::Op_MaxPool ? "xnnpack.max_pool" : "xnnpack.average_pool";
    finish(node.output(), channels_last(call(op, window_of(channels_first(node.input()), node))));
  }

  void arg_max_pooling(const xnn::ArgMaxPooling& node) {
    const Argument kernel = integers({node.kernel_height(), node.kernel_width()});
    const List window{
        channels_first(node.input()),           kernel, kernel, integers({1, 1}), integers({node.top(), node.left()}),
        integers({node.bottom(), node.right()})};
    finish(node.output(), channels_last(call("xnnpack.max_pool", window)));
    values_.write(node.positions(), channels_last(call("xnnpack.arg_max_pool", window)));
  }

  void global_average(const xnn::Unary& node) {
    const bool keeps = values_.sizes(node.output()).size() == values_.sizes(node.input()).size();
    apply(node, "aten.mean.dim", {integers({-3, -2}), {keeps}, {}});
  }

  void resize(const xnn::Resize& node) {
    require_only(node.flags(), aligns_corners);
    const List arguments{
        channels_first(node.input()), integers({node.height(), node.width()}), {node.flags() != 0}, {}};
    finish(node.output(), channels_last(call("aten.upsample_bilinear2d.vec", arguments)));
  }

  void reshape(const xnn::WithList& node) {
    std::vector<int64_t> sizes = numbers_of(node.items());
    checked_count(sizes);
    std::ranges::replace(sizes, 0, -1);
    move(node, "aten.view_copy.default", {list_of<int64_t>(sizes)});
  }

  void slice(const xnn::Slice& node) {
    const std::vector<int64_t> starts = numbers_of(node.starts()), sizes = numbers_of(node.sizes());
    if (starts.size() != sizes.size()) damaged("a slice has more sizes than offsets, or fewer");
    Argument part = values_.read(node.input());
    for (int64_t d = 0; d < std::ssize(sizes); ++d) {
      // A size of 0 stands for the whole dimension.
      if (sizes[d] != 0) part = call("aten.narrow_copy.default", {part, {d}, {starts[d]}, {sizes[d]}});
    }
    values_.write_moved(node.output(), part, node.input());
  }

  void pad(const xnn::Pad& node) {
    const std::vector<int64_t> before = numbers_of(node.before()), after = numbers_of(node.after());
    if (before.size() != after.size()) damaged("padding has more amounts before than after, or fewer");
    std::vector<int64_t> amounts;
    for (size_t d = before.size(); d-- > 0;) amounts.insert(amounts.end(), {before[d], after[d]});
    apply(node, "aten.constant_pad_nd.default", {list_of<int64_t>(amounts), {double{node.value()}}});
  }

  void concat(const xnn::Concat& node, int count) {
    const std::array ids{node.first(), node.second(), node.third(), node.fourth(), node.fifth()};
    List parts;
    for (const uint32_t id : std::span(ids).first(count)) parts.push_back(values_.read(id));
    finish(node.output(), call("aten.cat.default", {{parts}, {int64_t{static_cast<int32_t>(node.axis())}}}));
  }

  void attention(const xnn::Attention& node) {
    const DType dtype = values_.real_dtype(node.query());
    const Argument query = on(node.query(), "aten.mul.Tensor", {values_.read(node.scale(), dtype)});
    const List arguments{query,
                         values_.read(node.key()),
                         values_.read(node.value()),
                         optional(node.mask(), dtype),
                         {0.0},
                         {false},
                         {1.0},
                         {true}};
    finish(node.output(), call("aten.scaled_dot_product_attention.default", arguments));
  }

  XnnpackValues& values_;
  Builder& builder_;
  const xnn::Node& node_;
};

}  // namespace

std::map<size_t, Argument> read_xnnpack_blob(const Storage& blob, NamedData named, Builder& builder,
                                             const std::function<Argument(size_t position)>& input) {
  XnnpackValues values(blob, std::move(named), builder);
  for (const auto& [id, position] : values.arguments(false)) values.define_stored(id, input(position));
  const auto* nodes = values.graph().nodes();
  for (int64_t i = 0; i < count_of(nodes); ++i) NodeReader(values, builder, table_at(nodes, i)).read();
  std::map<size_t, Argument> outputs;
  for (const auto& [id, position] : values.arguments(true)) outputs[position] = values.stored(id);
  return outputs;
}

}  // namespace pumice::formats::executorch

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "graph/graph.h"

namespace pumice {
namespace {

bool may_equal(const Expr& a, const Expr& b) {
  if (a == b) return true;
  const Range difference = (a - b).range();
  return difference.low <= 0 && difference.high >= 0;
}

bool may_equal(const Shape& a, const Shape& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const Expr& x, const Expr& y) { return may_equal(x, y); });
}

Shape with_last(Shape shape, const Expr& rows, const Expr& columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

class Verifier {
 public:
  Verifier(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  void require(bool holds, const char* what) const {
    if (holds) return;
    std::string operands;
    for (const NodeId id : node_.inputs) {
      operands +=
          fmt::format("{}{}{}", operands.empty() ? "" : ", ", name_of(graph_[id].dtype), to_string(graph_[id].shape));
    }
    fail(ErrorKind::invalid_argument, "{}({}) giving {}{} needs {}", name_of(node_.op), operands, name_of(node_.dtype),
         to_string(node_.shape), what);
  }

  void operator()(const op::Input& /*op*/) const { operands(0); }
  void operator()(const op::State& /*op*/) const { operands(0); }
  void operator()(const op::Fill& /*op*/) const { operands(0); }
  void operator()(const op::IndexValue& /*op*/) const { operands(0); }
  void operator()(const op::Constant& op) const {
    require(op.tensor.dtype() == node_.dtype && to_shape(op.tensor.shape()) == node_.shape, "its tensor's type");
  }

  void operator()(const op::Elementwise& op) const {
    const Function f = op.function;
    operands(operand_count(f));
    for (size_t i = 0; i < node_.inputs.size(); ++i) require(may_equal(in(i).shape, node_.shape), "one shape");
    if (f == Function::real || f == Function::imag)
      return require(in(0).dtype == DType::c64 && node_.dtype == DType::f32, "a complex operand");
    if (f == Function::complex)
      return require(in(0).dtype == DType::f32 && in(1).dtype == DType::f32 && node_.dtype == DType::c64, "float32");
    if (f != Function::select && f != Function::bitcast)
      require(!is_complex(in(0).dtype) && !is_complex(node_.dtype), "real numbers");
    if (f == Function::threefry) require(node_.dtype == DType::i64, "int64");
    if (f == Function::cast) return;
    if (f == Function::bitcast) return require(size_of(in(0).dtype) == size_of(node_.dtype), "types of one size");
    if (traits_of(f).compares) {
      return require(in(0).dtype == in(1).dtype && node_.dtype == DType::boolean, "operands of one dtype");
    }
    if (f == Function::select) require(in(0).dtype == DType::boolean, "a bool condition");
    keeps_dtype(f == Function::select ? 1 : 0);
    if (traits_of(f).domain == FunctionTraits::Domain::floats) floats();
    if (traits_of(f).domain == FunctionTraits::Domain::integers) require(!is_float(node_.dtype), "integers");
  }

  void operator()(const op::View& op) const {
    unary();
    require(op.index.size() == in(0).shape.size(), "a position for each dimension");
  }

  void operator()(const op::Materialize& op) const {
    keeps_type();
    require(op.order.empty() || (op.order.size() == node_.shape.size() && other_axes(op.order, node_.rank()).empty()),
            "an order of all dimensions");
  }

  void operator()(const op::Packed& /*op*/) const { keeps_type(); }

  void operator()(const op::Concat& op) const {
    require(!node_.inputs.empty(), "an operand");
    keeps_dtype();
    axes({op.axis}, node_.rank());
    Expr total = 0;
    for (const NodeId id : node_.inputs) {
      Shape shape = graph_[id].shape;
      require(shape.size() == node_.shape.size(), "one rank");
      total = total + std::exchange(shape[op.axis], node_.shape[op.axis]);
      require(may_equal(shape, node_.shape), "equal sizes off the axis");
    }
    require(may_equal(total, node_.shape[op.axis]), "the sum of the sizes");
  }

  void operator()(const op::Gather& op) const {
    operands(1 + std::count(op.index.begin(), op.index.end(), std::nullopt));
    require(in(0).dtype == node_.dtype && op.index.size() == in(0).shape.size(), "a position for each dimension");
    for (size_t i = 1; i < node_.inputs.size(); ++i) positions(in(i), node_.shape);
  }

  void operator()(const op::Scatter& /*op*/) const {
    operands(3);
    require(node_.rank() == 3 && in(2).rank() == 3 && may_equal(in(0).shape, node_.shape), "rank 3");
    require(in(0).dtype == node_.dtype && in(2).dtype == node_.dtype, "one dtype");
    require(may_equal(in(2).shape, {node_.shape[0], in(2).shape[1], node_.shape[2]}), "equal sizes off the axis");
    positions(in(1), in(2).shape);
  }

  void operator()(const op::Reduce& op) const {
    unary();
    drops(op.axes);
  }

  void operator()(const op::ArgReduce& op) const {
    operands(1);
    require(node_.dtype == DType::i64 && (op.combine == Combine::min || op.combine == Combine::max), "min or max");
    drops(op.axes);
  }

  void operator()(const op::Scan& op) const {
    keeps_type();
    axes({op.axis}, node_.rank());
  }

  void operator()(const op::ArgSort& op) const {
    operands(1);
    axes({op.axis}, node_.rank());
    require(node_.dtype == DType::i64 && in(0).rank() == node_.rank(), "int64 of the same rank");
    require(!proves_less_equal(in(0).shape[op.axis] + 1, node_.shape[op.axis]), "no more positions than elements");
  }

  void operator()(const op::Matmul& /*op*/) const {
    operands(2);
    keeps_dtype();
    require(node_.rank() >= 2 && in(0).rank() >= 2 && node_.dtype != DType::boolean, "matrices of numbers");
    const Expr& depth = in(0).shape.back();
    require(may_equal(in(0).shape, with_last(node_.shape, node_.shape[node_.rank() - 2], depth)) &&
                may_equal(in(1).shape, with_last(node_.shape, depth, node_.shape.back())),
            "matching sizes");
  }

  void operator()(const op::Conv& op) const {
    operands(2);
    keeps_dtype();
    require(node_.rank() >= 3 && in(0).rank() == node_.rank() && in(1).rank() == node_.rank(), "one rank of 3 or more");
    const size_t spatial = node_.shape.size() - 2;
    require(op.stride.size() == spatial && op.padding.size() == spatial && op.dilation.size() == spatial,
            "attributes for each spatial dimension");
    const auto positive = [](int64_t n) { return n > 0; };
    require(op.groups > 0 && std::all_of(op.stride.begin(), op.stride.end(), positive) &&
                std::all_of(op.dilation.begin(), op.dilation.end(), positive),
            "positive groups, strides and dilations");
    const Expr& whole = (op.transposed ? in(0) : node_).shape[1];
    const Expr& grouped = (op.transposed ? node_ : in(0)).shape[1];
    require(may_equal(in(1).shape[0], whole) && may_equal(in(1).shape[1] * op.groups, grouped) &&
                may_equal(whole % op.groups, 0),
            "channels that match its weight and groups");
  }

  void operator()(const op::Softmax& op) const {
    keeps_type();
    floats();
    axes({op.axis}, node_.rank());
  }

  void operator()(const op::Norm& op) const {
    keeps_type();
    floats();
    axes(op.axes, node_.rank());
  }

  void operator()(const op::Attention& op) const {
    require(op.has_mask || !op.has_hint, "a mask for its hint");
    operands(op.has_hint ? 5 : (op.has_mask ? 4 : 3));
    for (size_t i = 0; i < node_.inputs.size(); ++i)
      require(in(i).dtype == (i == op::Attention::hint ? DType::i32 : node_.dtype), "one dtype, and an int32 hint");
    floats();
    require(node_.rank() >= 2 && in(1).rank() == node_.rank(), "one rank of 2 or more");
    const Expr& queries = node_.shape[node_.rank() - 2];
    const Expr& keys = in(1).shape[node_.rank() - 2];
    const Expr& depth = in(1).shape.back();
    require(may_equal(in(0).shape, with_last(node_.shape, queries, depth)) &&
                may_equal(in(1).shape, with_last(node_.shape, keys, depth)) &&
                may_equal(in(2).shape, with_last(node_.shape, keys, node_.shape.back())) &&
                (!op.has_mask || may_equal(in(op::Attention::mask).shape, with_last(node_.shape, queries, keys))),
            "matching sizes");
    Shape runs(node_.shape.begin(), node_.shape.end() - 1);
    runs.back() = ceil_div(queries, op::Attention::hint_run);
    require(!op.has_hint || may_equal(in(op::Attention::hint).shape, runs), "a hint for each run of queries");
  }

  void operator()(const op::Nms& /*op*/) const {
    if (node_.inputs.size() != 2) operands(1);
    require(in(0).dtype == DType::f32 && node_.dtype == DType::boolean && node_.rank() > 0 && in(0).rank() > 1 &&
                (in(0).shape.back() == 4 || in(0).shape.back() == 5) &&
                may_equal({in(0).shape.begin(), in(0).shape.end() - 1}, node_.shape),
            "float32 boxes [..., N, 4]");
    require(node_.inputs.size() == 1 ||
                (in(1).dtype == DType::i32 && may_equal(in(1).shape, {node_.shape.begin(), node_.shape.end() - 1})),
            "an int32 count for each batch");
  }

  void operator()(const op::Fft& /*op*/) const {
    keeps_type();
    require(node_.dtype == DType::c64 && node_.rank() > 0, "complex numbers along a dimension");
  }

  void operator()(const op::Recurrence& op) const {
    operands(op.is_stacked ? 6 : 4);
    keeps_dtype();
    require(node_.dtype == DType::f32 && node_.rank() == 5 && node_.shape[3] == op.parts(), "a float32 state");
    const Expr &layers = node_.shape[0], &steps = node_.shape[1], &batch = node_.shape[2], &width = node_.shape[4];
    require(layers.is_constant() && width.is_constant(), "a fixed number of layers and a fixed width");
    const Expr gates = width * op.gates();
    const std::vector<Shape> shapes{{op.is_stacked ? 1 : layers, steps, batch, gates},
                                    {layers, gates, width},
                                    {layers, gates},
                                    {layers, batch, op.parts(), width},
                                    {layers - 1, gates, width},
                                    {layers - 1, gates}};
    for (size_t i = 0; i < node_.inputs.size(); ++i) require(may_equal(in(i).shape, shapes[i]), "matching sizes");
  }

  void operator()(const op::Carried& /*op*/) const { keeps_type(); }

  void operator()(const op::Loop& op) const {
    require(node_.inputs.size() >= op::Loop::first_carried && node_.inputs.size() % 2 == 0, "pairs of operands");
    for (const int flag : {op::Loop::starts, op::Loop::goes_on})
      require(in(flag).dtype == DType::boolean && in(flag).rank() == 0, "0-d bool conditions");
    const size_t count = (node_.inputs.size() - op::Loop::first_carried) / 2;
    for (size_t i = op::Loop::first_carried; i < op::Loop::first_carried + count; ++i) {
      require(in(i).is<op::Carried>() && in(i).as<op::Carried>()->loop == op.loop, "its own variables");
      require(in(i).dtype == in(i + count).dtype && may_equal(in(i).shape, in(i + count).shape),
              "variables that keep their dtypes and shapes");
    }
  }

  void operator()(const op::Final& /*op*/) const {
    operands(2);
    require(in(0).is<op::Loop>() && in(1).is<op::Carried>(), "a loop and its variable");
  }

 private:
  const Node& in(size_t position) const { return graph_[node_.inputs[position]]; }
  void operands(size_t count) const { require(node_.inputs.size() == count, "another number of operands"); }
  void floats() const { require(is_float(node_.dtype), "floats"); }
  void keeps_dtype(size_t first = 0) const {
    for (size_t i = first; i < node_.inputs.size(); ++i) require(in(i).dtype == node_.dtype, "one dtype");
  }
  void unary() const {
    operands(1);
    keeps_dtype();
  }
  void keeps_type() const {
    unary();
    require(may_equal(in(0).shape, node_.shape), "its operand's shape");
  }
  void axes(const std::vector<int>& axes, int rank) const {
    int least = 0;
    for (const int axis : axes) {
      require(axis >= least && axis < rank, "ascending axes below the rank");
      least = axis + 1;
    }
  }
  void drops(const std::vector<int>& dropped) const {
    axes(dropped, in(0).rank());
    require(may_equal(pick(in(0).shape, other_axes(dropped, in(0).rank())), node_.shape), "the other dimensions");
  }
  void positions(const Node& node, const Shape& shape) const {
    require((node.dtype == DType::i32 || node.dtype == DType::i64) && may_equal(node.shape, shape),
            "int32 or int64 positions of the full shape");
  }

  const Graph& graph_;
  const Node& node_;
};

}  // namespace

void verify(const Graph& graph, const Node& node) {
  for (const NodeId input : node.inputs) ensure(input >= 0 && input < graph.size(), "operands come before their users");
  const Verifier verifier(graph, node);
  verifier.require(node.dtype == narrowed(node.dtype), "a dtype other than float64 and complex128");
  const bool only_replaces = node.is<op::Scatter>() && !node.as<op::Scatter>()->combine;
  if (node.is<op::IndexValue>() || (is_anchor(node) && !node.is<op::Fft>() && !only_replaces)) {
    const auto is_real = [&](NodeId input) { return !is_complex(graph[input].dtype); };
    verifier.require(!is_complex(node.dtype) && std::ranges::all_of(node.inputs, is_real), "real numbers");
  }
  for (const Expr& size : node.shape) verifier.require(size.range().high >= 0, "sizes that are not negative");
  std::visit(verifier, node.op);
}

}  // namespace pumice

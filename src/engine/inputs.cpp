#include "engine/inputs.h"

#include <algorithm>

#include "aten/size_names.h"
#include "base/error.h"
#include "base/hash.h"
#include "reference/reference.h"

namespace pumice::engine {
namespace {

std::string label(const Graph& graph, size_t position) {
  return fmt::format("input {} ('{}')", position, graph.inputs[position].name);
}

std::string describe_range(const Range& range) {
  if (range.high >= Range::unbounded) return fmt::format("at least {}", range.low);
  if (range.low <= -Range::unbounded) return fmt::format("at most {}", range.high);
  return fmt::format("from {} to {}", range.low, range.high);
}

/// PyTorch lets an input's size be `a * symbol + b` at most, so the first size to mention a symbol settles it.
class Solver {
 public:
  explicit Solver(const Graph& graph) : graph_(graph), symbols_(graph.hints()), solved_(symbols_.size()) {}

  void learn_shape(size_t position, const std::vector<int64_t>& sizes) {
    const Shape& shape = graph_[graph_.inputs[position].node].shape;
    if (shape.size() != sizes.size()) refuse_shape(position, sizes);
    for (size_t axis = 0; axis < shape.size(); ++axis) learn(position, shape[axis], sizes[axis]);
  }

  void learn(size_t position, const Expr& expression, int64_t value) {
    if (expression.terms().size() != 1) return;
    const Term& term = expression.terms().front();
    if (term.atom->kind != AtomKind::symbol || solved_[term.atom->id]) return;
    const int id = term.atom->id;
    symbols_[id] = (std::clamp(value, -Range::unbounded, Range::unbounded) - expression.offset()) / term.coefficient;
    solved_[id] = true;
    try {
      require_in_range(graph_.symbols[id], symbols_[id]);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}; export the model with a wider range", label(graph_, position), error.what());
    }
  }

  void verify_shape(size_t position, const std::vector<int64_t>& sizes) const {
    const Shape& shape = graph_[graph_.inputs[position].node].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].evaluate(symbols_) != sizes[axis]) refuse_shape(position, sizes);
    }
  }

  void verify_value(size_t position, int64_t value) const {
    const int64_t expected = graph_.inputs[position].value->evaluate(symbols_);
    if (value == expected) return;
    fail(ErrorKind::invalid_argument, "{} is {}, but the model was exported for {}", label(graph_, position), value,
         expected);
  }

  SymbolValues finish() {
    if (!graph_.guards.empty()) require_guards(graph_, symbols_, [&](size_t id) { return solved_[id]; });
    return std::move(symbols_);
  }

 private:
  [[noreturn]] void refuse_shape(size_t position, const std::vector<int64_t>& sizes) const {
    const Shape& shape = graph_[graph_.inputs[position].node].shape;
    std::string detail;
    if (shape.size() == sizes.size()) {
      detail = is_static(shape) ? "; to accept other sizes, export it with dynamic_shapes"
                                : ", which here is " + to_string(to_shape(evaluate(shape, symbols_)));
    }
    fail(ErrorKind::invalid_argument, "{} has the shape {}, but the model takes {}{}", label(graph_, position),
         to_string(to_shape(sizes)), aten::with_size_names(graph_, to_string(shape)), detail);
  }

  const Graph& graph_;
  SymbolValues symbols_;
  std::vector<bool> solved_;
};

void require_dtype(const Graph& graph, size_t position, DType given) {
  const Port& port = graph.inputs[position];
  if (given == port.dtype || (given == DType::f32 && port.dtype == DType::bf16)) return;
  if (port.is_scalar && (is_float(port.dtype) || !is_float(given))) return;
  fail(ErrorKind::invalid_argument, "{} is {}, but the model takes {}; convert it first", label(graph, position),
       name_of(given), name_of(port.dtype));
}

int64_t integer_in(const Tensor& scalar) { return reference::convert(scalar, DType::i64).elements<int64_t>()[0]; }

Tensor sample(const Port& port, const Shape& shape, const SymbolValues& symbols, uint64_t seed) {
  if (!is_float(port.dtype)) {
    Tensor integers(DType::i64, evaluate(shape, symbols));
    // A mask that is all false would hide the work.
    const int64_t value =
        port.value ? port.value->evaluate(symbols) : static_cast<int64_t>(port.dtype == DType::boolean);
    std::ranges::fill(integers.elements<int64_t>(), value);
    return reference::convert(integers, port.dtype);
  }
  Tensor floats = Tensor::uninitialized(DType::f32, evaluate(shape, symbols));
  uint64_t count = 0;
  for (float& element : floats.elements<float>()) {
    element = static_cast<float>(hash_mix(seed, count++) >> 40U) * 0x1p-23F - 1;
  }
  return reference::convert(floats, port.dtype);
}

}  // namespace

void require_input_count(const Graph& graph, size_t count) {
  if (count == graph.inputs.size()) return;
  std::string expected;
  for (const Port& port : graph.inputs) {
    const TensorSpec spec = describe_port(graph, port);
    expected +=
        fmt::format("{}{}: {}{}", expected.empty() ? " (" : ", ", spec.name, name_of(spec.dtype), spec.shape_text);
  }
  fail(ErrorKind::invalid_argument, "the model takes {} input{}{}{}, but got {}", graph.inputs.size(),
       graph.inputs.size() == 1 ? "" : "s", expected, expected.empty() ? "" : ")", count);
}

void require_in_range(const Symbol& symbol, int64_t value) {
  if (value >= symbol.range.low && value <= symbol.range.high) return;
  fail(ErrorKind::invalid_argument, "the size {} is {}, but must be {}", symbol.name, value,
       describe_range(symbol.range));
}

void require_guards(const Graph& graph, const SymbolValues& symbols, const std::function<bool(size_t)>& known) {
  for (const Guard& guard : graph.guards) {
    bool is_decided = true;
    for (size_t id = 0; id < symbols.size(); ++id) {
      is_decided = is_decided && (known(id) || !guard.holds.has(AtomKind::symbol, static_cast<int>(id)));
    }
    if (is_decided && guard.holds.evaluate(symbols) == 0) {
      fail(ErrorKind::invalid_argument, "the inputs break a condition of the export: {}", guard.text);
    }
  }
}

BoundInputs bind_inputs(const Graph& graph, std::span<const Tensor> inputs) {
  require_input_count(graph, inputs.size());
  Solver solver(graph);
  bool converts = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs[i];
    require_dtype(graph, i, inputs[i].dtype());
    solver.learn_shape(i, inputs[i].shape());
    if (port.value) solver.learn(i, *port.value, integer_in(inputs[i]));
    converts = converts || inputs[i].dtype() != graph[port.node].dtype;
  }
  BoundInputs bound;
  for (size_t i = 0; i < inputs.size(); ++i) {
    solver.verify_shape(i, inputs[i].shape());
    if (graph.inputs[i].value) solver.verify_value(i, integer_in(inputs[i]));
    if (converts) bound.converted.push_back(reference::convert(inputs[i], graph[graph.inputs[i].node].dtype));
  }
  bound.symbols = solver.finish();
  return bound;
}

SymbolValues solve_symbols(const Graph& graph, const InputShapes& shapes) {
  if (shapes.size() > graph.inputs.size()) require_input_count(graph, shapes.size());
  Solver solver(graph);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i]) solver.learn_shape(i, *shapes[i]);
  }
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i]) solver.verify_shape(i, *shapes[i]);
  }
  return solver.finish();
}

std::vector<Tensor> sample_inputs(const Graph& graph, const InputShapes& shapes) {
  const SymbolValues symbols = solve_symbols(graph, shapes);
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Port& port : graph.inputs) inputs.push_back(sample(port, graph[port.node].shape, symbols, inputs.size()));
  return inputs;
}

TensorSpec describe_port(const Graph& graph, const Port& port) {
  const Shape& shape = graph[port.node].shape;
  TensorSpec spec{port.name, port.dtype, {}, aten::with_size_names(graph, to_string(shape)), port.is_scalar};
  for (const Expr& size : shape) spec.shape.push_back(size.is_constant() ? size.value() : -1);
  return spec;
}

}  // namespace pumice::engine

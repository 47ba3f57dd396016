#include "engine/inputs.h"

#include <algorithm>

#include "aten/size_names.h"
#include "base/error.h"
#include "base/hash.h"
#include "graph/data_sizes.h"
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

  bool is_solved(size_t id) const { return solved_[id]; }

  SymbolValues finish() {
    SymbolSet unsolved = solved_;
    unsolved.flip();
    for (const Guard& guard : graph_.guards) {
      if (!mentions(guard.holds, unsolved) && guard.holds.evaluate(symbols_) == 0)
        fail(ErrorKind::invalid_argument, "the inputs break a condition of the export: {}", guard.text);
    }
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

Solver solver_for(const Graph& graph, const InputShapes& shapes) {
  if (shapes.size() > graph.inputs.size()) require_input_count(graph, shapes.size());
  Solver solver(graph);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i]) solver.learn_shape(i, *shapes[i]);
  }
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i]) solver.verify_shape(i, *shapes[i]);
  }
  return solver;
}

void require_dtype(const Graph& graph, size_t position, DType given) {
  const Port& port = graph.inputs[position];
  if (given == port.dtype || (given == DType::f32 && port.dtype == DType::bf16)) return;
  if (port.is_scalar && !is_complex(given) && (is_float(port.dtype) || !is_float(given))) return;
  fail(ErrorKind::invalid_argument, "{} is {}, but the model takes {}; convert it first", label(graph, position),
       name_of(given), name_of(port.dtype));
}

int64_t integer_in(const Tensor& scalar) { return reference::convert(scalar, DType::i64).elements<int64_t>()[0]; }

Tensor sample(const Port& port, const Shape& shape, const SymbolValues& symbols, uint64_t seed) {
  if (!is_float(port.dtype) && !is_complex(port.dtype)) {
    Tensor integers(DType::i64, evaluate(shape, symbols));
    // A mask that is all false would hide the work.
    const int64_t value =
        port.value ? port.value->evaluate(symbols) : static_cast<int64_t>(port.dtype == DType::boolean);
    std::ranges::fill(integers.elements<int64_t>(), value);
    return reference::convert(integers, port.dtype);
  }
  Tensor floats = Tensor::uninitialized(is_complex(port.dtype) ? DType::c64 : DType::f32, evaluate(shape, symbols));
  Tensor parts = reference::parts_of(floats);
  uint64_t count = 0;
  for (float& element : parts.elements<float>()) {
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

SymbolValues solve_symbols(const Graph& graph, const InputShapes& shapes) { return solver_for(graph, shapes).finish(); }

std::vector<Range> open_ranges(const Graph& graph, const InputShapes& shapes) {
  constexpr int64_t least_reach = 64;
  Solver solver = solver_for(graph, shapes);
  const SymbolValues given = solver.finish();
  SymbolValues highest;
  std::vector<Range> ranges;
  for (size_t id = 0; id < given.size(); ++id) {
    const Symbol& symbol = graph.symbols[id];
    Range range = solver.is_solved(id) ? Range{given[id], given[id]} : symbol.range;
    if (symbol.bound) range.high = std::clamp(symbol.bound->evaluate(highest), range.low, range.high);
    if (range.high >= Range::unbounded) range.high = std::max(4 * symbol.hint, least_reach);
    if (range.low <= -Range::unbounded) range.low = std::min<int64_t>(symbol.hint, 0);
    ranges.push_back(range);
    highest.push_back(range.high);
  }
  return ranges;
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

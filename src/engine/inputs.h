// Holds a caller's inputs against what the graph accepts, and reads the symbols off them.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "pumice/model.h"

namespace pumice::engine {

struct BoundInputs {
  /// In the dtypes of their nodes; empty if the given ones already are.
  std::vector<Tensor> converted;
  /// Those that no input determines have their hints.
  SymbolValues symbols;
};

// All of these throw `ErrorKind::invalid_argument`, naming the input and what it should be.
void require_input_count(const Graph& graph, size_t count);
BoundInputs bind_inputs(const Graph& graph, std::span<const Tensor> inputs);
SymbolValues solve_symbols(const Graph& graph, const InputShapes& shapes);
/// For each symbol, the value that `shapes` gives it, or else its range. One with no end stops at 4 times its hint.
std::vector<Range> open_ranges(const Graph& graph, const InputShapes& shapes);
std::vector<Tensor> sample_inputs(const Graph& graph, const InputShapes& shapes);
void require_in_range(const Symbol& symbol, int64_t value);

TensorSpec describe_port(const Graph& graph, const Port& port);

}  // namespace pumice::engine

// Sizes that depend on data: where they occur, and how large they can get.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace pumice {

/// A flag for each of a graph's symbols.
using SymbolSet = std::vector<bool>;

bool has_data_sizes(const Graph& graph);
SymbolSet data_symbols(const Graph& graph);
/// Those that some node's shape or attributes mention.
SymbolSet mentioned_symbols(const Graph& graph);
bool mentions(const Expr& e, const SymbolSet& symbols);

/// The most that `size` can be for any values of the `open` symbols, in terms of the others; nothing if it has no
/// bound.
std::optional<Expr> largest(const Graph& graph, const Expr& size, const SymbolSet& open);
std::optional<Shape> largest(const Graph& graph, const Shape& shape, const SymbolSet& open);

/// The outputs' dimensions that depend on data, in order.
Shape reported_sizes(const Graph& graph);
/// The shape of each output, given the values of those.
std::vector<std::vector<int64_t>> output_shapes(const Graph& graph, const SymbolValues& symbols,
                                                std::span<const int64_t> reported);

}  // namespace pumice

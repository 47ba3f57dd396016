// The seeded cases of the kernel sweeps, with their dynamic sizes made to depend on data.
#include "passes/padding.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "reference/reference.h"
#include "support/compare.h"
#include "support/makers.h"

namespace pumice::test {
namespace {

/// Each symbol is read from an input, and each input is a corner of a larger one, whose rest is NaN or 77.
void make_sizes_depend_on_data(const Case& original, Case& changed) {
  Graph& graph = changed.graph;
  graph.symbols = original.graph.symbols;
  SymbolValues bounds;
  for (Symbol& symbol : graph.symbols) {
    const int64_t value = original.symbols[bounds.size()];
    bounds.push_back(std::min(symbol.range.high, value + changed.random.below(4)));
    symbol.source = changed.input(tensor_from(std::vector{value}, DType::i64).reshaped({})).id;
    symbol.bound = bounds.back();
  }
  std::vector<Value> moved;
  for (NodeId id = 0; id < original.graph.size(); ++id) {
    const Node& node = original.graph[id];
    std::vector<Value> operands;
    for (const NodeId input : node.inputs) operands.push_back(moved[input]);
    if (const auto* input = node.as<op::Input>()) {
      const Value known = constant(graph, original.inputs[input->position]);
      Shape margins = to_shape(evaluate(node.shape, bounds));
      for (int d = 0; d < node.rank(); ++d) margins[d] = margins[d] - known.size(d);
      const Value larger = pad(known, Shape(node.rank()), margins, is_float(node.dtype) ? double{NAN} : 77.0);
      moved.push_back(view(larger, node.shape, {axes_of(node.shape)}));
    } else {
      moved.push_back(add_node(graph, node.op, operands, node.dtype, node.shape));
    }
  }
  for (const Port& output : original.graph.outputs) add_output(moved[output.node]);
}

std::vector<Tensor> outputs_of(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<NodeId> nodes;
  for (const Port& output : graph.outputs) nodes.push_back(output.node);
  return reference::evaluate(graph, nodes, {inputs, {}, SymbolValues(graph.symbols.size(), -1)});
}

TEST(Padding, ChangesNoResult) {
  const std::vector makers{make_random_graph, make_views,     make_concat, make_gather,  make_reduce,    make_softmax,
                           make_norm,         make_scan,      make_sort,   make_scatter, make_matmul,    make_conv,
                           make_pool,         make_attention, make_nms,    make_fft,     make_recurrence};
  int padded_cases = 0;
  for (uint64_t seed = 0; seed < 30 * makers.size(); ++seed) {
    Case original(seed), changed(seed);
    original.is_dynamic = true;
    makers[seed % makers.size()](original);
    if (original.symbols.empty() || !original.graph.states.empty()) continue;
    make_sizes_depend_on_data(original, changed);
    const SymbolSet padded = passes::choose_padded_sizes(changed.graph);
    if (std::ranges::count(padded, true) == 0) continue;
    ++padded_cases;
    const Graph result = passes::pad_to_bounds(changed.graph, padded);
    const SymbolSet left = mentioned_symbols(result);
    for (size_t id = 0; id < padded.size(); ++id) ASSERT_FALSE(padded[id] && left[id]) << "seed " << seed;

    const std::vector<Tensor> expected = outputs_of(changed.graph, changed.inputs);
    const std::vector<Tensor> actual = outputs_of(result, changed.inputs);
    const bool has_sizes = actual.size() > expected.size();
    const auto shapes =
        output_shapes(changed.graph, {}, has_sizes ? actual.back().elements<int64_t>() : std::span<const int64_t>());
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_LE(expected[i].element_count(), actual[i].element_count()) << "seed " << seed;
      const Tensor front = Tensor::borrow(actual[i].dtype(), shapes[i], actual[i].data());
      ASSERT_EQ(difference(front, expected[i], {0, 1e-6 * largest_magnitude(expected[i])}), "")
          << "seed " << seed << ", output " << i << "\n"
          << to_string(changed.graph) << to_string(result);
    }
  }
  EXPECT_GT(padded_cases, 200);
}

}  // namespace
}  // namespace pumice::test

#include <gtest/gtest.h>

#include "graph/build.h"

namespace pumice {
namespace {

TEST(Views, ReshapesAndPermutesCancel) {
  Graph graph;
  const Value x = add_input(graph, "x", DType::f32, {2, 6, 5, 7});
  const Value rows = reshape(permute(x, {0, 2, 3, 1}), {70, 6});
  EXPECT_EQ(permute(reshape(rows, {2, 5, 7, 6}), {0, 3, 1, 2}).id, x.id);
  EXPECT_EQ(reshape(reshape(reshape(x, {4, 105}), {21, 20}), x.shape()).id, x.id);
}

TEST(Views, SymbolicReshapesCancel) {
  Graph graph;
  const Expr n = graph.add_symbol({"n", {1, 64}, 2});
  const Expr h = (graph.add_symbol({"h", {1, Range::unbounded}, 9}) - 1) / 2 + 1;
  const Expr w = (graph.add_symbol({"w", {1, Range::unbounded}, 9}) - 1) / 2 + 1;
  const Value x = add_input(graph, "x", DType::f32, {n, h, w, 8});
  const Value rows = reshape(x, {n * h * w, 8});
  EXPECT_EQ(reshape(rows, x.shape()).id, x.id) << to_string(graph);
  EXPECT_EQ(flatten(rows.node().as<op::View>()->index, x.shape()), flatten(axes_of(rows.shape()), rows.shape()));
}

TEST(Views, WindowsKeepOnlyTheConditionsThatCanFail) {
  Graph graph;
  const Value x = add_input(graph, "x", DType::f32, {1, 3, 8, 8});
  const Value taps = windows(x, {{4, 4}, {3, 3}, {2, 2}, {1, 1}, {1, 1}}, 0.0);
  EXPECT_EQ(taps.node().as<op::View>()->conditions.size(), 2U);
}

}  // namespace
}  // namespace pumice

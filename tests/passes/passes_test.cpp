// Each pass on a small graph: it does its job, and keeps the reference's result.
#include "passes/passes.h"

#include <gtest/gtest.h>

#include <cmath>

#include "reference/reference.h"
#include "support/harness.h"
#include "target/gpus.h"

namespace pumice::test {
namespace {

template <class Op>
std::vector<const Node*> nodes_of(const Graph& graph) {
  std::vector<const Node*> found;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<Op>()) found.push_back(&graph[id]);
  }
  return found;
}

class Pass : public testing::Test {
 protected:
  Value input(const Shape& shape) { return test_.input(DType::f32, shape); }
  Value weight(const Shape& shape) { return constant(graph_, test_.elements(DType::f32, shape)); }
  Value number(double value) { return fill(graph_, value, DType::f32); }

  Graph checked(Graph result) const {
    const std::vector<Tensor> outputs = reference::evaluate(result, result.roots(), {test_.inputs});
    EXPECT_EQ(differences(test_, {}, outputs), "") << to_string(result);
    return result;
  }

  Case test_{1};
  Graph& graph_ = test_.graph;
};

TEST_F(Pass, SimplifyDropsWorkThatChangesNothing) {
  const Value x = input({4, 5});
  add_output(select(apply(Function::less, {number(1), number(2)}), x * (number(3) - number(2)), number(7)));
  const Graph result = checked(passes::simplify(graph_));
  EXPECT_EQ(result.outputs[0].node, result.inputs[0].node);
}

TEST_F(Pass, FuseAttentionFindsTheGuardedSoftmax) {
  const Value q = input({2, 6, 8});
  const Value scores = matmul(q * fill_like(q, 0.25), transpose(input({2, 7, 8}), 1, 2));
  const Value shown = apply(Function::bit_not, {apply(Function::equal, {scores, fill_like(scores, -HUGE_VAL)})});
  const Value is_empty = apply(Function::bit_not, {reduce(shown, Combine::max, {2}, true)});
  add_output(matmul(select(is_empty, number(0), softmax(scores, 2)), input({2, 7, 8})));
  const Graph result = checked(passes::fuse_attention(graph_));
  ASSERT_EQ(nodes_of<op::Attention>(result).size(), 1U);
  EXPECT_EQ(nodes_of<op::Attention>(result)[0]->op, Op(op::Attention{0.25}));
  EXPECT_TRUE(nodes_of<op::Matmul>(result).empty());
}

TEST_F(Pass, ReadMasksDropsTheCausalMaskAlone) {
  const Value q = input({6, 8});
  const Index axes = axes_of({6, 6});
  for (const int shift : {1, 2}) {
    const Value shown = index_value(graph_, is_less(axes[1], axes[0] + shift), DType::boolean, {6, 6});
    add_output(attention(q, q, q, select(shown, number(0), number(-HUGE_VAL)), {1}));
  }
  const Graph result = checked(passes::read_masks(graph_));
  EXPECT_EQ(result[result.outputs[0].node].op, Op(op::Attention{.scale = 1, .causal = true}));
  EXPECT_EQ(result[result.outputs[1].node].op, Op(op::Attention{.scale = 1, .has_mask = true}));
}

TEST_F(Pass, RecognizeNormsNeedsTheTrueMean) {
  const Value x = input({3, 16});
  for (const double count : {16.0, 15.0})
    add_output(x * apply(Function::rsqrt, {reduce(x * x, Combine::sum, {1}, true) / number(count) + number(0.5)}));
  const Graph result = checked(passes::recognize_norms(graph_));
  EXPECT_EQ(result[result.outputs[0].node].op, Op(op::Norm{{1}, 0.5, false}));
  EXPECT_TRUE(result[result.outputs[1].node].is(Function::mul));
}

TEST_F(Pass, FoldChannelScalesLeavesOneBias) {
  const Value y = conv(input({1, 3, 9}), weight({4, 3, 3}), {{1}, {0}, {1}}, {7});
  add_output((y + weight({4, 1})) * weight({4, 1}) + weight({4, 1}));
  const Graph result = checked(passes::fold_channel_scales(graph_));
  const Node& last = result[result.outputs[0].node];
  ASSERT_TRUE(last.is(Function::add));
  EXPECT_TRUE(result[last.inputs[0]].is<op::Conv>());
}

TEST_F(Pass, LowerConvolutionsMakesAMatmulOrAReduction) {
  const Value x = input({1, 4, 9});
  add_output(conv(x, weight({8, 4, 3}), {{2}, {1}, {1}}, {5}));
  add_output(conv(x, weight({4, 1, 3}), {{1}, {1}, {1}, 4}, {9}));
  const Graph result = checked(passes::lower_convolutions(graph_));
  EXPECT_TRUE(nodes_of<op::Conv>(result).empty());
  EXPECT_EQ(nodes_of<op::Matmul>(result).size(), 1U);
  EXPECT_EQ(nodes_of<op::Reduce>(result).size(), 1U);
}

TEST_F(Pass, PrepareMatmulsJoinsTheBatchAndPadsTheDepth) {
  add_output(matmul(input({2, 5, 11}), weight({11, 4})));
  const Graph result = checked(passes::prepare_matmuls(graph_, capabilities_of("amd-navi21")));
  EXPECT_EQ(result[nodes_of<op::Matmul>(result).at(0)->inputs[0]].shape, (Shape{10, 16}));
}

TEST_F(Pass, SplitLargeWeightsKeepsEachPieceInABinding) {
  add_output(matmul(input({3, 32}), weight({32, 64})));
  const Graph result = checked(passes::split_large_weights(graph_, {.max_binding_bytes = 4096}, {}));
  ASSERT_GT(nodes_of<op::Matmul>(result).size(), 1U);
  for (const Node* product : nodes_of<op::Matmul>(result)) EXPECT_LE(product->shape[1].value() * 32 * 4, 4096);
}

TEST_F(Pass, SplitLongRowsReducesInTwoLevels) {
  add_output(reduce(input({2, 40000}), Combine::max, {1}));
  EXPECT_EQ(nodes_of<op::Reduce>(checked(passes::split_long_rows(graph_, {}))).size(), 2U);
}

TEST_F(Pass, IsolateStatesUpdatesOnlyACacheInPlace) {
  const Value positions = test_.integers(DType::i64, {1, 2, 3}, 0, 4);
  for (const bool is_read_before : {false, true}) {
    const Value state = test_.state(DType::f32, {1, 5, 3});
    graph_.states.back().updated = scatter(state, positions, input({1, 2, 3}), {}).id;
    if (is_read_before) add_output(state + state);
  }
  const Graph result = passes::isolate_states(graph_, {});
  EXPECT_TRUE(update_in_place(result, result.states[0]));
  EXPECT_FALSE(update_in_place(result, result.states[1]));
}

TEST_F(Pass, QuantizeWeightsSparesKeptModules) {
  const Value x = input({2, 64});
  for (const char* module : {"body", "head"}) {
    graph_.current_origin = module;
    add_output(matmul(x, weight({64, 64})));
  }
  const Graph result = passes::quantize_weights(graph_, 4, {.keep_fp32 = {"head"}});
  ASSERT_EQ(nodes_of<op::Packed>(result).size(), 1U);
  EXPECT_EQ(nodes_of<op::Packed>(result)[0]->origin, "body");
}

TEST_F(Pass, PrecisionKeepsAnglesBackToADeepProduct) {
  const Value first = matmul(input({4, 32}), materialize(weight({32, 32})));
  const Value second = matmul(first, materialize(weight({32, 32})));
  const Value third = matmul(second, materialize(weight({32, 32})));
  add_output(apply(Function::sin, {third}));
  const passes::PrecisionMap map = passes::assign_precision(graph_, {.half = true});
  EXPECT_EQ((std::vector{map.storage[first.id], map.storage[second.id], map.storage[third.id]}),
            (std::vector{DType::f16, DType::f32, DType::f32}));
  EXPECT_TRUE(map.rounds_operands[second.id]);
  EXPECT_FALSE(map.rounds_operands[third.id]);
  std::vector<DType> weights;
  const Graph halved = passes::halve_weights(graph_, {.half = true});
  for (const Node* stored : nodes_of<op::Materialize>(halved)) weights.push_back(stored->dtype);
  EXPECT_EQ(weights, (std::vector{DType::f16, DType::f16, DType::f32}));
}

}  // namespace
}  // namespace pumice::test

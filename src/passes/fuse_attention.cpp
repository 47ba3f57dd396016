#include <algorithm>
#include <cmath>

#include "graph/quantized.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace pumice::passes {
namespace {

/// Wider heads would make the kernel compute its scores several times.
constexpr int64_t widest_head = 256;
/// A fill below this swallows any score that it is added to, and one above the next is no mask.
constexpr double absorbing_fill = -1e30;
constexpr double mildest_fill = -1e3;

/// Whether `x` is true along each row of `scores` that holds only -inf.
bool marks_empty_rows(const Value& x, const Value& scores) {
  Value any = x;
  int negations = 0;
  for (; is_plain_view(any) || any.node().is(Function::bit_not); any = any.operand(0))
    negations += is_plain_view(any) ? 0 : 1;
  Graph& graph = *x.graph;
  const Value hidden = apply(Function::equal, {scores, fill(graph, -HUGE_VAL, scores.dtype(), scores.shape())});
  const int last = scores.rank() - 1;
  const Value expected = reduce(apply(Function::bit_not, {hidden}), Combine::max, {last});
  if (negations != 1 || any.id != expected.id) return false;
  const Value before = expand(unsqueeze(apply(Function::bit_not, {expected}), last), x.shape());
  const Value after = expand(apply(Function::bit_not, {unsqueeze(expected, last)}), x.shape());
  return x.id == before.id || x.id == after.id;
}

/// `x` without a factor that lies beneath its views. The factor goes into `scale`.
Value unscaled(const Value& x, double& scale) {
  if (is_plain_view(x)) return view(unscaled(x.operand(0), scale), x.shape(), *x.node().as<op::View>());
  const double factor = x.node().is(Function::mul) ? number_in(x.operand(1)).value_or(0) : 0;
  if (!std::isfinite(factor) || factor <= 0) return x;
  scale *= factor;
  return x.operand(0);
}

/// `x` [..., rows, columns] with the batch dimensions of `like`.
Value batched(const Value& x, const Value& like) {
  Shape shape(like.shape().begin(), like.shape().end() - 2);
  shape.insert(shape.end(), {x.size(-2), x.size(-1)});
  return reshape(x, shape);
}

bool has_same_matrices(const Value& a, const Value& b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-1) && a.size(-2) == b.size(-2);
}

bool is_float_cast(const Value& x) {
  return x.node().is(Function::cast) && is_float(x.dtype()) && is_float(x.operand(0).dtype());
}

/// `function` of operands of one shape, computed once for all the positions along which they are only broadcast.
Value apply_compactly(Function function, std::vector<Value> operands) {
  const Shape shape = operands[0].shape();
  for (Value& operand : operands) operand = without_broadcast(operand, operand.rank());
  return expand(apply(function, operands), shape);
}

/// `scale * queries @ transposed_keys + mask`, where the mask may replace a score as `op::Attention` describes.
struct Scores {
  Value queries, transposed_keys;
  op::Attention how{.scale = 1};
  std::optional<Value> mask;  ///< In float32, with the shape of the scores.
  /// Whether more may be added to the mask.
  bool is_open() const { return !how.replacing_limit || *how.replacing_limit <= absorbing_fill; }
};

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : readers_(graph) {}

  std::optional<Value> as_attention(const Value& product) const {
    const Value values = product.operand(1);
    Value weights = product.operand(0);
    while (is_single(weights) && (is_float_cast(weights) || is_reshaped_batch(weights))) weights = weights.operand(0);
    const bool is_guarded = weights.node().is(Function::select) && number_in(weights.operand(1)) == 0.0;
    const Value softmax = is_guarded ? weights.operand(2) : weights;
    if (softmax.node().op != Op(op::Softmax{softmax.rank() - 1}) || !is_single(weights)) return std::nullopt;
    const Value logits = softmax.operand(0);
    const bool tests_logits = is_guarded && !is_guarded_by_nan(weights);
    if ((!is_guarded || tests_logits) && !is_single(softmax)) return std::nullopt;
    if (tests_logits ? !marks_empty_rows(weights.operand(0), logits) : !is_single(logits)) return std::nullopt;
    std::optional<Scores> scores = scores_in(logits, 12);
    if (!scores || scores->queries.dtype() != values.dtype()) return std::nullopt;
    if (!tests_logits && !is_worth_fusing(*scores, values)) return std::nullopt;

    op::Attention& how = scores->how;
    how.empty_gives_nan = !is_guarded;
    // A mask of float32 must not be rounded to the dtype of the queries.
    const bool widens = scores->mask && logits.dtype() != values.dtype();
    const auto operand = [&](const Value& x) { return cast(x, widens ? DType::f32 : values.dtype()); };
    const Value queries = batched(unscaled(scores->queries, how.scale), logits);
    const Value keys = batched(unscaled(scores->transposed_keys, how.scale), logits);
    const std::optional<Value> mask =
        scores->mask ? std::optional(expand(operand(without_broadcast(*scores->mask, logits.rank())), logits.shape()))
                     : std::nullopt;
    const Value attended = attention(operand(queries), operand(transpose(keys, keys.rank() - 2, keys.rank() - 1)),
                                     operand(batched(values, logits)), mask, how);
    return reshape(cast(attended, product.dtype()), product.shape());
  }

 private:
  /// What has another reader would be stored anyway.
  bool is_single(const Value& x) const { return readers_.only_one_of(x).has_value(); }
  static bool is_reshaped_batch(const Value& x) { return unshaped(x).id != x.id && has_same_matrices(x, x.operand(0)); }

  /// `where(isnan(softmax), 0, softmax)` is how PyTorch's exporters for ONNX give zeros to a query that sees no key.
  bool is_guarded_by_nan(const Value& weights) const {
    const Value test = weights.operand(0), softmax = weights.operand(2);
    return test.node().is(Function::not_equal) && test.node().inputs == std::vector{softmax.id, softmax.id} &&
           is_single(test) && !readers_.is_root(softmax) &&
           std::ranges::all_of(readers_.of(softmax), [&](NodeId id) { return id == test.id || id == weights.id; });
  }

  /// Weights are better read by a matmul, which packs them.
  bool is_worth_fusing(const Scores& scores, const Value& values) const {
    const auto is_weight = [&](const Value& x) { return readers_.is_constant(x) || is_packed_weight(x); };
    return proves_less_equal(max(scores.queries.size(-1), values.size(-1)), widest_head) &&
           !is_weight(scores.transposed_keys) && !is_weight(values);
  }

  std::optional<Scores> scores_behind(const Value& x, int depth) const {
    return is_single(x) ? scores_in(x, depth - 1) : std::nullopt;
  }

  std::optional<Scores> scores_in(const Value& x, int depth) const {
    const Node& node = x.node();
    if (node.is<op::Matmul>()) return Scores{x.operand(0), x.operand(1)};
    if (depth == 0) return std::nullopt;
    if (is_float_cast(x) || is_reshaped_batch(x)) {
      std::optional<Scores> scores = scores_behind(x.operand(0), depth);
      if (scores && scores->mask) scores->mask = reshape(*scores->mask, x.shape());
      return scores;
    }
    if (!node.is_any_of({Function::add, Function::sub, Function::mul, Function::div, Function::select}))
      return std::nullopt;
    const int first = node.is(Function::select) ? 1 : 0;
    for (int side = 0; side < (node.is_any_of({Function::sub, Function::div}) ? 1 : 2); ++side) {
      std::optional<Scores> scores = scores_behind(x.operand(first + side), depth);
      if (scores && x.operand(first).id != x.operand(first + 1).id && extend(*scores, x, x.operand(first + 1 - side)))
        return scores;
    }
    return std::nullopt;
  }

  /// Applies `step`, whose `other` operand is not the scores, and tells whether attention can do that.
  static bool extend(Scores& scores, const Value& step, const Value& other) {
    const Node& node = step.node();
    if (node.is(Function::select)) return hide(scores, step, other);
    if (node.is_any_of({Function::mul, Function::div}))
      return scale(scores, node.as<op::Elementwise>()->function, other);
    if (number_in(other) == 0.0) return true;
    Value term = expand(cast(without_broadcast(other, other.rank()), DType::f32), other.shape());
    if (node.is(Function::sub)) term = apply_compactly(Function::neg, {term});
    scores.mask = scores.mask ? apply_compactly(Function::add, {*scores.mask, term}) : term;
    return scores.is_open();
  }

  static bool scale(Scores& scores, Function function, const Value& by) {
    if (scores.how.replacing_limit) return false;
    if (const std::optional<double> number = number_in(by)) {
      if (!std::isfinite(*number) || *number <= 0) return false;
      scores.how.scale *= function == Function::mul ? *number : 1 / *number;
      if (scores.mask) scores.mask = apply_compactly(function, {*scores.mask, fill_like(*scores.mask, *number)});
      return true;
    }
    // A factor for each head or query goes into the queries.
    const Value factor = without_broadcast(by, by.rank());
    if (scores.mask || factor.size(-1) != 1 || by.dtype() != scores.queries.dtype()) return false;
    scores.queries = apply(function, {batched(scores.queries, by), factor});
    return true;
  }

  static bool hide(Scores& scores, const Value& step, const Value& filling) {
    const std::optional<double> number = number_in(filling);
    if (!number || *number > mildest_fill || (scores.mask && *number > -1e9)) return false;
    // Nothing else in the mask comes near the fill, and the margin covers its rounding.
    const auto limit = static_cast<float>(std::max(*number * 0.99, absorbing_fill * 2));
    scores.how.replacing_limit = std::max(limit, scores.how.replacing_limit.value_or(limit));
    Graph& graph = *step.graph;
    std::vector<Value> choice{step.operand(0), fill(graph, *number, DType::f32, step.shape()),
                              scores.mask.value_or(fill(graph, 0.0, DType::f32, step.shape()))};
    if (step.operand(1).id != filling.id) std::swap(choice[1], choice[2]);
    scores.mask = apply_compactly(Function::select, choice);
    return true;
  }

  Readers readers_;
};

}  // namespace

Graph fuse_attention(Graph graph) {
  const Matcher matcher(graph);
  std::map<NodeId, NodeId> replacements;
  for (NodeId id = 0, end = graph.size(); id < end; ++id) {
    if (!graph[id].is<op::Matmul>()) continue;
    graph.current_origin = graph[id].origin;
    if (const std::optional<Value> attended = matcher.as_attention({&graph, id})) replacements[id] = attended->id;
  }
  return replace_nodes(graph, replacements);
}

}  // namespace pumice::passes

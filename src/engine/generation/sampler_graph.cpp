#include "engine/generation/sampler_graph.h"

#include <cmath>
#include <cstddef>

#include "graph/build.h"

namespace pumice::engine {
namespace {

/// A vocabulary is searched in chunks of this length, each by a workgroup of its own.
constexpr int64_t chunk = 1024;
constexpr int64_t longest_square = 256;
constexpr double lowest = -HUGE_VAL;

Value number(const Value& like, Literal value) { return fill(*like.graph, value, like.dtype()); }
Value less(const Value& a, const Value& b) { return apply(Function::less, {a, b}); }
Value exp(const Value& x) { return apply(Function::exp, {x}); }
Value at(const Value& row, const Value& position) { return gather(row, {}, {std::nullopt}, {position}); }

Value positions_like(const Value& row, DType dtype) {
  return index_value(*row.graph, axes_of(row.shape())[0], dtype, row.shape());
}

Value word_at(const Value& parameters, size_t offset) {
  return reshape(slice(parameters, 0, static_cast<int64_t>(offset / sizeof(int32_t)), 1), {});
}

Value float_at(const Value& parameters, size_t offset) { return bitcast(word_at(parameters, offset), DType::f32); }

Value in_chunks(const Value& row, double padding) {
  const Expr count = ceil_div(row.size(0), chunk);
  return reshape(pad(row, {0}, {count * chunk - row.size(0)}, padding), {count, chunk});
}

Value position_of_largest(const Value& row) {
  if (row.size(0).value() <= chunk) return cast(arg_reduce(row, Combine::max, {0}), DType::i32);
  const Value chunks = in_chunks(row, lowest);
  const Value best = cast(arg_reduce(reduce(chunks, Combine::max, {1}), Combine::max, {0}), DType::i32);
  return best * number(best, chunk) + at(cast(arg_reduce(chunks, Combine::max, {1}), DType::i32), best);
}

Value gumbel_noise(const Value& parameters, const Value& row) {
  const Value high = cast(word_at(parameters, offsetof(SamplerParameters, key) + sizeof(int32_t)), DType::i64);
  const Value key = apply(Function::shift_left, {high, number(high, int64_t{32})}) +
                    cast(word_at(parameters, offsetof(SamplerParameters, key)), DType::i64);
  const Value word =
      cast(cast(apply(Function::threefry, {key, positions_like(row, DType::i64)}), DType::u32), DType::f32);
  // The largest noise comes from the smallest fractions, which keep all their digits.
  const Value fraction =
      apply(Function::min, {(word + number(word, 0.5)) * number(word, 0x1p-32), number(word, 1 - 0x1p-24)});
  const auto negated = [](Function function, const Value& x) { return apply(Function::neg, {apply(function, {x})}); };
  return negated(Function::log, negated(Function::log1p, apply(Function::neg, {fraction})));
}

Value with_penalty(const Value& logits, const Value& parameters) {
  const Value words = add_input(*logits.graph, "occurred", DType::i32, {ceil_div(logits.size(0), 32)});
  const Expr token = axes_of(logits.shape())[0];
  const Value shifted =
      apply(Function::shift_right, {view(words, logits.shape(), {{token / 32}}),
                                    index_value(*logits.graph, token % 32, DType::i32, logits.shape())});
  const Value has_occurred = cast(apply(Function::bit_and, {shifted, number(words, int64_t{1})}), DType::boolean);
  const Value penalty = float_at(parameters, offsetof(SamplerParameters, penalty));
  return select(has_occurred, select(less(logits, number(logits, 0.0)), logits * penalty, logits / penalty), logits);
}

class Drawing {
 public:
  explicit Drawing(const Value& parameters) : parameters_(parameters) {}

  Value among_best(const Value& logits, const SamplerKind& kind) const {
    const Value tokens = cast(arg_sort(logits, 0, true, kind.top_k), DType::i32);
    const Value best = gather(logits, tokens.shape(), {std::nullopt}, {tokens});
    const Value scaled = (best - slice(best, 0, 0, 1)) * inverse_temperature();
    Value scores = scaled + gumbel_noise(parameters_, scaled);
    if (kind.has_top_p) scores = select(is_beyond_nucleus(exp(scaled)), number(scores, lowest), scores);
    return at(tokens, position_of_largest(scores));
  }

  Value among_all(const Value& logits) const {
    const Value scores = logits * inverse_temperature() + gumbel_noise(parameters_, logits);
    const Value pivot = float_at(parameters_, offsetof(SamplerParameters, pivot));
    return position_of_largest(select(apply(Function::less_equal, {logits, pivot}), number(scores, lowest), scores));
  }

  /// The probability of all likelier tokens less top-p, times some positive number. The noise is bounded, so a drawn
  /// token is never so far behind that the weights overflow.
  Value excess(const Value& logits, const Value& drawn) const {
    const Value weights = exp((logits - drawn) * inverse_temperature());
    const Value terms = weights * (cast(less(drawn, logits), DType::f32) - top_p());
    return reduce(reduce(in_chunks(terms, 0), Combine::sum, {1}), Combine::sum, {0});
  }

 private:
  /// For weights in falling order. A short row is summed anew for each position, which saves two dispatches.
  Value is_beyond_nucleus(const Value& weights) const {
    const Expr& count = weights.size(0);
    if (count.value() > longest_square) {
      const Value ends = scan(weights, Combine::sum, 0);
      return less(slice(ends, 0, count - 1, 1) * top_p(), pad(ends, {1}, {-1}, 0.0));
    }
    const Value positions = positions_like(weights, DType::i32);
    const Value is_before = cast(less(positions, unsqueeze(positions, 1)), DType::f32);
    return less(number(weights, 0.0), reduce(weights * (is_before - top_p()), Combine::sum, {1}));
  }

  Value inverse_temperature() const { return float_at(parameters_, offsetof(SamplerParameters, inverse_temperature)); }
  Value top_p() const { return float_at(parameters_, offsetof(SamplerParameters, top_p)); }

  Value parameters_;
};

}  // namespace

Graph sampler_graph(DType dtype, const std::vector<int64_t>& logits_shape, const SamplerKind& kind) {
  Graph graph;
  graph.current_origin = "sampler";
  const Value given = add_input(graph, "logits", dtype, to_shape(logits_shape));
  const Value parameters = add_input(graph, "parameters", DType::i32, {sizeof(SamplerParameters) / sizeof(int32_t)});
  Value logits = cast(reshape(given, {logits_shape.back()}), DType::f32);
  if (kind.has_penalty) logits = with_penalty(logits, parameters);
  const Drawing drawing(parameters);
  const Value token = !kind.is_random ? position_of_largest(logits)
                                      : (kind.top_k > 0 ? drawing.among_best(logits, kind) : drawing.among_all(logits));
  const Value logit = at(logits, token);
  const Value excess = kind.has_top_p && kind.top_k == 0 ? drawing.excess(logits, logit) : number(logit, 0.0);
  const auto as_word = [](const Value& x) { return reshape(bitcast(x, DType::i32), {1}); };
  add_output(concat({reshape(token, {1}), as_word(logit), as_word(excess)}, 0), "draw");
  return graph;
}

}  // namespace pumice::engine

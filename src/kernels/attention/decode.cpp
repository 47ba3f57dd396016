// Attention for a query or two against a long cache. Tiles would be mostly empty, so a few threads take each key
// straight from memory, and several workgroups may share the keys of one query (flash-decoding).
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/integer.h"
#include "kernels/attention/attention.h"
#include "kernels/kernel.h"
#include "kernels/matmul/split_k.h"
#include "kernels/rows/team.h"

namespace pumice::kernels {
namespace {

constexpr int partial_results = 0;
constexpr int split_counters = 1;

struct DecodeTiling {
  int vector_width = 8;  ///< Of a head, in one thread.
  int team = 8;          ///< Threads that share a key.
  int threads = 128;
  int key_splits = 1;
  int in_flight = 4;  ///< Keys that a team takes at once.
  bool shuffles = false;

  int teams() const { return threads / team; }
  int keys_in_round() const { return teams() * in_flight * key_splits; }
};

/// A softmax-weighted sum over some of the keys, not yet divided.
struct Partial {
  F32 peak;
  std::vector<F32> sums;  ///< The values' components, then the total weight.
};

F32 exp(F32 x) { return call(shader::Builtin::exp, x); }

class DecodeWriter {
 public:
  DecodeWriter(Context& context, const DecodeTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        node_(context.problem().node()),
        tiling_(tiling),
        row_(context.group() / tiling.key_splits),
        part_(context.group() % tiling.key_splits),
        member_(context.thread() % tiling.team),
        batch_(context.unravel(row_, {node_.shape.begin(), node_.shape.end() - 1})),
        query_(batch_.back()),
        key_count_(context.problem().operand(op::Attention::keys).shape[batch_.size() - 1]),
        team_(context, tiling.team, 1, tiling.shuffles) {
    batch_.pop_back();
  }

  void write() {
    const Partial own = join_teams(walk_keys());
    if (tiling_.key_splits == 1) return store(own);
    publish(own);
    const shader::Shared flag(shader_, 1, 4);
    shader_.when(is_last_split(context_, split_counters, row_, tiling_.key_splits, flag, 0),
                 [&] { store(join_parts()); });
  }

 private:
  Index index(const Expr& row, const Expr& column) const {
    Index result = batch_;
    result.insert(result.end(), {row, column});
    return result;
  }

  Expr column(int component, const Expr& width) const {
    return context_.clamped_component(member_ * tiling_.vector_width, component, tiling_.vector_width, width);
  }

  std::vector<F32> load_vector(int operand, const Expr& row) const {
    std::vector<F32> values;
    values.reserve(tiling_.vector_width);
    for (int component = 0; component < tiling_.vector_width; ++component) {
      values.push_back(
          context_.load(operand, index(row, column(component, context_.problem().operand(operand).shape.back())))
              .f32());
    }
    return values;
  }

  std::vector<F32> scores_of(const std::vector<F32>& query, const Index& keys) {
    const op::Attention& op = *node_.as<op::Attention>();
    std::vector<F32> scores;
    std::vector<F32> masks;
    for (const Expr& key : keys) {
      const Expr row = context_.clamped(key, key_count_);
      const std::vector<F32> vector_width = load_vector(op::Attention::keys, row);
      F32 dot = query[0] * vector_width[0];
      for (int component = 1; component < tiling_.vector_width; ++component)
        dot = fma(query[component], vector_width[component], dot);
      scores.push_back(select(
          shader_.less(member_ * tiling_.vector_width, context_.problem().operand(op::Attention::queries).shape.back()),
          dot, 0.0F));
      if (op.has_mask) masks.push_back(load_mask(context_, index(query_, row)));
    }
    scores = team_.reduce(scores, Combine::sum);
    for (size_t i = 0; i < keys.size(); ++i) {
      const F32 score = scores[i] * static_cast<float>(op.scale);
      Bool visible = shader_.less(keys[i], key_count_);
      if (op.causal) visible = visible && shader_.non_negative(query_ - keys[i]);
      scores[i] = select(visible, masks.empty() ? score : score + masks[i], hidden_score);
    }
    return scores;
  }

  Partial walk_keys() {
    const shader::Variable<float> peak(shader_.f32(lowest_score));
    std::vector<shader::Variable<float>> sums;
    for (int component = 0; component <= tiling_.vector_width; ++component) sums.emplace_back(shader_.f32(0));
    const std::vector<F32> query = load_vector(op::Attention::queries, query_);
    const Expr rounds = ceil_div(keys_in_sight(context_, batch_, query_, 1), tiling_.keys_in_round());
    shader_.repeat(rounds, [&](const Expr& round) {
      Index keys;
      std::vector<std::vector<F32>> values;
      for (int i = 0; i < tiling_.in_flight; ++i) {
        keys.push_back(((round * tiling_.key_splits + part_) * tiling_.in_flight + i) * tiling_.teams() +
                       context_.thread() / tiling_.team);
        values.push_back(load_vector(op::Attention::values, context_.clamped(keys.back(), key_count_)));
        values.back().push_back(shader_.f32(1));
      }
      const std::vector<F32> scores = scores_of(query, keys);
      // A NaN may be lost here, but it reaches the result through its own weight.
      F32 highest = peak.get();
      for (const F32 score : scores) highest = max(highest, score);
      const F32 shrink = exp(peak.get() - highest);
      for (size_t component = 0; component < sums.size(); ++component) {
        F32 sum = sums[component].get() * shrink;
        for (size_t i = 0; i < keys.size(); ++i) sum = fma(exp(scores[i] - highest), values[i][component], sum);
        sums[component].set(sum);
      }
      peak.set(highest);
    });
    Partial partial{peak.get()};
    for (const shader::Variable<float>& sum : sums) partial.sums.push_back(sum.get());
    return partial;
  }

  Partial join_teams(Partial partial) const {
    Team all(context_, tiling_.teams(), tiling_.team, tiling_.shuffles);
    const F32 peak = all.reduce({Element::of(partial.peak)},
                                [](const Team::Values& a, const Team::Values& b) {
                                  return Team::Values{Element::of(max(a[0].f32(), b[0].f32()))};
                                })[0]
                         .f32();
    const F32 shrink = exp(partial.peak - peak);
    for (F32& sum : partial.sums) sum = sum * shrink;
    return {peak, all.reduce(partial.sums, Combine::sum)};
  }

  /// Word 0 is the peak.
  U32 partial_position(const Expr& part, int word) const {
    return shader_.value(((row_ * tiling_.key_splits + part) * (tiling_.vector_width + 2) + word) * tiling_.team +
                         member_);
  }

  void publish(const Partial& partial) const {
    const BufferView memory = context_.temporary(partial_results, Usage::coherent);
    shader_.when(shader_.less(context_.thread(), tiling_.team), [&] {
      for (int word = 0; word < tiling_.vector_width + 2; ++word) {
        memory.store(partial_position(part_, word),
                     {shader::bitcast<uint32_t>(word == 0 ? partial.peak : partial.sums[word - 1])});
      }
    });
  }

  /// In their own order, whichever came last, so the bits never change.
  Partial join_parts() const {
    const BufferView memory = context_.temporary(partial_results, Usage::coherent);
    const auto read = [&](int part, int word) {
      return shader::bitcast<float>(memory.load(partial_position(part, word), 1)[0]);
    };
    std::vector<F32> peaks;
    Partial whole{shader_.f32(lowest_score), std::vector(tiling_.vector_width + 1, shader_.f32(0))};
    for (int part = 0; part < tiling_.key_splits; ++part)
      whole.peak = max(whole.peak, peaks.emplace_back(read(part, 0)));
    for (int part = 0; part < tiling_.key_splits; ++part) {
      const F32 shrink = exp(peaks[part] - whole.peak);
      for (int component = 0; component <= tiling_.vector_width; ++component)
        whole.sums[component] = fma(read(part, component + 1), shrink, whole.sums[component]);
    }
    return whole;
  }

  void store(const Partial& whole) const {
    const F32 factor = select(whole.sums.back() != 0.0F, shader_.f32(1) / whole.sums.back(), 0.0F);
    shader_.when(shader_.less(context_.thread() * tiling_.vector_width, node_.shape.back()), [&] {
      std::vector<Index> indices;
      std::vector<Element> values;
      for (int component = 0; component < tiling_.vector_width; ++component) {
        indices.push_back(index(query_, column(component, node_.shape.back())));
        values.push_back(convert(Element::of(whole.sums[component] * factor), node_.dtype));
      }
      context_.store(indices, values);
    });
  }

  Context& context_;
  Shader& shader_;
  const Node& node_;
  const DecodeTiling& tiling_;
  Expr row_, part_, member_;
  Index batch_;
  Expr query_, key_count_;
  Team team_;
};

/// Cycles, roughly: each round waits for memory, and shares its unit's path to the cache.
double estimate(const Problem& problem, const DecodeTiling& tiling, int64_t rows, int64_t keys) {
  const auto rounds = static_cast<double>(divide_up(keys, tiling.keys_in_round()));
  const auto crowd = static_cast<double>(divide_up(rows * tiling.key_splits, problem.compute_units()) * tiling.threads);
  return rounds * (1000 + 2.5 * crowd) + 1.5 * crowd + (tiling.key_splits > 1 ? 2500 + 100 * tiling.key_splits : 0);
}

std::vector<DecodeTiling> decode_tilings(const Problem& problem) {
  const Capabilities& capabilities = problem.capabilities;
  const Expr& head = problem.operand(op::Attention::queries).shape.back();
  const Expr& features = problem.node().shape.back();
  if (!head.is_constant() || !features.is_constant() || head == 0) return {};
  DecodeTiling tiling{.in_flight =
                          problem.family().compiles_slowly ? 1 : std::clamp(problem.family().registers / 48, 1, 4)};
  tiling.in_flight = static_cast<int>(std::bit_floor(static_cast<unsigned>(tiling.in_flight)));
  while (head.value() % tiling.vector_width != 0 || features.value() % tiling.vector_width != 0)
    tiling.vector_width /= 2;
  const int64_t width = std::max(head.value(), features.value()) / tiling.vector_width;
  if (width > 64) return {};
  tiling.team = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(width)));
  std::vector<DecodeTiling> tilings;
  for (const uint32_t threads : {128U, 256U, 512U}) {
    const uint32_t shared_bytes = threads * 4 * (tiling.in_flight + tiling.vector_width + 2) + 16;
    // All threads of a workgroup are resident at once, so a large one leaves each few registers.
    if (threads > 256 && capabilities.family.has_few_registers()) continue;
    if (threads > capabilities.max_threads || shared_bytes > capabilities.max_shared_bytes) continue;
    tiling.threads = static_cast<int>(threads);
    tiling.shuffles = can_shuffle(capabilities, threads);
    for (tiling.key_splits = 1; tiling.key_splits <= (can_split_k(capabilities) ? 16 : 1); tiling.key_splits *= 2)
      tilings.push_back(tiling);
  }
  return tilings;
}

}  // namespace

std::vector<Recipe> decode_recipes(const Problem& problem, double flops) {
  const Shape& shape = problem.node().shape;
  const Expr rows = element_count({shape.begin(), shape.end() - 1});
  const int64_t row_count = problem.now(rows);
  const int64_t keys = problem.now(problem.operand(op::Attention::keys).shape[shape.size() - 2]);
  std::vector<DecodeTiling> tilings = decode_tilings(problem);
  std::erase_if(
      tilings, [&](const DecodeTiling& tiling) { return tiling.key_splits > 1 && tiling.keys_in_round() >= 2 * keys; });
  std::ranges::stable_sort(tilings, {},
                           [&](const DecodeTiling& tiling) { return estimate(problem, tiling, row_count, keys); });
  std::vector<Recipe> recipes;
  for (const DecodeTiling& tiling : tilings) {
    Stage stage{static_cast<uint32_t>(tiling.threads), rows * tiling.key_splits,
                [tiling](Context& context) { DecodeWriter(context, tiling).write(); }};
    stage.uses_subgroups = tiling.shuffles;
    Recipe recipe{fmt::format("decode team {} of {} split {}", tiling.team, tiling.threads, tiling.key_splits),
                  {std::move(stage)},
                  {},
                  flops};
    if (tiling.key_splits > 1)
      recipe.temporaries = {{row_count * tiling.key_splits * (tiling.vector_width + 2) * tiling.team * 4},
                            {row_count * 4, true}};
    recipes.push_back(std::move(recipe));
  }
  return recipes;
}

}  // namespace pumice::kernels

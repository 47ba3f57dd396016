// Attention for a query or two against a long cache. Tiles would be mostly empty, so a few threads take each key
// straight from memory, and several workgroups may share the keys of one query (flash-decoding).
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/integer.h"
#include "base/order.h"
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
  int heads = 1;      ///< Of queries that share their keys and values, which are then read once for all.
  /// The threads that join their partial results by shuffles, before they meet the rest in shared memory.
  int joined = 8;

  bool shuffles() const { return joined > team; }
  int teams() const { return threads / team; }
  int keys_in_round() const { return teams() * in_flight * key_splits; }
  /// The features of a head, rounded up, and how many of them one thread finishes.
  int width() const { return team * vector_width; }
  int finished_together() const {
    return std::min(vector_width,
                    std::max(2, static_cast<int>(std::bit_ceil<uint64_t>(divide_up(heads * width(), threads)))));
  }
  /// Of the partial results of all heads: for each its sums, then its peak and its total.
  int partial_words() const { return heads * (width() + 2); }
};

/// A softmax-weighted sum over some of the keys, not yet divided.
struct Partial {
  F32 peak;
  std::vector<F32> sums;  ///< The values' components, then the total weight.
};

F32 exp(F32 x) { return call(shader::Builtin::exp, x); }

/// The rows of the result, with `heads` neighbouring heads as one.
Shape rows_of(const Problem& problem, int heads) {
  Shape rows(problem.node().shape.begin(), problem.node().shape.end() - 1);
  if (heads > 1) rows[rows.size() - 2] = rows[rows.size() - 2] / heads;
  return rows;
}

class DecodeWriter {
 public:
  DecodeWriter(Context& context, const DecodeTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        node_(context.problem().node()),
        op_(*node_.as<op::Attention>()),
        tiling_(tiling),
        row_(context.group() / tiling.key_splits),
        part_(context.group() % tiling.key_splits),
        member_(context.thread() % tiling.team),
        batch_(context.unravel(row_, rows_of(context.problem(), tiling.heads))),
        query_(batch_.back()),
        key_count_(context.problem().operand(op::Attention::keys).shape[batch_.size() - 1]),
        team_(context, tiling.team, 1, can_shuffle(context.problem().capabilities, tiling.threads)) {
    batch_.pop_back();
    const int in_head = tiling.width() / tiling.finished_together();
    const Expr finisher = context.clamped(context.thread(), tiling.heads * in_head);
    finishes_ = shader_.less(context.thread(), tiling.heads * in_head);
    finished_head_ = finisher / in_head;
    finished_column_ = finisher % in_head * tiling.finished_together();
  }

  void write() {
    const int parts = tiling_.threads / tiling_.joined;
    const shader::Shared memory(shader_, int64_t{parts} * tiling_.partial_words());
    const std::vector<Partial> own = walk_keys();
    for (int head = 0; head < tiling_.heads; ++head) {
      const Partial joined = join_neighbours(own[head]);
      shader_.when(shader_.less(context_.thread() % tiling_.joined, tiling_.team), [&] {
        publish(joined, context_.thread() / tiling_.joined, head, member_ * tiling_.vector_width,
                [&](U32 at, U32 word) { memory.store(at, {word}); });
      });
    }
    shader_.barrier();
    if (tiling_.key_splits == 1) {
      return shader_.when(finishes_, [&] { store(join_parts(0, parts, [&](U32 at) { return memory.load(at)[0]; })); });
    }
    const BufferView splits = context_.temporary(partial_results, Usage::coherent);
    shader_.when(finishes_, [&] {
      publish(join_parts(0, parts, [&](U32 at) { return memory.load(at)[0]; }), context_.group(), finished_head_,
              finished_column_, [&](U32 at, U32 word) { splits.store(at, {word}); });
    });
    const shader::Shared flag(shader_, 1, 4);
    shader_.when(is_last_split(context_, split_counters, row_, tiling_.key_splits, flag, 0) && finishes_, [&] {
      store(join_parts(row_ * tiling_.key_splits, tiling_.key_splits, [&](U32 at) { return splits.load(at, 1)[0]; }));
    });
  }

 private:
  Index index(const Expr& head, const Expr& row, const Expr& column) const {
    Index result = batch_;
    if (tiling_.heads > 1) result.back() = result.back() * tiling_.heads + head;
    result.insert(result.end(), {row, column});
    return result;
  }

  std::vector<F32> load_vector(int operand, int head, const Expr& row) const {
    const Expr& width = context_.problem().operand(operand).shape.back();
    std::vector<F32> values;
    for (int component = 0; component < tiling_.vector_width; ++component) {
      const Expr column =
          context_.clamped_component(member_ * tiling_.vector_width, component, tiling_.vector_width, width);
      values.push_back(context_.load(operand, index(head, row, column)).f32());
    }
    return values;
  }

  /// Head by head.
  std::vector<F32> scores_of(const std::vector<std::vector<F32>>& queries, const Index& keys) {
    const Bool has_features =
        shader_.less(member_ * tiling_.vector_width, context_.problem().operand(op::Attention::queries).shape.back());
    std::vector<F32> scores;
    std::vector<F32> masks;
    for (int head = 0; head < tiling_.heads; ++head) {
      for (const Expr& key : keys) {
        const Expr row = context_.clamped(key, key_count_);
        const std::vector<F32> features = load_vector(op::Attention::keys, 0, row);
        F32 dot = queries[head][0] * features[0];
        for (int component = 1; component < tiling_.vector_width; ++component)
          dot = fma(queries[head][component], features[component], dot);
        scores.push_back(select(has_features, dot, 0.0F));
        if (op_.has_mask) masks.push_back(load_mask(context_, index(head, query_, row)));
      }
    }
    scores = team_.reduce(scores, Combine::sum);
    for (size_t i = 0; i < scores.size(); ++i) {
      const Expr& key = keys[i % keys.size()];
      const F32 score = scores[i] * static_cast<float>(op_.scale);
      Bool visible = shader_.less(key, key_count_);
      if (op_.causal) visible = visible && shader_.non_negative(query_ - key);
      scores[i] = select(visible, masks.empty() ? score : masked(op_, score, masks[i]), hidden_score);
    }
    return scores;
  }

  /// Where one round takes all keys, it does not wait for the hint.
  Expr rounds() const {
    if (proves_less_equal(key_count_, tiling_.keys_in_round()) && proves_less_equal(1, key_count_)) return 1;
    Expr keys = 0;
    for (int head = 0; head < tiling_.heads; ++head) {
      Index batch = index(head, 0, 0);
      batch.resize(batch_.size());
      keys = max(keys, keys_in_sight(context_, batch, query_, 1));
    }
    return ceil_div(keys, tiling_.keys_in_round());
  }

  /// For each head.
  std::vector<Partial> walk_keys() {
    std::vector<std::vector<F32>> queries;
    std::vector<shader::Variable<float>> peaks;
    std::vector<std::vector<shader::Variable<float>>> sums(tiling_.heads);
    for (int head = 0; head < tiling_.heads; ++head) {
      queries.push_back(load_vector(op::Attention::queries, head, query_));
      peaks.emplace_back(shader_.f32(lowest_score));
      for (int component = 0; component <= tiling_.vector_width; ++component) sums[head].emplace_back(shader_.f32(0));
    }
    shader_.repeat(rounds(), [&](const Expr& round) {
      Index keys;
      std::vector<std::vector<F32>> values;
      for (int i = 0; i < tiling_.in_flight; ++i) {
        keys.push_back(((round * tiling_.key_splits + part_) * tiling_.in_flight + i) * tiling_.teams() +
                       context_.thread() / tiling_.team);
        values.push_back(load_vector(op::Attention::values, 0, context_.clamped(keys.back(), key_count_)));
        values.back().push_back(shader_.f32(1));
      }
      const std::vector<F32> all_scores = scores_of(queries, keys);
      for (size_t head = 0; head < peaks.size(); ++head) {
        const auto scores = std::span(all_scores).subspan(head * keys.size(), keys.size());
        // A NaN may be lost here, but it reaches the result through its own weight.
        F32 highest = peaks[head].get();
        for (const F32 score : scores) highest = max(highest, score);
        const F32 shrink = exp(peaks[head].get() - highest);
        for (size_t component = 0; component < sums[head].size(); ++component) {
          F32 sum = sums[head][component].get() * shrink;
          for (size_t i = 0; i < keys.size(); ++i) sum = fma(exp(scores[i] - highest), values[i][component], sum);
          sums[head][component].set(sum);
        }
        peaks[head].set(highest);
      }
    });
    std::vector<Partial> partials;
    for (size_t head = 0; head < peaks.size(); ++head) {
      partials.push_back({peaks[head].get()});
      for (const shader::Variable<float>& sum : sums[head]) partials.back().sums.push_back(sum.get());
    }
    return partials;
  }

  Partial join_neighbours(Partial partial) const {
    if (!tiling_.shuffles()) return partial;
    Team teams(context_, tiling_.joined / tiling_.team, tiling_.team, true);
    const auto greater = [](const Team::Values& a, const Team::Values& b) {
      return Team::Values{Element::of(max(a[0].f32(), b[0].f32()))};
    };
    const F32 peak = teams.reduce({Element::of(partial.peak)}, greater)[0].f32();
    const F32 shrink = exp(partial.peak - peak);
    for (F32& sum : partial.sums) sum = sum * shrink;
    return {peak, teams.reduce(partial.sums, Combine::sum)};
  }

  U32 position(const Expr& part, const Expr& head, const Expr& word) const {
    return shader_.value(part * tiling_.partial_words() + head * (tiling_.width() + 2) + word);
  }

  /// Writes the sums of the features from `column` on. The first thread of a head adds the peak and the total.
  void publish(const Partial& partial, const Expr& part, const Expr& head, const Expr& column,
               const std::function<void(U32 at, U32 word)>& write) const {
    const auto put = [&](const Expr& word, F32 value) {
      write(position(part, head, word), shader::bitcast<uint32_t>(value));
    };
    for (int i = 0; i + 1 < std::ssize(partial.sums); ++i) put(column + i, partial.sums[i]);
    shader_.when(shader_.less(column, 1), [&] {
      put(tiling_.width(), partial.peak);
      put(tiling_.width() + 1, partial.sums.back());
    });
  }

  /// Of the features that this thread finishes. The parts are added in their own order, so the bits never change.
  Partial join_parts(const Expr& first, int count, const std::function<U32(U32 at)>& read) const {
    const auto get = [&](const Expr& part, const Expr& word) {
      return shader::bitcast<float>(read(position(first + part, finished_head_, word)));
    };
    const auto for_each_part = [&](const std::function<void(const Expr&)>& body) {
      if (context_.problem().family().has_register_budget()) return shader_.repeat(count, body, shader::Unroll::never);
      for (int part = 0; part < count; ++part) body(part);
    };
    const shader::Variable<float> peak(shader_.f32(lowest_score));
    for_each_part([&](const Expr& part) { peak.set(max(peak.get(), get(part, tiling_.width()))); });
    std::vector<shader::Variable<float>> sums;
    for (int i = 0; i <= tiling_.finished_together(); ++i) sums.emplace_back(shader_.f32(0));
    for_each_part([&](const Expr& part) {
      const F32 shrink = exp(get(part, tiling_.width()) - peak.get());
      for (int i = 0; i < std::ssize(sums); ++i) {
        const Expr word = i < tiling_.finished_together() ? finished_column_ + i : tiling_.width() + 1;
        sums[i].set(fma(get(part, word), shrink, sums[i].get()));
      }
    });
    Partial whole{peak.get()};
    for (const shader::Variable<float>& sum : sums) whole.sums.push_back(sum.get());
    return whole;
  }

  void store(const Partial& whole) const {
    const F32 factor = inverse_total(op_, whole.sums.back());
    Fragment fragment{0, finished_column_, shader_.boolean(true)};
    for (size_t i = 0; i + 1 < whole.sums.size(); ++i) fragment.values.push_back(whole.sums[i] * factor);
    Index batch = index(finished_head_, 0, 0);
    batch.resize(batch_.size());
    store_attended(context_, batch, query_, 0, fragment);
  }

  Context& context_;
  Shader& shader_;
  const Node& node_;
  const op::Attention& op_;
  const DecodeTiling& tiling_;
  Expr row_, part_, member_;
  Index batch_;
  Expr query_, key_count_;
  Team team_;
  Bool finishes_;
  Expr finished_head_, finished_column_;
};

/// Whether each run of `heads` along the last batch dimension sees the same elements of an operand.
bool is_shared_by(const Node& operand, int heads) {
  const int axis = operand.rank() - 3;
  if (axis < 0 || !operand.is<op::View>() || operand.shape[axis].divisor() % heads != 0) return false;
  Index index = axes_of(operand.shape);
  index[axis] = Expr::axis(axis, operand.shape[axis] / heads) * heads;
  const Index first = compose(expressions_of(operand.op), index);
  for (int head = 1; head < heads; ++head) {
    index[axis] = index[axis] + 1;
    if (compose(expressions_of(operand.op), index) != first) return false;
  }
  return true;
}

/// Cycles, roughly: each round waits for memory, and shares its unit's path to the cache and its arithmetic.
double estimate(const Problem& problem, const DecodeTiling& tiling, int64_t keys) {
  const int64_t groups = problem.now(element_count(rows_of(problem, tiling.heads))) * tiling.key_splits;
  const auto rounds = static_cast<double>(divide_up(keys, tiling.keys_in_round()));
  const auto crowd = static_cast<double>(divide_up(groups, problem.compute_units()) * tiling.threads);
  const double in_round = tiling.in_flight * (0.35 + 0.28 * tiling.heads);
  return rounds * (800 + 50 * tiling.in_flight * tiling.heads + in_round * crowd) + 0.5 * crowd * tiling.heads +
         (tiling.key_splits > 1 ? 2500 + 30 * tiling.key_splits : 0);
}

std::vector<DecodeTiling> decode_tilings(const Problem& problem) {
  const Capabilities& capabilities = problem.capabilities;
  const GpuFamily& family = problem.family();
  const Expr& head = problem.operand(op::Attention::queries).shape.back();
  const Expr& features = problem.node().shape.back();
  if (!head.is_constant() || !features.is_constant() || head == 0) return {};
  DecodeTiling tiling;
  while (head.value() % tiling.vector_width != 0 || features.value() % tiling.vector_width != 0)
    tiling.vector_width /= 2;
  const int64_t width = std::max(head.value(), features.value()) / tiling.vector_width;
  if (width > 64) return {};
  tiling.team = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(width)));
  std::vector<DecodeTiling> tilings;
  for (tiling.heads = 1; tiling.heads <= 4; ++tiling.heads) {
    if (tiling.heads > 1 && !(is_shared_by(problem.operand(op::Attention::keys), tiling.heads) &&
                              is_shared_by(problem.operand(op::Attention::values), tiling.heads)))
      continue;
    // Each head takes about 20 registers, and so does each key in flight.
    const int room = (family.registers - 20 * tiling.heads - 8) / 24;
    if (room < 1 && tiling.heads > 1) continue;
    tiling.in_flight =
        family.compiles_slowly
            ? 1
            : static_cast<int>(std::bit_floor<unsigned>(std::clamp(std::min(room, family.registers / 48), 1, 4)));
    for (const int threads : {128, 256, 512, 1024}) {
      tiling.threads = threads;
      const bool shuffles = can_shuffle(capabilities, threads);
      tiling.joined = shuffles ? std::max<int>(tiling.team, static_cast<int>(capabilities.subgroup_size)) : tiling.team;
      const bool meets_in_memory = !shuffles || std::cmp_greater(tiling.team, capabilities.subgroup_size);
      const int shared_words = threads / tiling.joined * tiling.partial_words() +
                               (meets_in_memory ? threads * tiling.in_flight * tiling.heads : 0) + 12;
      // All threads of a workgroup are resident at once, so a large one leaves each few registers.
      if (threads >
          (family.has_few_registers() ? 256 : (family.has_register_budget() || tiling.heads > 1 ? 512 : 1024)))
        continue;
      if (std::cmp_greater(threads, capabilities.max_threads) ||
          std::cmp_greater(4 * shared_words, capabilities.max_shared_bytes) || tiling.heads > tiling.teams())
        continue;
      for (tiling.key_splits = 1; tiling.key_splits <= (can_split_k(capabilities) ? 16 : 1); tiling.key_splits *= 2)
        tilings.push_back(tiling);
    }
  }
  return tilings;
}

}  // namespace

std::vector<Recipe> decode_recipes(const Problem& problem, double flops) {
  const int64_t keys = problem.now(problem.operand(op::Attention::keys).shape[problem.node().rank() - 2]);
  std::vector<DecodeTiling> tilings = decode_tilings(problem);
  std::erase_if(
      tilings, [&](const DecodeTiling& tiling) { return tiling.key_splits > 1 && tiling.keys_in_round() >= 2 * keys; });
  sort_by(tilings, [&](const DecodeTiling& tiling) { return estimate(problem, tiling, keys); });
  std::vector<Recipe> recipes;
  for (const DecodeTiling& tiling : tilings) {
    const Expr rows = element_count(rows_of(problem, tiling.heads));
    Stage stage{static_cast<uint32_t>(tiling.threads), rows * tiling.key_splits,
                [tiling](Context& context) { DecodeWriter(context, tiling).write(); }};
    stage.uses_subgroups = can_shuffle(problem.capabilities, tiling.threads);
    const std::string heads = tiling.heads > 1 ? fmt::format(" heads {}", tiling.heads) : "";
    Recipe recipe{fmt::format("decode team {} of {} split {}{}", tiling.team, tiling.threads, tiling.key_splits, heads),
                  {std::move(stage)},
                  {},
                  flops};
    if (tiling.key_splits > 1)
      recipe.temporaries = {{problem.now(rows) * tiling.key_splits * tiling.partial_words() * 4},
                            {problem.now(rows) * 4, true}};
    recipes.push_back(std::move(recipe));
  }
  return recipes;
}

}  // namespace pumice::kernels

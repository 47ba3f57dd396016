#include "kernels/indexing/sort.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/integer.h"
#include "kernels/indexing/lines.h"

namespace pumice::kernels {
namespace {

constexpr uint32_t threads = 128;
/// With 64-bit keys it takes 12 KiB of shared memory.
constexpr uint32_t largest_tile = 1024;
constexpr uint32_t fan_in = 4;

/// Each line in memory: `total` entries, as sorted runs of `length`, of which the last may be shorter.
struct Runs {
  int64_t length, total;
};

/// What is left when each `span` of `total` entries becomes one run of at most `count`.
Runs merged(int64_t total, int64_t span, int64_t count) {
  const int64_t length = std::min(span, count);
  return {length, total / span * length + std::min(total % span, length)};
}

enum Argument : uint8_t { length_after, total_after, length_before, total_before };

Bool precedes(const SortEntry& a, const SortEntry& b) {
  Bool is_less = a.back() < b.back();
  for (size_t word = a.size() - 1; word-- > 0;) is_less = a[word] < b[word] || (a[word] == b[word] && is_less);
  return is_less;
}

int stored_words(const SortJob& job) { return job.key_words == 1 ? 2 : 4; }

/// Puts an entry at `rank` of a line's run in the temporary `target`, or delivers it if there is none.
void emit(Context& context, const SortJob& job, std::optional<int> target, U32 line, U32 run, U32 rank,
          SortEntry entry) {
  Shader& shader = context.shader();
  if (!target) {
    return shader.when(rank < shader.value(job.count), [&] {
      job.deliver(context, shader.index(line, job.lines), shader.index(rank, job.count), entry);
    });
  }
  entry.resize(stored_words(job), shader.u32(0));
  const U32 length = context.argument(length_after);
  const U32 total = context.argument(total_after);
  shader.when(rank < length && run * length + rank < total,
              [&] { context.temporary(*target, Usage::write).store(line * total + run * length + rank, entry); });
}

/// Entries in shared memory, a plane for each word.
class Tile {
 public:
  Tile(Shader& shader, uint32_t size, int words) : memory_(shader, int64_t{size} * words), size_(size), words_(words) {}

  SortEntry load(U32 place) const {
    SortEntry entry;
    for (uint32_t word = 0; word < words_; ++word) entry.push_back(memory_.load(place + word * size_)[0]);
    return entry;
  }
  void store(U32 place, const SortEntry& entry) const {
    for (uint32_t word = 0; word < words_; ++word) memory_.store(place + word * size_, {entry[word]});
  }

  /// Sorts each aligned `span` of entries.
  void sort(U32 thread, uint32_t span) const {
    Shader& shader = memory_.shader();
    shader.loop(0U, static_cast<uint32_t>(std::countr_zero(span)), 1U, [&](U32 level) {
      const U32 falling = (shader.u32(2) << level) & (span - 1);
      shader.loop(0U, level + 1U, 1U, [&](U32 step) {
        const U32 distance = shader.u32(1) << (level - step);
        for (uint32_t first = 0; first < size_ / 2; first += threads) order_pair(thread + first, distance, falling);
        shader.barrier();
      });
    });
  }

 private:
  void order_pair(U32 pair, U32 distance, U32 falling) const {
    const U32 low = pair * 2U - (pair & (distance - 1U));
    const SortEntry a = load(low);
    const SortEntry b = load(low + distance);
    memory_.shader().when(precedes(b, a) == ((low & falling) == 0U), [&] {
      store(low, b);
      store(low + distance, a);
    });
  }

  shader::Shared memory_;
  uint32_t size_, words_;
};

uint32_t tile_size(uint32_t span) { return std::max(span, 2 * threads); }

/// Makes a run of each `span` positions. Short lines share a tile.
void write_tiles(Context& context, const SortJob& job, uint32_t span, std::optional<int> target) {
  Shader& shader = context.shader();
  const uint32_t size = tile_size(span);
  const Tile tile(shader, size, job.key_words + 1);
  const U32 thread = shader.value(context.thread());
  const U32 runs = shader.value(target ? ceil_div(job.length, span) : 1);
  const auto each_place = [&](const std::function<void(U32 place, U32 line, U32 run)>& body) {
    shader.loop(0U, size, threads, [&](U32 first) {
      const U32 number = shader.value(context.group()) * (size / span) + (first + thread) / span;
      body(first + thread, number / runs, number % runs);
    });
  };
  each_place([&](U32 place, U32 line, U32 run) {
    const U32 position = run * span + place % span;
    SortEntry entry = job.key(context, shader.index(min(line, shader.value(job.lines - 1)), job.lines),
                              shader.index(min(position, shader.value(job.length - 1)), job.length));
    // Padding has the greatest key and a later position than any true entry, so it sorts last.
    for (U32& word : entry) word = select(position < shader.value(job.length), word, ~0U);
    entry.push_back(position);
    tile.store(place, entry);
  });
  shader.barrier();
  tile.sort(thread, span);
  each_place([&](U32 place, U32 line, U32 run) {
    shader.when(line < shader.value(job.lines),
                [&] { emit(context, job, target, line, run, place % span, tile.load(place)); });
  });
}

void write_merge(Context& context, const SortJob& job, int source, std::optional<int> target) {
  Shader& shader = context.shader();
  const U32 length = context.argument(length_before);
  const U32 total = context.argument(total_before);
  const U32 number = shader.value(context.group() * threads + context.thread());
  const U32 line = number / total;
  const auto entry_at = [&](U32 place) {
    SortEntry entry = context.temporary(source, Usage::read).load(line * total + place, stored_words(job));
    entry.resize(job.key_words + 1);
    return entry;
  };
  shader.when(line < shader.value(job.lines), [&] {
    const U32 place = number % total;
    const U32 run = place / length;
    const SortEntry mine = entry_at(place);
    std::vector<shader::Variable<uint32_t>> ahead;
    for (uint32_t other = 1; other < fan_in; ++other) ahead.emplace_back(shader.u32(0));
    // The searches go in step, so that their loads are in flight together.
    const U32 top_bit = shader::bitcast<uint32_t>(highest_bit(length));
    shader.loop(0U, top_bit + 1U, 1U, [&](U32 step) {
      for (uint32_t other = 1; other < fan_in; ++other) {
        const U32 known = ahead[other - 1].get();
        const U32 guess = known + (shader.u32(1) << (top_bit - step));
        const U32 probe = (run ^ other) * length + guess - 1U;
        const Bool is_ahead = guess <= length && probe < total && precedes(entry_at(min(probe, total - 1U)), mine);
        ahead[other - 1].set(select(is_ahead, guess, known));
      }
    });
    U32 rank = place - run * length;
    for (const shader::Variable<uint32_t>& count : ahead) rank = rank + count.get();
    emit(context, job, target, line, run / fan_in, rank, mine);
  });
}

/// A line of dynamic length skips every other size, which halves the shaders that it may come to need.
uint32_t span_for(const Expr& length, int64_t now) {
  const uint32_t span = std::bit_ceil(static_cast<uint32_t>(std::clamp<int64_t>(now, 2, largest_tile)));
  return length.is_constant() || std::countr_zero(span) % 2 == 0 ? span : 2 * span;
}

std::vector<uint32_t> arguments_of(const Runs& after, const Runs& before) {
  return {static_cast<uint32_t>(after.length), static_cast<uint32_t>(after.total), static_cast<uint32_t>(before.length),
          static_cast<uint32_t>(before.total)};
}

/// Unsigned words that sort as the element does, with NaN the greatest and the two zeros equal.
std::vector<U32> key_of(const Element& x) {
  constexpr uint32_t sign = 0x80000000U;
  if (x.dtype == DType::i64) return {x.high_word() ^ sign, x.word()};
  if (x.dtype == DType::u32) return {x.word()};
  if (!is_float(x.dtype)) return {convert(x, DType::i32).word() ^ sign};
  const U32 bits = shader::bitcast<uint32_t>(x.f32());
  const U32 magnitude = bits & ~sign;
  return {select(magnitude <= 0x7f800000U, select(bits < sign, magnitude, -magnitude) + sign, ~0U)};
}

}  // namespace

void add_sort(Recipe& recipe, const Problem& problem, const SortJob& job) {
  const int64_t length = problem.now(job.length);
  const int64_t count = std::max<int64_t>(problem.now(job.count), 1);
  const uint32_t span = span_for(job.length, length);
  const auto add_target = [&](const Runs& runs) -> std::optional<int> {
    if (runs.total <= runs.length) return std::nullopt;
    recipe.temporaries.push_back({problem.now(job.lines) * runs.total * stored_words(job) * 4});
    return static_cast<int>(recipe.temporaries.size()) - 1;
  };
  Runs runs = merged(length, span, count);
  std::optional<int> target = add_target(runs);
  recipe.stages.push_back({threads, ceil_div(job.lines * divide_up(length, span), tile_size(span) / span),
                           [=](Context& context) { write_tiles(context, job, span, target); },
                           fmt::format("tiles of {} to {}", span, target.value_or(-1)), arguments_of(runs, runs)});
  // Two temporaries take turns; runs only shrink.
  std::optional<int> spare;
  while (target) {
    const int source = *target;
    const Runs before = std::exchange(runs, merged(runs.total, runs.length * fan_in, count));
    target = spare && runs.total > runs.length ? spare : add_target(runs);
    spare = source;
    recipe.stages.push_back({threads, ceil_div(job.lines * before.total, threads),
                             [=](Context& context) { write_merge(context, job, source, target); },
                             fmt::format("merge {} to {}", source, target.value_or(-1)), arguments_of(runs, before)});
  }
}

std::vector<Recipe> sort_recipes(const Problem& problem) {
  const op::ArgSort op = *problem.node().as<op::ArgSort>();
  const Lines lines(problem, op.axis);
  SortJob job{lines.count(), problem.operand(0).shape[op.axis], problem.node().shape[op.axis],
              words_in(problem.operand(0).dtype)};
  job.key = [=](Context& context, const Expr& line, const Expr& position) {
    std::vector<U32> key = key_of(context.load(0, lines.index(line, position)));
    for (U32& word : key) word = op.descending ? ~word : word;
    return key;
  };
  job.deliver = [=](Context& context, const Expr& line, const Expr& rank, const SortEntry& entry) {
    context.store({lines.index(line, rank)}, {Element::of(entry.back(), context.shader().u32(0))});
  };
  Recipe recipe{"merge"};
  add_sort(recipe, problem, job);
  return {recipe};
}

}  // namespace pumice::kernels

// Scatter, turned around so that each element of the result has one thread, which finds its own updates: by looking at
// all of them when they are few, from a table of the last writer, or in a list sorted by position.
#include <algorithm>
#include <numeric>

#include "kernels/indexing/sort.h"
#include "kernels/rows/team.h"

namespace pumice::kernels {
namespace {

constexpr uint32_t threads = 128;
/// Sorted updates are first joined in chunks of this many, so that no thread walks a long list alone.
constexpr uint32_t chunk = 256;

enum Operand : uint8_t { base, positions, updates };

/// Whether the positions are known to be the same all along an axis, as when whole rows are assigned.
bool is_broadcast(const Node& node, int axis) {
  const auto varies = [axis](const Expr& expression) { return expression.has(AtomKind::axis, axis); };
  return node.is<op::View>() && std::ranges::none_of(expressions_of(node.op), varies);
}

/// The sizes of the problem. A line is one (a, b) whose positions may differ from the others'.
struct Sizes {
  explicit Sizes(const Problem& problem)
      : slots(problem.node().shape[1]),
        count(problem.operand(updates).shape[1]),
        inner(problem.node().shape[2]),
        lines{is_broadcast(problem.operand(positions), 0) ? 1 : problem.node().shape[0],
              is_broadcast(problem.operand(positions), 2) ? 1 : inner} {}

  Expr line_of(const Index& index) const {
    return flatten({lines[0] == 1 ? 0 : index[0], lines[1] == 1 ? 0 : index[2]}, lines);
  }
  /// The entry of the table of last writers.
  Expr entry_of(const Index& index, const Expr& slot) const {
    return flatten({lines[0] == 1 ? 0 : index[0], slot, lines[1] == 1 ? 0 : index[2]}, {lines[0], slots, lines[1]});
  }

  Expr slots, count, inner;
  Shape lines;
};

using Body = std::function<void(Context&, const Index&)>;

/// A thread for each index of `shape`.
Stage over(const Shape& shape, const std::string& key, const Body& body) {
  const auto write = [=](Context& context) {
    Shader& shader = context.shader();
    const Expr mine = context.group() * threads + context.thread();
    shader.when(shader.less(mine, element_count(shape)),
                [&] { body(context, unflatten(shader.named(mine, element_count(shape)), shape)); });
  };
  return {threads, ceil_div(element_count(shape), threads), write, key};
}

/// Where an update goes, or the number of slots if nowhere.
U32 slot_of(Context& context, const Index& index) {
  const Element position = context.load(positions, index);
  const U32 slots = context.shader().value(context.problem().node().shape[1]);
  const U32 slot = min(position.word(), slots);
  return position.dtype == DType::i64 ? select(position.high_word() == 0U, slot, slots) : slot;
}

Element widened(const Element& x) { return is_float(x.dtype) ? convert(x, DType::f32) : x; }

void store_result(Context& context, const Index& index, const Element& value) {
  context.store({index}, {convert(value, context.problem().node().dtype)});
}

Recipe by_search(const Problem& problem, std::optional<Combine> how) {
  const Expr count = Sizes(problem).count;
  return {"search", {over(problem.node().shape, "", [=](Context& context, const Index& index) {
            Shader& shader = context.shader();
            const ElementVariable result(widened(context.load(base, index)));
            shader.repeat(count, [&](const Expr& update) {
              const Index from{index[0], update, index[2]};
              shader.when(slot_of(context, from) == shader.value(index[1]), [&] {
                const Element value = widened(context.load(updates, from));
                result.set(how ? combine(*how, result.get(), value) : value);
              });
            });
            store_result(context, index, result.get());
          })}};
}

/// A thread for each update, which it writes unless a later one has its position.
Recipe in_place(const Problem& problem) {
  const Sizes sizes(problem);
  return {"in place", {over(problem.operand(updates).shape, "", [=](Context& context, const Index& index) {
            Shader& shader = context.shader();
            const U32 slot = slot_of(context, index);
            const Element value = context.load(updates, index);
            const shader::Variable<bool> stands(slot < shader.value(sizes.slots));
            if (sizes.count != 1) {
              shader.loop(shader.value(index[1] + 1), shader.value(sizes.count), 1U, [&](U32 later) {
                stands.set(stands.get() &&
                           slot_of(context, {index[0], shader.index(later, sizes.count), index[2]}) != slot);
              });
            }
            shader.when(stands.get(), [&] {
              context.store({{index[0], shader.index(slot, sizes.slots), index[2]}}, {value});
            });
          })}};
}

/// Where each update is a whole row, as in a key-value cache: a workgroup looks through the later positions together,
/// and then writes a part of the row in vectors.
Recipe by_rows(const Problem& problem) {
  const Sizes sizes(problem);
  const auto vector_width = static_cast<int>(std::gcd<int64_t>(8, sizes.inner.divisor()));
  const Shape row{problem.node().shape[0], sizes.inner / vector_width};
  const Shape grid{sizes.count, ceil_div(element_count(row), threads)};
  const auto write = [=](Context& context) {
    Shader& shader = context.shader();
    const Index place = context.unravel(context.group(), grid);
    const Expr mine = place[1] * threads + context.thread();
    const Index at = context.unravel(context.clamped(mine, element_count(row)), row);
    const U32 slot = slot_of(context, {0, place[0], 0});
    std::vector<Element> values;
    for (int i = 0; i < vector_width; ++i)
      values.push_back(context.load(updates, {at[0], place[0], at[1] * vector_width + i}));
    Bool stands = shader.less(mine, element_count(row)) && slot < shader.value(sizes.slots);
    if (sizes.count != 1) {
      const shader::Variable<bool> is_overwritten(shader.boolean(false));
      shader.loop(shader.value(place[0] + 1 + context.thread()), shader.value(sizes.count), threads, [&](U32 later) {
        is_overwritten.set(is_overwritten.get() || slot_of(context, {0, shader.index(later, sizes.count), 0}) == slot);
      });
      Team all(context, threads, 1, can_shuffle(context.problem().capabilities, threads));
      stands = stands && all.reduce({select(is_overwritten.get(), shader.f32(1), 0.0F)}, Combine::sum)[0] == 0.0F;
    }
    shader.when(stands, [&] {
      std::vector<Index> indices;
      for (int i = 0; i < vector_width; ++i)
        indices.push_back({at[0], shader.index(slot, sizes.slots), at[1] * vector_width + i});
      context.store(indices, values);
    });
  };
  return {"rows in place",
          {{.threads = threads,
            .groups = element_count(grid),
            .body = write,
            .uses_subgroups = can_shuffle(problem.capabilities, threads)}}};
}

/// The table holds one more than the number of the last update. An integer maximum is the same in any order.
Recipe by_last_writer(const Problem& problem) {
  const Sizes sizes(problem);
  const Expr entries = element_count(sizes.lines) * sizes.slots;
  const auto clear = [](Context& context, const Index& index) {
    context.temporary(0, Usage::write).store(context.shader().value(index[0]), {context.shader().u32(0)});
  };
  const auto claim = [=](Context& context, const Index& index) {
    Shader& shader = context.shader();
    const U32 slot = slot_of(context, index);
    shader.when(slot < shader.value(sizes.slots), [&] {
      const U32 entry = shader.value(sizes.entry_of(index, shader.index(slot, sizes.slots)));
      context.temporary(0, Usage::write).atomic(shader::Atomic::max, entry, shader.value(index[1] + 1));
    });
  };
  const auto fetch = [=](Context& context, const Index& index) {
    Shader& shader = context.shader();
    const U32 writer = context.temporary(0, Usage::read).load(shader.value(sizes.entry_of(index, index[1])), 1)[0];
    const Element update = context.load(updates, {index[0], shader.index(max(writer, 1U) - 1U, sizes.count), index[2]});
    store_result(context, index, choose(writer != 0U, update, context.load(base, index)));
  };
  const auto write = [=](Context& context, const Index& index) {
    Shader& shader = context.shader();
    const U32 slot = slot_of(context, index);
    const Element update = context.load(updates, index);
    shader.when(slot < shader.value(sizes.slots), [&] {
      const Expr row = shader.index(slot, sizes.slots);
      const U32 writer = context.temporary(0, Usage::read).load(shader.value(sizes.entry_of(index, row)), 1)[0];
      shader.when(writer == shader.value(index[1] + 1), [&] { context.store({{index[0], row, index[2]}}, {update}); });
    });
  };
  const bool is_in_place = problem.node().as<op::Scatter>()->in_place;
  return {
      "last writer",
      {over({entries}, "clear", clear), over({sizes.lines[0], sizes.count, sizes.lines[1]}, "claim", claim),
       is_in_place ? over(problem.operand(updates).shape, "write", write) : over(problem.node().shape, "fetch", fetch)},
      {{problem.now(entries) * 4}}};
}

/// One line's updates in the order of their slots, for the thread at `index`.
class SortedUpdates {
 public:
  static constexpr int list = 0;
  static constexpr int chunk_totals = 1;

  SortedUpdates(Context& context, Index index)
      : context_(context), shader_(context.shader()), sizes_(context.problem()), index_(std::move(index)) {}

  Element value_at(U32 rank) const {
    const Expr update = shader_.index(entry_at(rank)[1], sizes_.count);
    return widened(context_.load(updates, {index_[0], update, index_[2]}));
  }

  /// How many updates go to slots below `slot`.
  U32 count_below(U32 slot) const {
    const U32 count = shader_.value(sizes_.count);
    const U32 top_bit = shader::bitcast<uint32_t>(highest_bit(count));
    const shader::Variable<uint32_t> below(shader_.u32(0));
    shader_.loop(0U, top_bit + 1U, 1U, [&](U32 step) {
      const U32 guess = below.get() + (shader_.u32(1) << (top_bit - step));
      below.set(select(guess <= count && entry_at(min(guess, count) - 1U)[0] < slot, guess, below.get()));
    });
    return below.get();
  }

  U32 chunk_place(U32 number) const {
    const Expr chunks = sizes_.count / chunk;
    return shader_.value((index_[0] * chunks + shader_.index(number, chunks)) * sizes_.inner + index_[2]);
  }

 private:
  SortEntry entry_at(U32 rank) const {
    return context_.temporary(list, Usage::read).load(shader_.value(sizes_.line_of(index_) * sizes_.count) + rank, 2);
  }

  Context& context_;
  Shader& shader_;
  Sizes sizes_;
  Index index_;
};

/// The total of a chunk that spans several slots is never read.
void total_chunk(Context& context, const Index& index, Combine how) {
  Shader& shader = context.shader();
  const SortedUpdates sorted(context, index);
  const U32 first = shader.value(index[1] * chunk);
  const ElementVariable total(sorted.value_at(first));
  shader.loop(1U, chunk, 1U, [&](U32 step) { total.set(combine(how, total.get(), sorted.value_at(first + step))); });
  context.temporary(SortedUpdates::chunk_totals, Usage::write)
      .store(sorted.chunk_place(first / chunk), to_bits(total.get()));
}

void join_sorted(Context& context, const Index& index, Combine how, bool has_chunks) {
  Shader& shader = context.shader();
  const SortedUpdates sorted(context, index);
  const ElementVariable result(widened(context.load(base, index)));
  const shader::Variable<uint32_t> next(sorted.count_below(shader.value(index[1])));
  const U32 end = sorted.count_below(shader.value(index[1] + 1));
  const auto take_one = [&] {
    result.set(combine(how, result.get(), sorted.value_at(next.get())));
    next.set(next.get() + 1U);
  };
  const auto take_chunk = [&] {
    const Element so_far = result.get();
    const BufferView totals = context.temporary(SortedUpdates::chunk_totals, Usage::read);
    const auto words = totals.load(sorted.chunk_place(next.get() / chunk), words_in(so_far.dtype));
    result.set(combine(how, so_far, from_bits(words, so_far.dtype)));
    next.set(next.get() + chunk);
  };
  shader.loop_while([&] { return next.get() < end; },
                    [&] {
                      const U32 rank = next.get();
                      shader.when(shader.boolean(has_chunks) && rank % chunk == 0U && rank + chunk <= end, take_chunk,
                                  take_one);
                    });
  store_result(context, index, result.get());
}

Recipe by_sorting(const Problem& problem, Combine how) {
  const Sizes sizes(problem);
  const Shape& shape = problem.node().shape;
  const Shape chunks{shape[0], sizes.count / chunk, shape[2]};
  const bool has_chunks = problem.now(sizes.count) >= int64_t{4} * chunk;
  Recipe recipe{has_chunks ? "sorted chunks" : "sorted"};
  recipe.temporaries.push_back({problem.now(element_count(sizes.lines) * sizes.count) * 8});
  if (has_chunks) recipe.temporaries.push_back({problem.now(element_count(chunks)) * 8});

  SortJob job{element_count(sizes.lines), sizes.count, sizes.count, 1};
  job.key = [=](Context& context, const Expr& line, const Expr& update) {
    const Index sides = unflatten(line, sizes.lines);
    return std::vector{slot_of(context, {sides[0], update, sides[1]})};
  };
  job.deliver = [=](Context& context, const Expr& line, const Expr& rank, const SortEntry& entry) {
    context.temporary(SortedUpdates::list, Usage::write)
        .store(context.shader().value(line * sizes.count + rank), entry);
  };
  add_sort(recipe, problem, job);
  if (has_chunks) {
    recipe.stages.push_back(
        over(chunks, "chunks", [=](Context& context, const Index& index) { total_chunk(context, index, how); }));
  }
  recipe.stages.push_back(
      over(shape, "join", [=](Context& context, const Index& index) { join_sorted(context, index, how, has_chunks); }));
  return recipe;
}

}  // namespace

std::vector<Recipe> scatter_recipes(const Problem& problem) {
  const std::optional<Combine> how = problem.node().as<op::Scatter>()->combine;
  const int64_t count = problem.now(problem.operand(updates).shape[1]);
  if (problem.node().as<op::Scatter>()->in_place) {
    const bool has_rows = element_count(Sizes(problem).lines) == 1 &&
                          problem.now(element_count(problem.operand(updates).shape)) >= 64 * count;
    if (count <= 64) return {in_place(problem)};
    // Its comparisons grow with the square of the count.
    if (has_rows && count <= 4096) return {by_rows(problem), by_last_writer(problem)};
    return {by_last_writer(problem)};
  }
  if (count == 0) return {by_search(problem, how)};
  std::vector<Recipe> recipes{how ? by_sorting(problem, *how) : by_last_writer(problem)};
  // A search saves two or more dispatches, which is worth about this many comparisons.
  const int64_t comparisons = problem.now(element_count(problem.node().shape)) * count;
  const bool is_cheap = count <= 4 || (count <= 128 && comparisons <= problem.compute_units() * 32768);
  if (count <= 1024) recipes.insert(is_cheap ? recipes.begin() : recipes.end(), by_search(problem, how));
  return recipes;
}

}  // namespace pumice::kernels

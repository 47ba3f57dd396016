// Running sums, products and extremes. A team of threads walks along a line a tile at a time. A long line is cut into
// blocks, whose totals an earlier stage leaves in memory, so the order of every sum is fixed.
#include <algorithm>

#include "base/error.h"
#include "base/integer.h"
#include "kernels/access/context.h"
#include "kernels/indexing/lines.h"
#include "kernels/kernel.h"

namespace pumice::kernels {
namespace {

constexpr int threads = 128;
constexpr int vector_width = 4;
/// Every block adds up the totals of those before it.
constexpr int64_t most_blocks = 1024;
/// Of one team: enough to bound both the rounding error of the carry and the time that a workgroup takes.
constexpr int64_t most_tiles = 1024;

enum Argument : uint8_t { block_count, tiles_in_block };

DType accumulator(DType dtype) { return is_float(dtype) ? DType::f32 : dtype; }

class Scanner {
 public:
  Scanner(Context& context, int team, bool is_cut)
      : context_(context),
        shader_(context.shader()),
        op_(*context.problem().node().as<op::Scan>()),
        lines_(context.problem(), op_.axis),
        length_(context.problem().node().shape[op_.axis]),
        nothing_(identity(shader_, op_.combine, accumulator(context.problem().node().dtype))),
        team_(team),
        member_(context.thread() % team) {
    if (team > 1) memory_.emplace(shader_, threads, words_in(nothing_.dtype));
    const U32 job = shader_.value(context.group() * (threads / team) + context.thread() / team);
    const U32 line = is_cut ? job / context.argument(block_count) : job;
    is_real_ = line < shader_.value(lines_.count());
    line_ = shader_.index(min(line, shader_.value(lines_.count() - 1)), lines_.count());
    job_ = job;
    block_ = is_cut ? job % context.argument(block_count) : shader_.u32(0);
  }

  void write_totals() {
    const ElementVariable total(nothing_);
    each_tile([&](const Expr& first) { total.set(join(total.get(), running(first).back())); });
    const Element all = across_team(total.get()).total;
    shader_.when(shader_.less(member_, 1), [&] { context_.temporary(0, Usage::write).store(job_, to_bits(all)); });
  }

  void write_scan(bool is_cut) {
    const ElementVariable carry(is_cut ? total_of_earlier_blocks() : nothing_);
    each_tile([&](const Expr& first) {
      std::vector<Element> values = running(first);
      const auto [before, total] = across_team(values.back());
      const Element start = join(carry.get(), before);
      carry.set(join(carry.get(), total));
      for (Element& value : values) value = convert(join(start, value), context_.problem().node().dtype);
      store(first, values);
    });
  }

 private:
  struct Prefix {
    Element before, total;
  };

  Element join(const Element& a, const Element& b) const { return combine(op_.combine, a, b); }

  /// Calls `body` with the position of this thread's first element in each tile of its block.
  void each_tile(const std::function<void(const Expr&)>& body) {
    const U32 tiles = context_.argument(tiles_in_block);
    shader_.loop(0U, tiles, 1U, [&](U32 tile) {
      body((shader_.index(block_ * tiles + tile, INT32_MAX / (threads * vector_width)) * team_ + member_) *
           vector_width);
    });
  }

  /// How many neighbours are in or out of the line together.
  int width() const { return length_.divisor() % vector_width == 0 ? vector_width : 1; }

  Index index_at(const Expr& first, int component) const {
    const Expr vector = context_.clamped((first + component) / width(), length_ / width());
    return lines_.index(line_, vector * width() + component % width());
  }

  Bool is_inside(const Expr& first, int component) const {
    return shader_.less(first + component - component % width(), length_);
  }

  /// The running results within this thread's elements.
  std::vector<Element> running(const Expr& first) {
    std::vector<Element> values;
    for (int component = 0; component < vector_width; ++component) {
      const Element loaded = convert(context_.load(0, index_at(first, component)), nothing_.dtype);
      const Element value = choose(is_inside(first, component), loaded, nothing_);
      values.push_back(component == 0 ? value : join(values.back(), value));
    }
    return values;
  }

  void store(const Expr& first, const std::vector<Element>& values) {
    for (int start = 0; start < vector_width; start += width()) {
      shader_.when(is_real_ && is_inside(first, start), [&] {
        std::vector<Index> indices;
        for (int component = start; component < start + width(); ++component)
          indices.push_back(index_at(first, component));
        context_.store(indices, {values.begin() + start, values.begin() + start + width()});
      });
    }
  }

  /// The join of the earlier members' values, and that of all.
  Prefix across_team(const Element& mine) {
    Prefix prefix{nothing_, mine};
    // All the values of a round are in registers at once.
    const int radix = context_.problem().family().has_few_registers() ? 4 : 16;
    for (int stride = 1, count = 0; stride < team_; stride *= count) {
      count = std::min(radix, team_ / stride);
      memory_->store(shader_.value(context_.thread()), to_bits(prefix.total));
      shader_.barrier();
      const Expr place = context_.thread() / stride % count;
      for (int other = 0; other < count; ++other) {
        const U32 address = shader_.value(context_.thread() + (other - place) * stride);
        const Element value = from_bits(memory_->load(address), nothing_.dtype);
        prefix.before = choose(shader_.less(other, place), join(prefix.before, value), prefix.before);
        prefix.total = other == 0 ? value : join(prefix.total, value);
      }
      shader_.barrier();
    }
    return prefix;
  }

  Element total_of_earlier_blocks() {
    const ElementVariable total(nothing_);
    shader_.loop(shader_.value(member_), block_, static_cast<uint32_t>(team_), [&](U32 block) {
      const auto words = context_.temporary(0, Usage::read).load(job_ - block_ + block, words_in(nothing_.dtype));
      total.set(join(total.get(), from_bits(words, nothing_.dtype)));
    });
    return across_team(total.get()).total;
  }

  Context& context_;
  Shader& shader_;
  const op::Scan& op_;
  Lines lines_;
  Expr length_;
  Element nothing_;
  int team_;
  Expr member_, line_;
  U32 job_, block_;
  Bool is_real_;
  std::optional<shader::Shared> memory_;
};

Recipe whole_lines(const Expr& lines, int64_t length, int team) {
  Stage stage{threads, ceil_div(lines, threads / team),
              [team](Context& context) { Scanner(context, team, false).write_scan(false); }};
  stage.arguments = {1, static_cast<uint32_t>(divide_up(length, int64_t{team} * vector_width))};
  return {fmt::format("team {}", team), {std::move(stage)}};
}

Recipe cut_lines(const Problem& problem, const Expr& lines, int64_t tiles) {
  const int64_t wanted = std::max(divide_up(problem.compute_units() * 8, std::max<int64_t>(problem.now(lines), 1)),
                                  divide_up(tiles, most_tiles));
  const int64_t tiles_each = divide_up(tiles, std::min(wanted, most_blocks));
  const int64_t blocks = divide_up(tiles, tiles_each);
  const std::vector<uint32_t> arguments{static_cast<uint32_t>(blocks), static_cast<uint32_t>(tiles_each)};
  const auto totals = [](Context& context) { Scanner(context, threads, true).write_totals(); };
  const auto scan = [](Context& context) { Scanner(context, threads, true).write_scan(true); };
  return {"blocks",
          {{threads, lines * blocks, totals, "totals", arguments}, {threads, lines * blocks, scan, "scan", arguments}},
          {{problem.now(lines) * blocks * 4 * words_in(problem.node().dtype)}}};
}

}  // namespace

std::vector<Recipe> scan_recipes(const Problem& problem) {
  const int axis = problem.node().as<op::Scan>()->axis;
  const Expr lines = Lines(problem, axis).count();
  const int64_t length = problem.now(problem.node().shape[axis]);
  const int64_t tiles = std::max<int64_t>(divide_up(length, int64_t{threads} * vector_width), 1);
  const bool is_strided = order_by_stride(problem.operand_strides(0)).back() != axis;
  // Across a strided axis, neighbouring lines make the coalesced reads, so a thread takes a line if there are enough.
  const bool has_many_lines = problem.now(lines) >= problem.compute_units() * 256;
  const int best_team = length <= 16 || (is_strided && has_many_lines) ? 1 : length <= 256 ? 16 : threads;
  std::vector<Recipe> recipes;
  for (const int team : {best_team, best_team == threads ? 16 : threads, best_team == 1 ? 16 : 1}) {
    if (length <= most_tiles * team * vector_width) recipes.push_back(whole_lines(lines, length, team));
  }
  const bool should_cut = tiles > 8 && problem.now(lines) < problem.compute_units() * 4;
  if (tiles > 1) recipes.insert(should_cut ? recipes.begin() : recipes.end(), cut_lines(problem, lines, tiles));
  return recipes;
}

}  // namespace pumice::kernels

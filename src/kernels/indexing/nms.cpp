// Non-maximum suppression, a block of boxes at a time, so that memory does not grow with the square of their number.
//
// For each block, one stage finds every overlap in parallel: with the block's earlier boxes, as bits, and with the
// boxes kept from earlier blocks. Then one workgroup for each batch settles the block, a word of 32 boxes at a time.
#include <algorithm>
#include <cmath>

#include "base/integer.h"
#include "kernels/access/context.h"
#include "kernels/kernel.h"
#include "kernels/math/math.h"

namespace pumice::kernels {
namespace {

constexpr uint32_t threads = 128;
constexpr uint32_t largest_block = 1024;

/// `overlaps` has two words for each box of the block and each 32 boxes of it: the bits, and whether this share of the
/// earlier blocks suppresses the box. `kept` has a bit for every box.
enum Memory : uint8_t { overlaps, kept };
enum Argument : uint8_t { block_start, block_size };

U32 words_for(U32 boxes) { return (boxes + 31U) >> 5U; }
int64_t overlap_count(int64_t boxes) { return boxes * divide_up(boxes, 32); }

/// One block of one batch.
class Block {
 public:
  using Box = std::vector<F32>;

  Block(Context& context, U32 batch)
      : start(context.argument(block_start)),
        size(context.argument(block_size)),
        context_(context),
        shader_(context.shader()),
        shape_(context.problem().node().shape),
        batch_(batch) {
    const Shape batches(shape_.begin(), shape_.end() - 1);
    leading_ = unflatten(shader_.index(batch, element_count(batches)), batches);
    if (context.problem().node().inputs.size() < 2) return;
    const U32 count = shader::bitcast<uint32_t>(max(shader::bitcast<int32_t>(context.load(1, leading_).word()), 0));
    size = min(max(count, start) - start, size);
  }

  Index index_of(U32 box) const {
    Index index = leading_;
    index.push_back(shader_.index(box, shape_.back()));
    return index;
  }

  Box box_at(U32 number) const {
    Index index = index_of(number);
    index.emplace_back();
    Box box;
    for (int i = 0; i < context_.problem().operand(0).shape.back().value(); ++i) {
      index.back() = i;
      box.push_back(context_.load(0, index).f32());
    }
    return box;
  }

  /// Rounded at each step as torchvision's is, so that an overlap at the threshold falls on the same side.
  Bool overlap(const Box& a, const Box& b) const {
    const double threshold = context_.problem().node().as<op::Nms>()->threshold;
    const auto nearest = static_cast<float>(threshold);
    F32 ratio;
    shader_.exactly([&] {
      const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
      const F32 shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0.0F) * max(min(a[3], b[3]) - max(a[1], b[1]), 0.0F);
      ratio = math::divide(shared, area(a) + area(b) - shared);
    });
    const Bool is_above = ratio > (nearest > threshold ? std::nextafter(nearest, -INFINITY) : nearest);
    return a.size() > 4 ? is_above && a[4] == b[4] : is_above;
  }

  /// Positions in the two temporaries.
  U32 overlaps_at(U32 word, U32 box) const {
    const U32 room = context_.argument(block_size);
    return (batch_ * words_for(room) + word) * room + box;
  }
  U32 kept_at(U32 word) const { return batch_ * shader_.value(ceil_div(shape_.back(), 32)) + word; }

  U32 start;
  U32 size;  ///< Of the boxes that count.

 private:
  Context& context_;
  Shader& shader_;
  const Shape& shape_;
  U32 batch_;
  Index leading_;
};

/// Whether a kept box in every `stride`-th word of the earlier blocks, from `first`, overlaps `box`.
Bool is_suppressed_earlier(Context& context, const Block& block, const Block::Box& box, U32 first, U32 stride) {
  Shader& shader = context.shader();
  const shader::Variable<bool> found(shader.boolean(false));
  shader.loop(first, block.start >> 5U, stride, [&](U32 word) {
    const shader::Variable<uint32_t> left(context.temporary(kept, Usage::read).load(block.kept_at(word), 1)[0]);
    shader.loop_while([&] { return left.get() != 0U && !found.get(); },
                      [&] {
                        const U32 bit = shader::bitcast<uint32_t>(highest_bit(left.get()));
                        found.set(block.overlap(block.box_at(word * 32U + bit), box));
                        left.set(left.get() ^ (shader.u32(1) << bit));
                      });
  });
  return found.get();
}

void write_overlaps(Context& context, bool is_first) {
  Shader& shader = context.shader();
  const U32 room = context.argument(block_size);
  const U32 groups = (room * words_for(room) + (threads - 1)) / threads;
  const Block block(context, shader.value(context.group()) / groups);
  const U32 job = shader.value(context.group()) % groups * threads + shader.value(context.thread());
  const U32 word = job / room;
  const U32 mine = job % room;
  shader.when(word < words_for(block.size) && mine < block.size, [&] {
    const Block::Box box = block.box_at(block.start + mine);
    const shader::Variable<uint32_t> bits(shader.u32(0));
    shader.loop(word * 32U, min(word * 32U + 32U, mine), 1U, [&](U32 other) {
      bits.set(bits.get() |
               select(block.overlap(block.box_at(block.start + other), box), shader.u32(1) << (other & 31U), 0U));
    });
    const Bool is_gone =
        is_first ? shader.boolean(false) : is_suppressed_earlier(context, block, box, word, words_for(block.size));
    context.temporary(overlaps, Usage::write)
        .store(block.overlaps_at(word, mine), {bits.get(), select(is_gone, shader.u32(1), 0U)});
  });
}

class Settler {
 public:
  explicit Settler(Context& context)
      : context_(context),
        shader_(context.shader()),
        thread_(shader_.value(context.thread())),
        block_(context, shader_.value(context.group())),
        kept_(shader_, largest_block / 32),
        gone_(shader_, threads),
        rivals_(shader_, 32) {}

  void write() {
    shader_.loop(0U, words_for(block_.size), 1U, [&](U32 word) {
      gather(word);
      shader_.barrier();
      shader_.when(thread_ == 0U, [&] {
        const U32 bits = settle();
        kept_.store(word, {bits});
        context_.temporary(kept, Usage::write).store(block_.kept_at((block_.start >> 5U) + word), {bits});
      });
      shader_.barrier();
    });
    shader_.loop(thread_, context_.argument(block_size), threads, [&](U32 box) {
      const Bool is_kept = box < block_.size && ((kept_.load(box >> 5U)[0] >> (box & 31U)) & 1U) != 0U;
      context_.store({block_.index_of(block_.start + box)}, {Element::of(is_kept)});
    });
  }

 private:
  /// For each box of `word`, four threads share the search for a settled box that suppresses it.
  void gather(U32 word) {
    const U32 box = min(word * 32U + (thread_ & 31U), block_.size - 1U);
    const shader::Variable<uint32_t> gone(shader_.u32(0));
    // The later words tell only of earlier blocks.
    shader_.loop(thread_ >> 5U, select(block_.start == 0U, word + 1U, words_for(block_.size)), threads / 32,
                 [&](U32 other) {
                   const std::vector<U32> found =
                       context_.temporary(overlaps, Usage::read).load(block_.overlaps_at(other, box), 2);
                   gone.set(gone.get() | found[1]);
                   shader_.when(other < word, [&] { gone.set(gone.get() | (found[0] & kept_.load(other)[0])); });
                   shader_.when(other == word, [&] { rivals_.store(thread_ & 31U, {found[0]}); });
                 });
    gone_.store(thread_, {gone.get()});
  }

  U32 settle() {
    const shader::Variable<uint32_t> bits(shader_.u32(0));
    shader_.loop(0U, 32U, 1U, [&](U32 box) {
      U32 gone = rivals_.load(box)[0] & bits.get();
      for (uint32_t part = 0; part < threads; part += 32) gone = gone | gone_.load(box + part)[0];
      bits.set(bits.get() | select(gone == 0U, shader_.u32(1) << box, 0U));
    });
    return bits.get();
  }

  Context& context_;
  Shader& shader_;
  U32 thread_;
  Block block_;
  shader::Shared kept_, gone_, rivals_;
};

}  // namespace

std::vector<Recipe> nms_recipes(const Problem& problem) {
  const int64_t count = problem.now(problem.node().shape.back());
  const int64_t batches = problem.now(element_count(problem.node().shape)) / count;
  int64_t block = largest_block;
  while (block > 32 &&
         batches * overlap_count(block) * 8 > static_cast<int64_t>(problem.capabilities.max_binding_bytes))
    block /= 2;
  Recipe recipe{
      "blocks", {}, {{batches * overlap_count(std::min(block, count)) * 8}, {batches * divide_up(count, 32) * 4}}};
  for (int64_t start = 0; start < count; start += block) {
    const int64_t size = std::min(block, count - start);
    const std::vector<uint32_t> arguments{static_cast<uint32_t>(start), static_cast<uint32_t>(size)};
    recipe.stages.push_back({threads, batches * divide_up(overlap_count(size), threads),
                             [is_first = start == 0](Context& context) { write_overlaps(context, is_first); },
                             start == 0 ? "first overlaps" : "overlaps", arguments});
    recipe.stages.push_back(
        {threads, batches, [](Context& context) { Settler(context).write(); }, "settle", arguments});
  }
  return {recipe};
}

}  // namespace pumice::kernels

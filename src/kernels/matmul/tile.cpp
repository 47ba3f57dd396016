#include "kernels/matmul/tile.h"

#include <algorithm>

namespace pumice::kernels {

shader::Unroll unrolling_for(const Expr& steps) {
  return steps.is_constant() && steps.value() <= 5 ? shader::Unroll::freely : shader::Unroll::never;
}

U32 Tile::position(const Expr& row, const Expr& depth) const {
  const int spread = shape_.row_spread;
  const Expr line = shape_.along_depth ? row % spread * (shape_.rows / spread) + row / spread : depth;
  return context_.shader().value(line * shape_.pitch() + (shape_.along_depth ? depth : row) / shape_.vector_width() +
                                 base_);
}

void Tile::put(const Expr& row, const Expr& depth, const std::vector<F32>& values) const {
  std::vector<U32> words;
  for (size_t i = 0; i < 4; ++i) {
    words.push_back(shape_.halves ? pack_rounded(context_.problem().family(), values[2 * i], values[2 * i + 1])
                                  : shader::bitcast<uint32_t>(values[i]));
  }
  memory_.store(position(row, depth), words);
}

std::vector<U32> Tile::load_bytes(const TileWindow& window, const Expr& row, const Expr& depth, Fetch fetch) const {
  Shader& shader = context_.shader();
  const Shape& sizes = context_.problem().operand(window.operand).shape;
  const Expr& depth_count = sizes[sizes.size() - (window.depth_is_last ? 1 : 2)];
  int together = shape_.bytes;
  while (depth_count.divisor() % together != 0) together /= 2;
  std::vector<U32> words(4, shader.u32(0));
  for (int first = 0; first < shape_.bytes; first += 4) {
    std::vector<Index> four(4, window.batch);
    for (int component = first; component < first + 4; ++component) {
      const Expr d = context_.clamped_component(depth + component / together * together, component % together, together,
                                                depth_count);
      four[component % 4].insert(four[component % 4].end(),
                                 {window.depth_is_last ? row : d, window.depth_is_last ? d : row});
    }
    const U32 word = context_.load_bytes(window.operand, four, shader.non_negative(depth_count - 1), fetch);
    if (fetch == Fetch::value) words[first / 4] = select(shader.less(depth + first, depth_count), word, 0U);
  }
  return words;
}

void Tile::transfer(const TileWindow& window, Fetch fetch) const {
  Shader& shader = context_.shader();
  const Shape& sizes = context_.problem().operand(window.operand).shape;
  const Expr& row_count = sizes[sizes.size() - (window.depth_is_last ? 2 : 1)];
  const Expr& depth_count = sizes[sizes.size() - (window.depth_is_last ? 1 : 2)];
  const int vector_width = shape_.vector_width();

  const int total = shape_.lines() * shape_.vectors_in_line();
  for (int start = 0; start < total; start += static_cast<int>(shader.threads())) {
    const Expr vector = context_.clamped(context_.thread() + start, total);
    const Expr line = vector / shape_.vectors_in_line();
    const Expr within = vector % shape_.vectors_in_line() * vector_width;
    const Expr& row = shape_.along_depth ? line : within;
    const Expr& depth = shape_.along_depth ? within : line;
    const Expr at_row = window.first_row + row;
    const Expr at_depth = window.first_depth + depth;
    if (shape_.bytes != 0) {
      const std::vector<U32> words = load_bytes(window, context_.clamped(at_row, row_count), at_depth, fetch);
      if (fetch == Fetch::value)
        shader.when(shader.less(context_.thread() + start, total), [&] { memory_.store(position(row, depth), words); });
      continue;
    }
    std::vector<F32> values;
    for (int component = 0; component < vector_width; ++component) {
      const Expr r = shape_.along_depth ? context_.clamped(at_row, row_count)
                                        : context_.clamped_component(at_row, component, vector_width, row_count);
      const Expr d = shape_.along_depth ? context_.clamped_component(at_depth, component, vector_width, depth_count)
                                        : context_.clamped(at_depth, depth_count);
      Index index = window.batch;
      index.insert(index.end(), {window.depth_is_last ? r : d, window.depth_is_last ? d : r});
      // A dynamic depth may be 0, and then no address is in range.
      const Bool exists = shader.non_negative(depth_count - 1);
      if (fetch == Fetch::prefetch) {
        context_.prefetch(window.operand, index, exists);
        continue;
      }
      const Bool valid = shader.less(at_depth + (shape_.along_depth ? component : 0), depth_count);
      values.push_back(select(valid, context_.load(window.operand, index, exists).f32(), 0.0F));
    }
    if (fetch == Fetch::value)
      shader.when(shader.less(context_.thread() + start, total), [&] { put(row, depth, values); });
  }
}

}  // namespace pumice::kernels

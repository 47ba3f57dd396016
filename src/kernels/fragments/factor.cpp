#include "kernels/fragments/factor.h"

#include <numeric>

namespace pumice::kernels {
namespace {

constexpr int words_in_fragment = fragment_elements / 2;

/// `start + offset` moved into range, together with the neighbours that are loaded with it.
Expr clamped_in_vector(const Context& context, const Expr& start, const Expr& offset, const Expr& extent) {
  const Expr position = start + offset;
  auto width = static_cast<int>(std::gcd<int64_t>(fragment_elements, (position - position.offset()).divisor()));
  while (extent.divisor() % width != 0) width /= 2;
  const auto component = static_cast<int>(position.offset() % width);
  return context.clamped_component(position - component, component, width, extent);
}

}  // namespace

FragmentFactor::FragmentFactor(Context& context, MatrixUse use, const FragmentAxis& lines, const FragmentAxis& depth, bool along_depth, Sharing sharing)
    : context_(context), shader_(context.shader()), use_(use), lines_(lines), depth_(depth), along_depth_(along_depth), sharing_(std::move(sharing)),
      subgroup_size_(context.problem().capabilities.subgroup_size), lane_(context.thread() % subgroup_size_) {
  const int runs = (along_depth ? depth : lines).matrices() / matrices_in_piece();
  const int across = (along_depth ? lines : depth).matrices();
  // A thread's pieces lie in one run where they can, so that they share what is computed from that position.
  for (int first = 0; first < runs * across; first += sharing_.sharers) {
    const Expr piece = context.clamped(sharing_.sharer + first, runs * across);
    const Expr run = piece % runs * matrices_in_piece();
    pieces_.push_back({along_depth ? piece / runs : run, along_depth ? run : piece / runs, shader_.less(sharing_.sharer + first, runs * across)});
  }
  for (int i = 0; sharing_.sharers == 1 && i < lines.matrices() * depth.matrices() * words_in_fragment; ++i) words_.emplace_back(shader_.u32(0));
}

std::pair<Index, Bool> FragmentFactor::locate(const TileWindow& window, const Piece& piece, int matrix, int element) const {
  const Shape& sizes = context_.problem().operand(window.operand).shape;
  const Expr& line_count = sizes[sizes.size() - (window.depth_is_last ? 2 : 1)];
  const Expr& depth_count = sizes[sizes.size() - (window.depth_is_last ? 1 : 2)];
  const auto offset = [&](const FragmentAxis& axis, Side side, const Expr& number) {
    return axis.of_matrix(number) + axis.of_thread(side, lane_) + axis.of_element(side, element);
  };
  const Expr line = offset(lines_, line_side(), piece.line_matrix + (along_depth_ ? 0 : matrix));
  const Expr depth = offset(depth_, depth_side(), piece.depth_matrix + (along_depth_ ? matrix : 0));
  const Expr at_line = along_depth_ ? context_.clamped(window.first_row + line, line_count) : clamped_in_vector(context_, window.first_row, line, line_count);
  const Expr at_depth = along_depth_ ? clamped_in_vector(context_, window.first_depth, depth, depth_count) : context_.clamped(window.first_depth + depth, depth_count);
  Index index = window.batch;
  index.insert(index.end(), {window.depth_is_last ? at_line : at_depth, window.depth_is_last ? at_depth : at_line});
  return {index, shader_.less(window.first_depth + depth, depth_count)};
}

/// A dynamic depth may be 0, and then no address is in range.
Bool FragmentFactor::exists(const TileWindow& window) const {
  const Shape& sizes = context_.problem().operand(window.operand).shape;
  return shader_.non_negative(sizes.back() - 1) && shader_.non_negative(sizes[sizes.size() - 2] - 1);
}

void FragmentFactor::prefetch(const TileWindow& window) const {
  for (const Piece& piece : pieces_) {
    for (int matrix = 0; matrix < matrices_in_piece(); ++matrix) {
      for (int element = 0; element < fragment_elements; ++element) context_.prefetch(window.operand, locate(window, piece, matrix, element).first, exists(window));
    }
  }
}

void FragmentFactor::stage(const TileWindow& window, const Expr& offset, const Observer& observe) const {
  for (size_t number = 0; number < pieces_.size(); ++number) {
    const Piece& piece = pieces_[number];
    for (int matrix = 0; matrix < matrices_in_piece(); ++matrix) {
      std::vector<F32> values;
      std::vector<U32> words;
      for (int element = 0; element < fragment_elements; ++element) {
        const auto [index, valid] = locate(window, piece, matrix, element);
        values.push_back(select(valid, context_.load(window.operand, index, exists(window)).f32(), 0.0F));
        if (observe) observe(number, element, index, valid);
        if (element % 2 == 1) words.push_back(pack_rounded(context_.problem().family(), values[element - 1], values[element]));
      }
      const Expr place = number_of(piece.line_matrix + (along_depth_ ? 0 : matrix), piece.depth_matrix + (along_depth_ ? matrix : 0));
      if (sharing_.sharers == 1) {
        for (int i = 0; i < words_in_fragment; ++i) words_[place.value() * words_in_fragment + i].set(words[i]);
      } else {
        shader_.when(piece.is_own, [&] { sharing_.memory->store(shader_.value(sharing_.base + offset + place * subgroup_size_ + lane_), words); });
      }
    }
  }
}

shader::Matrix FragmentFactor::matrix(int line_matrix, int depth_matrix, const Expr& offset) const {
  const int64_t place = number_of(line_matrix, depth_matrix).value();
  std::vector<U32> words;
  if (sharing_.sharers > 1) words = sharing_.memory->load(shader_.value(sharing_.base + offset + place * subgroup_size_ + lane_));
  for (size_t i = words.size(); i < words_in_fragment; ++i) words.push_back(words_[place * words_in_fragment + i].get());
  return matrix_of({use_, lines_.size(), lines_.size()}, words);
}

}  // namespace pumice::kernels

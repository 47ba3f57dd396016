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

/// In shared memory a left factor has the order of the registers of NVIDIA's `mma`, so that no move follows its load.
void swap_for_sharing(MatrixUse use, std::vector<U32>& words) {
  if (use == MatrixUse::a) std::swap(words[1], words[2]);
}

}  // namespace

FragmentFactor::FragmentFactor(Context& context, MatrixUse use, const FragmentAxis& lines, const FragmentAxis& depth,
                               bool along_depth, Sharing sharing)
    : context_(context),
      shader_(context.shader()),
      use_(use),
      lines_(lines),
      depth_(depth),
      along_depth_(along_depth),
      sharing_(std::move(sharing)),
      subgroup_size_(context.problem().capabilities.subgroup_size),
      lane_(context.thread() % subgroup_size_) {
  const int runs = (along_depth ? depth : lines).matrices() / matrices_in_piece();
  const int across = (along_depth ? lines : depth).matrices();
  // A thread's pieces lie in one run where they can, so that they share what is computed from that position.
  for (int first = 0; first < runs * across; first += sharing_.sharers) {
    const Expr piece = context.clamped(sharing_.sharer + first, runs * across);
    const Expr run = piece % runs * matrices_in_piece();
    pieces_.push_back({along_depth ? piece / runs : run, along_depth ? run : piece / runs,
                       shader_.less(sharing_.sharer + first, runs * across)});
  }
  for (auto& set : sets_) {
    for (size_t i = 0; i < pieces_.size() * matrices_in_piece() * words_in_fragment; ++i)
      set.emplace_back(shader_.u32(0));
  }
}

std::pair<Index, Bool> FragmentFactor::locate(const TileWindow& window, const Piece& piece, int matrix,
                                              int element) const {
  const Shape& sizes = context_.problem().operand(window.operand).shape;
  const Expr& line_count = sizes[sizes.size() - (window.depth_is_last ? 2 : 1)];
  const Expr& depth_count = sizes[sizes.size() - (window.depth_is_last ? 1 : 2)];
  const auto offset = [&](const FragmentAxis& axis, Side side, const Expr& number) {
    return axis.of_matrix(number) + axis.of_thread(side, lane_) + axis.of_element(side, element);
  };
  const Expr line = offset(lines_, line_side(), piece.line_matrix + (along_depth_ ? 0 : matrix));
  const Expr depth = offset(depth_, depth_side(), piece.depth_matrix + (along_depth_ ? matrix : 0));
  const Expr at_line = along_depth_ ? context_.clamped(window.first_row + line, line_count)
                                    : clamped_in_vector(context_, window.first_row, line, line_count);
  const Expr at_depth = along_depth_ ? clamped_in_vector(context_, window.first_depth, depth, depth_count)
                                     : context_.clamped(window.first_depth + depth, depth_count);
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
      for (int element = 0; element < fragment_elements; ++element)
        context_.prefetch(window.operand, locate(window, piece, matrix, element).first, exists(window));
    }
  }
}

void FragmentFactor::load(const TileWindow& window, int set, const Observer& observe) const {
  auto word = sets_.at(set).begin();
  for (size_t piece = 0; piece < pieces_.size(); ++piece) {
    for (int matrix = 0; matrix < matrices_in_piece(); ++matrix) {
      std::vector<F32> values;
      for (int element = 0; element < fragment_elements; ++element) {
        const auto [index, valid] = locate(window, pieces_[piece], matrix, element);
        values.push_back(select(valid, context_.load(window.operand, index, exists(window)).f32(), 0.0F));
        if (observe) observe(piece, element, index, valid);
      }
      for (size_t i = 0; i < values.size(); i += 2, ++word)
        word->set(pack_rounded(context_.problem().family(), values[i], values[i + 1]));
    }
  }
}

std::vector<U32> FragmentFactor::words_of(int set, size_t piece, int matrix) const {
  std::vector<U32> words;
  for (size_t i = 0; i < words_in_fragment; ++i)
    words.push_back(sets_.at(set)[(piece * matrices_in_piece() + matrix) * words_in_fragment + i].get());
  return words;
}

U32 FragmentFactor::shared_position(const Expr& line_matrix, const Expr& depth_matrix, const Expr& offset) const {
  return shader_.value(sharing_.base + offset + (line_matrix * depth_.matrices() + depth_matrix) * subgroup_size_ +
                       lane_);
}

void FragmentFactor::share(int set, const Expr& offset) const {
  for (size_t number = 0; sharing_.sharers > 1 && number < pieces_.size(); ++number) {
    const Piece& piece = pieces_[number];
    for (int matrix = 0; matrix < matrices_in_piece(); ++matrix) {
      std::vector<U32> words = words_of(set, number, matrix);
      swap_for_sharing(use_, words);
      const U32 position = shared_position(piece.line_matrix + (along_depth_ ? 0 : matrix),
                                           piece.depth_matrix + (along_depth_ ? matrix : 0), offset);
      shader_.when(piece.is_own, [&] { sharing_.memory->store(position, words); });
    }
  }
}

void FragmentFactor::stage(const TileWindow& window, const Expr& offset, const Observer& observe) const {
  load(window, 0, observe);
  share(0, offset);
}

shader::Matrix FragmentFactor::matrix(int line_matrix, int depth_matrix, const Expr& offset, int set) const {
  const shader::MatrixType type{use_, lines_.size(), lines_.size()};
  if (sharing_.sharers == 1) {
    const int number =
        along_depth_ ? line_matrix * depth_.matrices() + depth_matrix : depth_matrix * lines_.matrices() + line_matrix;
    return matrix_of(type, words_of(set, number / matrices_in_piece(), number % matrices_in_piece()));
  }
  std::vector<U32> words = sharing_.memory->load(shared_position(line_matrix, depth_matrix, offset));
  swap_for_sharing(use_, words);
  return matrix_of(type, words);
}

}  // namespace pumice::kernels

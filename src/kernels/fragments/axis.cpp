#include "kernels/fragments/axis.h"

#include <bit>

namespace pumice::kernels {
namespace {

constexpr int element_bits = std::countr_zero(unsigned{fragment_elements});
constexpr int all_bits = std::tuple_size_v<FragmentLayout::Steps>;

}  // namespace

FragmentAxis::FragmentAxis(const Capabilities& capabilities, Side leader, int matrices, int most_in_run)
    : layout_(capabilities.fragments.value()), size_(capabilities.matrix.value().m), matrices_(matrices) {
  for (int bit = 0; bit < element_bits; ++bit) {
    if (const std::optional<int> position = position_bit(leader, bit))
      weights_.at(*position) = std::exchange(held_, 2 * held_);
  }
  while (matrices_in_run_ < most_in_run && matrices_in_run_ * held_ < fragment_elements &&
         matrices % (2 * matrices_in_run_) == 0)
    matrices_in_run_ *= 2;
  int weight = held_ * matrices_in_run_;
  for (int bit = element_bits; bit < all_bits; ++bit) {
    if (const std::optional<int> position = position_bit(leader, bit))
      weights_.at(*position) = std::exchange(weight, 2 * weight);
  }
}

std::optional<int> FragmentAxis::position_bit(Side side, int bit) const {
  const FragmentLayout::Steps& steps =
      side.use == MatrixUse::a ? layout_.a : (side.use == MatrixUse::b ? layout_.b : layout_.sum);
  const auto step = static_cast<unsigned>(side.is_rows ? steps.at(bit) / size_ : steps.at(bit) % size_);
  return step == 0 ? std::nullopt : std::optional(std::countr_zero(step));
}

Expr FragmentAxis::of_matrix(const Expr& matrix) const {
  return matrix / matrices_in_run_ * matrices_in_run_ * size_ + matrix % matrices_in_run_ * held_;
}

Expr FragmentAxis::of_thread(Side side, const Expr& thread) const {
  Expr offset = 0;
  for (int bit = element_bits; bit < all_bits;) {
    const int first = bit++;
    const std::optional<int> position = position_bit(side, first);
    if (!position) continue;
    // Bits whose weights go on doubling are one field.
    const int weight = weights_.at(*position);
    for (; bit < all_bits; ++bit) {
      const std::optional<int> next = position_bit(side, bit);
      if (!next || weights_.at(*next) != weight << (bit - first)) break;
    }
    offset = offset + thread / (1 << (first - element_bits)) % (1 << (bit - first)) * weight;
  }
  return offset;
}

int FragmentAxis::of_element(Side side, int element) const {
  int offset = 0;
  for (int bit = 0; bit < element_bits; ++bit) {
    const std::optional<int> position = position_bit(side, bit);
    if (position && (element >> bit) % 2 != 0) offset += weights_.at(*position);
  }
  return offset;
}

std::vector<uint32_t> FragmentAxis::thread_bits(Side side) const {
  std::vector<uint32_t> bits;
  for (int bit = element_bits; bit < all_bits; ++bit) {
    if (position_bit(side, bit)) bits.push_back(1U << (bit - element_bits));
  }
  return bits;
}

}  // namespace pumice::kernels

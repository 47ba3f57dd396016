#include "formats/weight_dedup.h"

#include <algorithm>
#include <cstring>

namespace pumice::formats {
namespace {

/// Bounds the work that a file of nearly equal entries can cause.
constexpr int most_comparisons = 4;

std::vector<size_t> sample(WeightDeduplicator::Bytes bytes) {
  std::vector<size_t> key{bytes.size()};
  for (const std::byte byte : bytes.first(std::min<size_t>(bytes.size(), 64)))
    key.push_back(std::to_integer<size_t>(byte));
  return key;
}

}  // namespace

WeightDeduplicator::WeightDeduplicator(const std::vector<Bytes>& others) {
  std::map<const std::byte*, Bytes> by_place;
  for (const Bytes bytes : others) by_place.emplace(bytes.data(), bytes);
  for (const auto& [place, bytes] : by_place) others_.emplace(sample(bytes), bytes);
}

WeightDeduplicator::Bytes WeightDeduplicator::find(Bytes own) {
  if (others_.empty()) return own;
  auto [other, end] = others_.equal_range(sample(own));
  for (int tried = 0; other != end && other->second.data() < own.data() && tried < most_comparisons; ++other, ++tried) {
    if (std::memcmp(other->second.data(), own.data(), own.size()) == 0) return others_.extract(other).mapped();
  }
  return own;
}

}  // namespace pumice::formats

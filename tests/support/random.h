// Seeded randomness that gives the same numbers on every platform, and the scale of the sweeps.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "base/hash.h"

namespace pumice::test {

class Random {
 public:
  explicit Random(uint64_t seed) : seed_(hash_mix(0, seed)) {}

  uint64_t bits() { return hash_mix(seed_, count_++); }
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(bits() % (high - low + 1)); }
  int below(size_t count) { return static_cast<int>(bits() % count); }
  bool one_in(int count) { return below(count) == 0; }
  /// In [-1, 1).
  double real() { return static_cast<double>(bits() >> 11U) * 0x1p-52 - 1; }

  template <class T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }
  template <class T>
  T pick(const std::vector<T>& items) {
    return items[below(items.size())];
  }

  std::vector<int> permutation(int count) {
    std::vector<int> order;
    for (int i = 0; i < count; ++i) order.insert(order.begin() + below(i + 1), i);
    return order;
  }

 private:
  uint64_t seed_;
  uint64_t count_ = 0;
};

}  // namespace pumice::test

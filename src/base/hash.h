#pragma once

#include <cstdint>

namespace pumice {

/// Folds `value` into `seed`. The result is the same on every platform, so it may name things in files.
constexpr uint64_t hash_mix(uint64_t seed, uint64_t value) {
  uint64_t x = (seed ^ (seed >> 29U)) * 0x9e3779b97f4a7c15ULL + value + 1;
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31U);
}

}  // namespace pumice

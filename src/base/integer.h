#pragma once

#include <cstdint>

namespace pumice {

/// Division and remainder that round down, as in Python. A zero divisor gives 0.
constexpr int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}
constexpr int64_t floor_modulo(int64_t a, int64_t b) { return b == 0 ? 0 : a - floor_divide(a, b) * b; }
constexpr int64_t divide_up(int64_t a, int64_t b) { return floor_divide(a + b - 1, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

/// The least power of two that is at least `n`.
constexpr int64_t power_of_two_above(int64_t n) {
  int64_t power = 1;
  while (power < n) power *= 2;
  return power;
}

}  // namespace pumice

// float16 and bfloat16 as their bits. Narrowing rounds to the nearest value, ties to even, and keeps NaN.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace pumice {

constexpr double largest_half = 65504;
constexpr double smallest_normal_half = 0x1p-14;

/// Whether a half turns this finite number into an infinity.
inline bool overflows_half(double value) { return std::isfinite(value) && std::abs(value) > largest_half; }
/// Whether a half loses digits of this number, or all of it, because it is too small.
inline bool underflows_half(double value) { return value != 0 && std::abs(value) < smallest_normal_half; }

constexpr float f16_to_float(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16U;
  const uint32_t magnitude = half & 0x7fffU;
  if (magnitude >= 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | (magnitude << 13U));
  if (magnitude >= 0x0400U) return std::bit_cast<float>(sign | ((magnitude << 13U) + (112U << 23U)));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
}

constexpr uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  uint32_t half = 0x7c00U;
  if (magnitude > 0x7f800000U) {
    half = 0x7e00U;
  } else if (magnitude < 0x38800000U) {
    // The floats next to 0.5 are as far apart as subnormal halves, so the addition does the rounding.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  } else if (magnitude < 0x47800000U) {
    half = (magnitude - (112U << 23U) + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
  }
  return static_cast<uint16_t>(((bits >> 16U) & 0x8000U) | half);
}

constexpr float bf16_to_float(uint16_t half) { return std::bit_cast<float>(uint32_t{half} << 16U); }

constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0U;
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
}

}  // namespace pumice

#include "reference/conversion.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "base/half.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define PUMICE_F16C 1
#endif

namespace pumice::reference {
namespace {

template <class To, class From>
To cast_to(From value) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // C++ leaves NaN and values out of range undefined; this is what PyTorch gives on x86.
    const bool fits = value >= From{-0x1p63} && value < From{0x1p63};
    return static_cast<To>(fits ? static_cast<int64_t>(value) : std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<To>(value);
  }
}

/// Elements go through `memcpy`, because a mapped file need not align them.
template <class From, class To, class Convert>
void convert_run(const void* source, int64_t count, void* target, Convert convert) {
  for (int64_t i = 0; i < count; ++i) {
    From from;
    std::memcpy(&from, static_cast<const std::byte*>(source) + i * sizeof(From), sizeof(From));
    const To to = convert(from);
    std::memcpy(static_cast<std::byte*>(target) + i * sizeof(To), &to, sizeof(To));
  }
}

template <class From, class To>
void cast_run(const void* source, int64_t count, void* target) {
  convert_run<From, To>(source, count, target, [](From value) { return cast_to<To>(value); });
}

#ifdef PUMICE_F16C
constexpr int64_t f16c_width = 8;

__attribute__((target("avx,f16c"))) void widen_with_f16c(const std::byte* source, int64_t count, std::byte* target) {
  for (int64_t i = 0; i < count; i += f16c_width) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + 2 * i));
    _mm256_storeu_ps(reinterpret_cast<float*>(target + 4 * i), _mm256_cvtph_ps(halves));
  }
}

__attribute__((target("avx,f16c"))) void narrow_with_f16c(const std::byte* source, int64_t count, std::byte* target) {
  for (int64_t i = 0; i < count; i += f16c_width) {
    const __m256 floats = _mm256_loadu_ps(reinterpret_cast<const float*>(source + 4 * i));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target + 2 * i), _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  }
}
#endif

/// Converts a leading part of the run between float32 and float16 in hardware, and returns its length.
int64_t cast_in_hardware([[maybe_unused]] DType from, [[maybe_unused]] const void* source,
                         [[maybe_unused]] int64_t count, [[maybe_unused]] void* target) {
#ifdef PUMICE_F16C
  // Every processor with AVX2 has F16C, which not every compiler can ask about.
  if (__builtin_cpu_supports("avx2")) {
    const int64_t whole = count / f16c_width * f16c_width;
    const auto convert = from == DType::f16 ? widen_with_f16c : narrow_with_f16c;
    convert(static_cast<const std::byte*>(source), whole, static_cast<std::byte*>(target));
    return whole;
  }
#endif
  return 0;
}

template <class Lane>
void cast_through(DType from, const std::byte* source, int64_t count, DType to, std::byte* target) {
  constexpr int64_t step = 1024;
  std::array<Lane, step> lanes;
  for (int64_t i = 0; i < count; i += step) {
    const int64_t length = std::min(step, count - i);
    load_lanes(from, source + i * size_of(from), length, lanes.data());
    store_lanes(lanes.data(), length, to, target + i * size_of(to));
  }
}

}  // namespace

template <class Lane>
void load_lanes(DType dtype, const std::byte* source, int64_t count, Lane* lanes) {
  switch (dtype) {
    case DType::boolean:
      return convert_run<uint8_t, Lane>(source, count, lanes, [](uint8_t x) { return static_cast<Lane>(x != 0); });
    case DType::u8:
      return cast_run<uint8_t, Lane>(source, count, lanes);
    case DType::i8:
      return cast_run<int8_t, Lane>(source, count, lanes);
    case DType::i16:
      return cast_run<int16_t, Lane>(source, count, lanes);
    case DType::i32:
      return cast_run<int32_t, Lane>(source, count, lanes);
    case DType::u16:
      return cast_run<uint16_t, Lane>(source, count, lanes);
    case DType::u32:
      return cast_run<uint32_t, Lane>(source, count, lanes);
    case DType::c128:
      return ensure(false, "complex128 is narrowed before it is read");
    case DType::c64:
    case DType::i64:
      return cast_run<int64_t, Lane>(source, count, lanes);
    case DType::f16: {
      const int64_t done = std::is_same_v<Lane, float> ? cast_in_hardware(DType::f16, source, count, lanes) : 0;
      return convert_run<uint16_t, Lane>(source + 2 * done, count - done, lanes + done,
                                         [](uint16_t x) { return cast_to<Lane>(f16_to_float(x)); });
    }
    case DType::bf16:
      return convert_run<uint16_t, Lane>(source, count, lanes,
                                         [](uint16_t x) { return cast_to<Lane>(bf16_to_float(x)); });
    case DType::f32:
      return cast_run<float, Lane>(source, count, lanes);
    case DType::f64:
      return cast_run<double, Lane>(source, count, lanes);
  }
}

template <class Lane>
void store_lanes(const Lane* lanes, int64_t count, DType dtype, std::byte* target) {
  switch (dtype) {
    case DType::boolean:
      return convert_run<Lane, uint8_t>(lanes, count, target, [](Lane x) { return x != 0; });
    case DType::u8:
    case DType::i8:
      return cast_run<Lane, uint8_t>(lanes, count, target);
    case DType::i16:
    case DType::u16:
      return cast_run<Lane, int16_t>(lanes, count, target);
    case DType::i32:
    case DType::u32:
      return cast_run<Lane, int32_t>(lanes, count, target);
    case DType::c128:
      return ensure(false, "complex128 is written as its parts");
    case DType::c64:
    case DType::i64:
      return cast_run<Lane, int64_t>(lanes, count, target);
    case DType::f16: {
      const int64_t done = std::is_same_v<Lane, float> ? cast_in_hardware(DType::f32, lanes, count, target) : 0;
      return convert_run<Lane, uint16_t>(lanes + done, count - done, target + 2 * done,
                                         [](Lane x) { return float_to_f16(static_cast<float>(x)); });
    }
    case DType::bf16:
      return convert_run<Lane, uint16_t>(lanes, count, target,
                                         [](Lane x) { return float_to_bf16(static_cast<float>(x)); });
    case DType::f32:
      return cast_run<Lane, float>(lanes, count, target);
    case DType::f64:
      return cast_run<Lane, double>(lanes, count, target);
  }
}

template void load_lanes(DType, const std::byte*, int64_t, float*);
template void load_lanes(DType, const std::byte*, int64_t, double*);
template void load_lanes(DType, const std::byte*, int64_t, int64_t*);
template void store_lanes(const float*, int64_t, DType, std::byte*);
template void store_lanes(const double*, int64_t, DType, std::byte*);
template void store_lanes(const int64_t*, int64_t, DType, std::byte*);

void cast_elements(DType from, const std::byte* source, int64_t count, DType to, std::byte* target) {
  if (from == DType::f64) return cast_through<double>(from, source, count, to, target);
  if (is_float(from)) return cast_through<float>(from, source, count, to, target);
  cast_through<int64_t>(from, source, count, to, target);
}

}  // namespace pumice::reference

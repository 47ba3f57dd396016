// Coefficients written as fractions are Taylor's; the others are minimax fits over the range in which they are used.
#include <numbers>

#include "kernels/math/parts.h"

namespace pumice::kernels::math {
namespace {

constexpr float log2_e = std::numbers::log2e_v<float>;
constexpr float ln_2 = std::numbers::ln2_v<float>;
/// The head has few enough bits that its product with any exponent is exact.
constexpr float ln_2_head = 0.693359375F;
constexpr float ln_2_tail = static_cast<float>(std::numbers::ln2 - ln_2_head);
/// Past this, `sqrt(x * x + 1)` is `x`.
constexpr float large = 4096;

F32 exp2(F32 x) { return call(Builtin::exp2, x); }

/// `exp(x) / 2^halvings`. Taking out whole powers of two first keeps the rounding of `x * log2(e)` from growing with x.
F32 halved_exp(F32 x, float halvings) {
  const F32 whole = min(max(call(Builtin::floor, x * log2_e), -120.0F), 127.0F + halvings);
  const F32 rest = in_order(x, [&] { return fma(whole, -ln_2_tail, fma(whole, -ln_2_head, x)); });
  return in_order(x, [&] { return exp2(rest * log2_e) * exp2(halvings == 0 ? whole : whole - halvings); });
}

/// For |x| up to 1/2.
F32 small_expm1(F32 x) {
  return x * polynomial(x, {1, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040, 1.0F / 40320});
}

/// `atanh(s) - s`, for |s| up to 0.18. The logarithm of m is twice the atanh of `(m - 1) / (m + 1)`.
F32 atanh_excess(F32 s) {
  const F32 square = s * s;
  return s * square * polynomial(square, {1.0F / 3, 1.0F / 5, 1.0F / 7, 1.0F / 9, 1.0F / 11});
}

/// For x from `sqrt(1/2) - 1` to `sqrt(2) - 1`. As `2 s = x - s x`, the division's error stays out of the leading term.
F32 small_log1p(F32 x) {
  const F32 s = x / (x + 2.0F);
  return x - (s * x - atanh_excess(s) * 2.0F);
}

/// |x| as `significand * 2^exponent`, with the significand in [sqrt(1/2), sqrt(2)).
struct Reduced {
  F32 significand, exponent;
};

Reduced reduce(F32 x) {
  constexpr int32_t root_of_half = 0x3f3504f3;
  const Bool is_subnormal = magnitude_bits(x) < 0x800000U;
  const I32 bits = bitcast<int32_t>(select(is_subnormal, bits_of(to_float(magnitude_bits(x))), magnitude_bits(x)));
  const I32 exponent = (bits - root_of_half) >> 23U;
  return {bitcast<float>(bits - (exponent << 23U)), to_float(select(is_subnormal, exponent - 149, exponent))};
}

/// A number as the sum of a head of 12 bits and a tail.
struct Split {
  F32 head, tail;
};

/// `log2(|x|)` to about 30 bits, for a finite x other than 0.
Split long_log2(F32 x) {
  constexpr double factor = 2 / std::numbers::ln2;
  constexpr float factor_head = 2.884765625F;
  const auto [m, exponent] = reduce(x);
  const F32 sum = m + 1.0F;
  const F32 sum_tail = m - (head_of(sum) - 1.0F);
  const F32 s_head = head_of((m - 1.0F) / sum);
  const F32 s_tail = (m - 1.0F - s_head * head_of(sum) - s_head * sum_tail) / sum;
  const F32 leading = s_head * factor_head;
  const F32 trailing = s_head * static_cast<float>(factor - factor_head) +
                       (s_tail + atanh_excess(s_head + s_tail)) * static_cast<float>(factor);
  const F32 head = head_of(exponent + leading + trailing);
  return {head, exponent - head + leading + trailing};
}

/// `|base|^exponent`, for a finite base other than 0.
F32 magnitude_power(F32 base, F32 exponent) {
  return exactly(base, [&] {
    const auto [log_head, log_tail] = long_log2(base);
    const F32 estimate = exponent * (log_head + log_tail);
    const F32 whole = call(Builtin::round_even, estimate);
    const F32 rest =
        head_of(exponent) * log_head - whole + ((exponent - head_of(exponent)) * log_head + exponent * log_tail);
    const F32 result = scaled(small_expm1(rest * ln_2) + 1.0F, to_signed(min(max(whole, -200.0F), 200.0F)));
    return replaced_if(estimate > 160.0F, infinity, replaced_if(estimate < -160.0F, 0, result));
  });
}

Bool is_whole(F32 x) { return call(Builtin::floor, x) == x; }

/// For |x| up to 3/4.
F32 small_erf(F32 x) {
  return x * polynomial(x * x, {1.1283791F, -0.3761193F, 0.11273735F, -0.026360232F, 0.004158812F});
}

}  // namespace

F32 exp(F32 x) { return halved_exp(x, 0); }
F32 expm1(F32 x) { return select(abs(x) < 0.5F, small_expm1(x), exp(x) - 1.0F); }

F32 log(F32 x) {
  const Reduced parts = reduce(x);
  const F32 fraction = small_log1p(exactly(x, [&] { return parts.significand - 1.0F; }));
  const F32 result = fma(parts.exponent, ln_2_head, fma(parts.exponent, ln_2_tail, fraction));
  const F32 of_positive = select(bits_of(x) < infinity_bits, result, x);
  return replaced_if(magnitude_bits(x) == 0U, -infinity, replaced_if(has_sign(x), not_a_number, of_positive));
}

F32 log1p(F32 x) { return select(x > -0.29F && x < 0.41F, small_log1p(x), log(x + 1.0F)); }

F32 pow(F32 base, F32 exponent) {
  const std::optional<float> known = known_value(exponent);
  if (known == 1.0F) return base;
  if (known == 2.0F) return base * base;
  if (known == 3.0F) return base * base * base;
  const U32 size = magnitude_bits(base);
  F32 result = magnitude_power(base, exponent);
  // Whole numbers give whole numbers, which a cast may then truncate.
  const Bool is_integer = is_whole(exponent);
  result = select(is_integer && exponent > 0.0F && is_whole(base), call(Builtin::round_even, result), result);
  const F32 limit = replaced_if((size == 0U) == has_sign(exponent), infinity, base.shader->f32(0));
  result = select(size == 0U || size == infinity_bits, limit, result);
  result = replaced_if(size == 0x3f800000U, 1, result);
  result = negated_if(has_sign(base) && is_integer && !is_whole(exponent * 0.5F), result);
  const Bool is_complex = has_sign(base) && size - 1U < infinity_bits - 1U && !is_integer;
  result = replaced_if(is_complex || size > infinity_bits || is_nan(exponent), not_a_number, result);
  return replaced_if(magnitude_bits(exponent) == 0U || bits_of(base) == 0x3f800000U, 1, result);
}

F32 sigmoid(F32 x) { return 1.0F / (exp2(x * -log2_e) + 1.0F); }

F32 sinh(F32 x) {
  const F32 half = halved_exp(abs(x), 1);
  const F32 small = x * polynomial(x * x, {1, 1.0F / 6, 1.0F / 120, 1.0F / 5040, 1.0F / 362880});
  return select(abs(x) < 1.0F, small, copysign(half - 0.25F / half, x));
}

F32 cosh(F32 x) {
  const F32 half = halved_exp(abs(x), 1);
  return half + 0.25F / half;
}

F32 tanh(F32 x) {
  const F32 small = x * polynomial(x * x, {1, -0.3333315F, 0.13325988F, -0.05305295F, 0.017256992F});
  return select(abs(x) < 0.5F, small, copysign(1.0F - 2.0F / (exp2(abs(x) * (2 * log2_e)) + 1.0F), x));
}

F32 asinh(F32 x) {
  const F32 a = abs(x);
  const Bool is_large = a > large;
  const F32 logarithm = log1p(select(is_large, a - 1.0F, a + a * a / (call(Builtin::sqrt, a * a + 1.0F) + 1.0F)));
  return copysign(select(is_large, logarithm + ln_2, logarithm), x);
}

F32 acosh(F32 x) {
  const F32 excess = exactly(x, [&] { return x - 1.0F; });
  const Bool is_large = x > large;
  const F32 logarithm = log1p(select(is_large, excess, excess + call(Builtin::sqrt, excess * (x + 1.0F))));
  return replaced_if(x < 1.0F, not_a_number, select(is_large, logarithm + ln_2, logarithm));
}

F32 atanh(F32 x) {
  const F32 a = abs(x);
  const F32 result = replaced_if(a == 1.0F, infinity, log1p(a * 2.0F / (1.0F - a)) * 0.5F);
  return replaced_if(a > 1.0F, not_a_number, copysign(result, x));
}

F32 erf(F32 x) {
  // The fit ends at 4, and falls ever faster after it.
  const F32 log2_of_erfc =
      polynomial(abs(x), {-0.0014766445F, -1.6207448F, -0.9320028F, -0.13633202F, 0.024173554F, -0.0020344802F});
  return select(abs(x) < 0.75F, small_erf(x), copysign(1.0F - exp2(log2_of_erfc), x));
}

F32 erfc(F32 x) {
  const F32 a = min(abs(x), 11.0F);
  const F32 t = 2.0F / (a + 2.0F);
  const F32 ratio = t * polynomial(t, {0.28207907F, 0.2825187F, 0.24196647F, 0.20744309F, -0.037993733F, 0.2936792F,
                                       -0.49870825F, 0.28818586F, -0.059155494F});
  const F32 head = head_of(a);
  const F32 tail = exactly(x, [&] { return exp(-(head * head)) * (exp((head - a) * (head + a)) * ratio); });
  return select(abs(x) < 0.5F || is_nan(x), 1.0F - small_erf(x), select(x < 0.0F, 2.0F - tail, tail));
}

}  // namespace pumice::kernels::math

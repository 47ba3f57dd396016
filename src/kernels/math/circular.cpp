// Coefficients written as fractions are Taylor's; the others are minimax fits over the range in which they are used.
#include <array>
#include <numbers>

#include "kernels/math/parts.h"
#include "shader/wide.h"

namespace pumice::kernels::math {
namespace {

using shader::Wide;

constexpr float pi = std::numbers::pi_v<float>;

/// The binary digits of 1 / (2 pi), from 32 places before the point.
constexpr std::array<uint32_t, 8> turns_per_radian{0,          0x28be60db, 0x9391054a, 0x7f09d5f4,
                                                   0x7d4d3770, 0x36d8a566, 0x4f10e410, 0x7f9458ea};

/// The 32 digits that start at digit `first + 32 * skipped`, for `first` below 160.
U32 digits_at(U32 first, uint32_t skipped) {
  const auto word = [&](uint32_t offset) {
    U32 chosen = first.shader->u32(turns_per_radian.at(offset));
    for (uint32_t i = 1; i < 5; ++i) chosen = select(first < 32 * i, chosen, turns_per_radian.at(offset + i));
    return chosen;
  };
  return (word(skipped) << (first & 31U)) | ((word(skipped + 1) >> 1U) >> (~first & 31U));
}

/// |x| as a count of quarter turns and a rest within an eighth of a turn.
struct Angle {
  U32 quarters;
  F32 sine, cosine;  ///< Of the rest.
};

Angle with_rest(U32 quarters, F32 rest) {
  const F32 square = rest * rest;
  return {quarters, fma(rest * square, polynomial(square, {-1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880}), rest),
          polynomial(square, {1, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320})};
}

/// Payne and Hanek's reduction: only the digits of 1 / (2 pi) that reach the fraction of a turn are multiplied in, in
/// integers, so it is as exact for 1e38 as for 1.
Angle angle_of(F32 x) {
  const U32 magnitude = magnitude_bits(x);
  const U32 significand = (magnitude & 0x7fffffU) | 0x800000U;
  const U32 first = (magnitude >> 23U) - 118U;
  const Wide turns = Wide{digits_at(first, 1), digits_at(first, 0)} * Wide{significand, x.shader->u32(0)} +
                     Wide{multiply_high(significand, digits_at(first, 2)), x.shader->u32(0)};
  const Wide past_quarter{turns.low << 2U, (turns.high << 2U) | (turns.low >> 30U)};
  const Wide distance = absolute(past_quarter);
  const F32 far = fma(to_float(distance.low), 0x1p-32F, to_float(distance.high)) * (pi * 0x1p-33F);
  const Bool is_near = abs(x) < pi / 4;
  const F32 rest = replaced_if(magnitude >= infinity_bits, not_a_number,
                               select(is_near, abs(x), negated_if(is_negative(past_quarter), far)));
  return with_rest(select(!is_near, (turns.high + 0x20000000U) >> 30U, 0U), rest);
}

F32 sine_after(const Angle& angle, uint32_t more_quarters) {
  const U32 quarters = angle.quarters + more_quarters;
  return negated_if((quarters & 2U) != 0U, select((quarters & 1U) != 0U, angle.cosine, angle.sine));
}

/// The arc sine of |x| up to 1/2, and past that of `sqrt((1 - |x|) / 2)`, which is half the arc cosine of |x|.
F32 folded_asin(F32 x) {
  const F32 a = select(abs(x) > 0.5F, sqrt((1.0F - abs(x)) * 0.5F), abs(x));
  return a * polynomial(a * a, {1, 0.16666754F, 0.074952416F, 0.0454771F, 0.024147602F, 0.042218566F});
}

/// For x in [0, 1].
F32 small_atan(F32 x) {
  return x * polynomial(x * x, {1, -0.33333167F, 0.19994137F, -0.14214209F, 0.106789395F, -0.07580576F, 0.043553516F,
                                -0.016581168F, 0.0029745866F});
}

}  // namespace

F32 sin(F32 x) { return negated_if(has_sign(x), sine_after(angle_of(x), 0)); }
F32 cos(F32 x) { return sine_after(angle_of(x), 1); }
F32 tan(F32 x) { return sin(x) / cos(x); }

std::pair<F32, F32> cos_and_sin_of_turns(U32 turns) {
  const Angle angle =
      with_rest((turns + 0x20000000U) >> 30U, to_float(bitcast<int32_t>(turns << 2U)) * (pi * 0x1p-33F));
  return {sine_after(angle, 1), sine_after(angle, 0)};
}

F32 asin(F32 x) {
  const F32 folded = folded_asin(x);
  return copysign(select(abs(x) > 0.5F, pi / 2 - folded * 2.0F, folded), x);
}

F32 acos(F32 x) {
  const F32 folded = folded_asin(x);
  return select(abs(x) > 0.5F, select(x < 0.0F, pi - folded * 2.0F, folded * 2.0F), pi / 2 - copysign(folded, x));
}

F32 atan(F32 x) {
  const Bool is_steep = abs(x) > 1.0F;
  const F32 angle = small_atan(select(is_steep, 1.0F / abs(x), abs(x)));
  return copysign(select(is_steep, pi / 2 - angle, angle), x);
}

F32 atan2(F32 y, F32 x) {
  const U32 lesser = min(magnitude_bits(x), magnitude_bits(y));
  const U32 greater = max(magnitude_bits(x), magnitude_bits(y));
  // Vulkan promises nothing of a divisor near either end of the range.
  const F32 scale = replaced_if(greater > 0x7e000000U, 0.25F, x.shader->f32(1));
  const F32 quotient = exactly(x, [&] { return bitcast<float>(lesser) * scale / (bitcast<float>(greater) * scale); });
  F32 angle = small_atan(replaced_if(lesser == 0U, 0, replaced_if(lesser == greater, 1, quotient)));
  angle = select(magnitude_bits(y) > magnitude_bits(x), pi / 2 - angle, angle);
  angle = select(has_sign(x), pi - angle, angle);
  return replaced_if(greater > infinity_bits, not_a_number, copysign(angle, y));
}

}  // namespace pumice::kernels::math

#include <cmath>
#include <iterator>

#include "kernels/math/parts.h"

namespace pumice::kernels::math {
namespace {

/// `target - a * b` without rounding the product, for a product near `target`. Vulkan's `fma` may round it.
F32 residual(F32 target, F32 a, F32 b) {
  return in_order(a, [&] {
    const F32 a_tail = a - head_of(a);
    const F32 b_tail = b - head_of(b);
    return target - head_of(a) * head_of(b) - head_of(a) * b_tail - a_tail * head_of(b) - a_tail * b_tail;
  });
}

/// A correction of more than a few units in the last place comes of an overflow or underflow on its way.
F32 corrected(F32 estimate, F32 correction) {
  const Bool is_sound = abs(correction) < abs(estimate) * 0x1p-20F && magnitude_bits(correction) < infinity_bits;
  return select(is_sound, in_order(estimate, [&] { return estimate + correction; }), estimate);
}

/// `chosen` where `wins`, which is false if either is NaN, or where it is NaN itself; else `other`.
F32 keeping_nan(Bool wins, F32 chosen, F32 other) {
  // Unless told to preserve NaN, NVIDIA's driver turns a comparison and its select into a maximum that drops it.
  if (!other.shader->emitter().settings().preserves_nan) wins = wins && !is_nan(other);
  const std::optional<float> known = known_value(chosen);
  return select(known && !std::isnan(*known) ? wins : wins || is_nan(chosen), chosen, other);
}

/// A magnitude as `significand * 2^(exponent - 150)`.
struct Unpacked {
  U32 significand, exponent;
};

Unpacked unpack(U32 magnitude) {
  const U32 exponent = max(magnitude >> 23U, 1U);
  return {magnitude - ((exponent - 1U) << 23U), exponent};
}

Bool needs_wrapping(F32 rest, F32 divisor) { return magnitude_bits(rest) != 0U && has_sign(rest) != has_sign(divisor); }

}  // namespace

F32 polynomial(F32 x, std::initializer_list<float> coefficients) {
  auto coefficient = std::rbegin(coefficients);
  F32 sum = x.shader->f32(*coefficient);
  while (++coefficient != std::rend(coefficients)) sum = fma(sum, x, *coefficient);
  return sum;
}

F32 scaled(F32 x, I32 exponent) {
  const auto two_to = [](I32 power) { return bitcast<float>((power + 127) << 23U); };
  return exactly(x, [&] { return x * two_to(exponent >> 1U) * two_to(exponent - (exponent >> 1U)); });
}

F32 in_order(F32 x, const std::function<F32()>& body) {
  F32 result;
  x.shader->in_order([&] { result = body(); });
  return result;
}

F32 exactly(F32 x, const std::function<F32()>& body) {
  F32 result;
  x.shader->exactly([&] { result = body(); });
  return result;
}

F32 abs(F32 x) { return call(Builtin::abs, x); }
F32 copysign(F32 magnitude, F32 sign) { return bitcast<float>(magnitude_bits(magnitude) | (bits_of(sign) & sign_bit)); }

F32 minimum(F32 a, F32 b) { return known_value(a) ? keeping_nan(a < b, a, b) : keeping_nan(b < a, b, a); }
F32 maximum(F32 a, F32 b) { return known_value(a) ? keeping_nan(a > b, a, b) : keeping_nan(b > a, b, a); }

F32 divide(F32 a, F32 b) {
  if (const std::optional<float> known = known_value(b)) {
    const bool is_power_of_two = (std::bit_cast<uint32_t>(*known) & 0x7fffffU) == 0;
    if (is_power_of_two && std::isnormal(1 / *known)) return a * (1 / *known);
  }
  // Drivers multiply by a reciprocal, which is flushed to zero for divisors above 2^126.
  const F32 shrink = select(abs(b) > 0x1p126F, a.shader->f32(0.25F), 1.0F);
  const F32 divisor = b * shrink;
  const F32 estimate = a / divisor;
  return corrected(estimate, residual(a, estimate, divisor) / divisor) * shrink;
}

F32 sqrt(F32 x) {
  const F32 estimate = call(Builtin::sqrt, x);
  return replaced_if(x < 0.0F, not_a_number, corrected(estimate, residual(x, estimate, estimate) / estimate * 0.5F));
}

F32 fmod(F32 a, F32 b) {
  shader::Shader& shader = *a.shader;
  const Unpacked top = unpack(magnitude_bits(a));
  const Unpacked bottom = unpack(max(magnitude_bits(b), 1U));
  // Long division of the significands, with the 8 bits to spare in a word at each step.
  const shader::Variable<uint32_t> rest(top.significand % bottom.significand);
  shader.loop(bottom.exponent, top.exponent, 8U,
              [&](U32 done) { rest.set((rest.get() << min(top.exponent - done, 8U)) % bottom.significand); });
  const F32 result = copysign(scaled(to_float(rest.get()), bitcast<int32_t>(bottom.exponent) - 150), a);
  const Bool is_undefined = magnitude_bits(a) >= infinity_bits || magnitude_bits(b) - 1U >= infinity_bits;
  return replaced_if(is_undefined, not_a_number, select(magnitude_bits(a) < magnitude_bits(b), a, result));
}

F32 remainder(F32 a, F32 b) {
  const F32 rest = fmod(a, b);
  return select(needs_wrapping(rest, b), rest + b, rest);
}

F32 floor_div(F32 a, F32 b) {
  const F32 rest = fmod(a, b);
  const F32 whole = divide(exactly(a, [&] { return a - rest; }), b);
  const F32 quotient = select(needs_wrapping(rest, b), whole - 1.0F, whole);
  const F32 below = call(Builtin::floor, quotient);
  const F32 nearest = select(quotient - below > 0.5F, below + 1.0F, below);
  return select(b == 0.0F, a / b, negated_if(has_sign(a) != has_sign(b), abs(nearest)));
}

F32 round_to_f16(F32 x) {
  const U32 magnitude = magnitude_bits(x);
  const U32 normal = (magnitude + 0xfffU + ((magnitude >> 13U) & 1U)) & 0xffffe000U;
  const U32 subnormal = bits_of(call(Builtin::round_even, abs(x) * 0x1p24F) * 0x1p-24F);
  const U32 finite = select(magnitude < 0x38800000U, subnormal, normal);
  const U32 rounded = select(magnitude < 0x477ff000U, finite, max(magnitude, infinity_bits));
  return bitcast<float>(rounded | (bits_of(x) & sign_bit));
}

F32 round_to_bf16(F32 x) {
  const U32 rounded = (bits_of(x) + 0x7fffU + ((bits_of(x) >> 16U) & 1U)) & 0xffff0000U;
  return replaced_if(magnitude_bits(x) > infinity_bits, not_a_number, bitcast<float>(rounded));
}

}  // namespace pumice::kernels::math

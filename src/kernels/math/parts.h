// What the files behind math.h share.
#pragma once

#include <bit>
#include <initializer_list>
#include <limits>
#include <optional>

#include "kernels/math/math.h"
#include "shader/emitter.h"

namespace pumice::kernels::math {

using shader::bitcast;
using shader::Bool;
using shader::Builtin;
using shader::I32;
using shader::U32;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
constexpr uint32_t sign_bit = 0x80000000U;
constexpr uint32_t infinity_bits = 0x7f800000U;

inline F32 operator-(float a, F32 b) { return b.shader->f32(a) - b; }
inline F32 operator/(float a, F32 b) { return b.shader->f32(a) / b; }

inline U32 bits_of(F32 x) { return bitcast<uint32_t>(x); }
inline U32 magnitude_bits(F32 x) { return bits_of(x) & ~sign_bit; }
inline Bool has_sign(F32 x) { return bits_of(x) >= sign_bit; }
inline F32 negated_if(Bool condition, F32 x) {
  return bitcast<float>(bits_of(x) ^ select(condition, x.shader->u32(sign_bit), 0U));
}
inline F32 replaced_if(Bool condition, float value, F32 x) { return select(condition, x.shader->f32(value), x); }

inline std::optional<float> known_value(F32 x) {
  const std::optional<uint32_t> bits = x.shader->emitter().constant_bits(x.id);
  return bits ? std::optional(std::bit_cast<float>(*bits)) : std::nullopt;
}

/// The leading 12 bits of the significand. The product of two such numbers is exact.
inline F32 head_of(F32 x) { return bitcast<float>(bits_of(x) & 0xfffff000U); }

/// `coefficients[0] + coefficients[1] x + ...`
F32 polynomial(F32 x, std::initializer_list<float> coefficients);
/// `x * 2^exponent`, for exponents in [-252, 254].
F32 scaled(F32 x, I32 exponent);
/// The result of `body`, whose arithmetic the driver must keep as written.
F32 exactly(F32 x, const std::function<F32()>& body);
/// The same under `Shader::in_order`.
F32 in_order(F32 x, const std::function<F32()>& body);

}  // namespace pumice::kernels::math

// Functions of float32 that are good to a few units in the last place for every argument, NaN and infinity included.
//
// Vulkan lets its own functions overflow, lose all accuracy outside a small range or drop NaN, so these rest on its
// arithmetic, `sqrt` and `exp2` alone. None branches, but for `fmod` and the two functions built on it. Subnormal
// numbers may count as zero.
#pragma once

#include "shader/shader.h"

namespace pumice::kernels::math {

using shader::F32;

// arithmetic.cpp
F32 abs(F32 x);
F32 copysign(F32 magnitude, F32 sign);
/// These keep NaN.
F32 minimum(F32 a, F32 b);
F32 maximum(F32 a, F32 b);
/// As good as correctly rounded, so that a quotient or root that is a whole number comes out as one.
F32 divide(F32 a, F32 b);
F32 sqrt(F32 x);
/// Exact, with the sign of `a`.
F32 fmod(F32 a, F32 b);
/// Python's.
F32 remainder(F32 a, F32 b);
F32 floor_div(F32 a, F32 b);
/// To the nearest float16 or bfloat16, ties to even.
F32 round_to_f16(F32 x);
F32 round_to_bf16(F32 x);

// exponential.cpp
F32 exp(F32 x);
F32 expm1(F32 x);
F32 log(F32 x);
F32 log1p(F32 x);
F32 pow(F32 base, F32 exponent);
F32 sigmoid(F32 x);
F32 sinh(F32 x);
F32 cosh(F32 x);
F32 tanh(F32 x);
F32 asinh(F32 x);
F32 acosh(F32 x);
F32 atanh(F32 x);
F32 erf(F32 x);
F32 erfc(F32 x);

// circular.cpp
F32 sin(F32 x);
F32 cos(F32 x);
F32 tan(F32 x);
/// `turns` is in units of 2^-32 of a full turn.
std::pair<F32, F32> cos_and_sin_of_turns(shader::U32 turns);
F32 asin(F32 x);
F32 acos(F32 x);
F32 atan(F32 x);
F32 atan2(F32 y, F32 x);

}  // namespace pumice::kernels::math

// Signed 64-bit integers as two words, for devices that have no such type. Arithmetic wraps.
#pragma once

#include "shader/shader.h"

namespace pumice::shader {

struct Wide {
  U32 low, high;
};

/// Extends the sign. Several operations know such a number again, and take a shorter way.
Wide widen(U32 word);

Wide operator+(Wide a, Wide b);
Wide operator-(Wide a, Wide b);
Wide operator-(Wide a);
Wide operator*(Wide a, Wide b);
Bool operator==(Wide a, Wide b);
Bool operator<(Wide a, Wide b);
Bool is_negative(Wide a);
Bool is_zero(Wide a);
Wide select(Bool condition, Wide where_true, Wide where_false);
Wide absolute(Wide a);

/// A count outside [0, 64) shifts everything out. To the right, the sign is kept.
Wide shift_left(Wide a, Wide count);
Wide shift_right(Wide a, Wide count);

/// Both are 0 where the divisor is.
struct Division {
  Wide quotient, rest;
};
Division truncating_division(Wide a, Wide b);
Division flooring_division(Wide a, Wide b);
/// A negative exponent gives 0, unless the base is 1 or -1.
Wide power(Wide base, Wide exponent);

/// Rounds once, to the nearest.
F32 to_float(Wide a);
/// Truncates. NaN and values out of range give the least integer.
Wide to_wide(F32 x);

}  // namespace pumice::shader

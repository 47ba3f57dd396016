#include "aten/formulas/quantization.h"

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {

Value bit_fields(const Value& packed, const Expr& width, int bits, bool first_is_low) {
  const int count = 8 / bits, last = packed.rank() - 1;
  if (last < 0 || size_of(packed.dtype()) != 1 || !proves_less_equal(width, packed.size(last) * count))
    refuse("packed weights of another type or size");
  const Shape shape = with_size(packed.shape(), last, width);
  const Index place = axes_of(shape);
  const Value spread = view(bitcast(packed, DType::u8), shape, {with_size(place, last, place[last] / count)});
  if (count == 1) return spread;
  const Expr digit = first_is_low ? place[last] % count : count - 1 - place[last] % count;
  const Value shifted =
      binary(Function::shift_right, spread, index_value(*packed.graph, digit * bits, DType::u8, shape));
  return shifted & number_like(shifted, (1 << bits) - 1);
}

Value round_to_grid(const Value& steps, const Value& zero, DType dtype, Range range) {
  const Value whole = unary(Function::round, steps) + zero;
  return cast(at_most(at_least(whole, static_cast<double>(range.low)), static_cast<double>(range.high)), dtype);
}

}  // namespace pumice::aten

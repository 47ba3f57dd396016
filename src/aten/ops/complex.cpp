// Making complex numbers and taking them apart. Their arithmetic needs no lowerings of its own.
#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

Value from_pairs(const Value& pairs) {
  if (pairs.rank() == 0 || pairs.size(-1) != 2) refuse("a last dimension that is not 2");
  return complex(element_at(pairs, pairs.rank() - 1, 0), element_at(pairs, pairs.rank() - 1, 1));
}

/// A view whose step the other function undoes.
template <Value (*Step)(const Value&), Value (*Back)(const Value&)>
Item reversible_view(Call& call) {
  return call.alias(Step, [](const Value& /*whole*/, const Value& part) { return Back(part); });
}

Value negated(const Value& x) { return -x; }

Item real_part(Call& call) {
  if (!is_complex(call.input().dtype())) return call.same();
  return call.alias(real, [](const Value& whole, const Value& part) { return complex(part, imag(whole)); });
}

Item imaginary_part(Call& call) {
  return call.alias(imag, [](const Value& whole, const Value& part) { return complex(real(whole), part); });
}

Item angle(Call& call) {
  const Value x = cast(call.input(), floating(call.input().dtype()));
  // For real numbers PyTorch takes -0 as positive.
  return angle_of(is_complex(x.dtype()) ? x : replace(x, equal(x, 0), 0));
}

}  // namespace

Lowerings complex_lowerings() {
  return {
      {"complex", [](Call& call) -> Item { return complex(call.tensor("real"), call.tensor("imag")); }},
      {"polar", [](Call& call) -> Item { return polar(call.tensor("abs"), call.tensor("angle")); }},
      {"real", real_part},
      {"imag", imaginary_part},
      {"angle", angle},
      {"isreal", [](Call& call) -> Item { return equal(imag(call.input()), 0); }},
      {"conj_physical _conj_physical", [](Call& call) -> Item { return conjugate(call.input()); }},
      {"_neg_view", reversible_view<negated, negated>},
      {"view_as_real", reversible_view<as_pairs, from_pairs>},
      {"view_as_complex", reversible_view<from_pairs, as_pairs>},
      {"view_as_real_copy", [](Call& call) -> Item { return as_pairs(call.input()); }},
      {"view_as_complex_copy", [](Call& call) -> Item { return from_pairs(call.input()); }},
  };
}

}  // namespace pumice::aten

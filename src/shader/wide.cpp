#include "shader/wide.h"

#include "shader/emitter.h"

namespace pumice::shader {
namespace {

class WideVariable {
 public:
  explicit WideVariable(Wide initial) : low_(initial.low), high_(initial.high) {}
  Wide get() const { return {low_.get(), high_.get()}; }
  void set(Wide value) const {
    low_.set(value.low);
    high_.set(value.high);
  }

 private:
  Variable<uint32_t> low_, high_;
};

U32 count_of(Bool truth) { return select(truth, truth.shader->u32(1), 0U); }
Wide from_unsigned(U32 word) { return {word, word.shader->u32(0)}; }
Wide zero(Shader& shader) { return from_unsigned(shader.u32(0)); }

U32 sign_of(U32 word) {
  if (const auto known = word.shader->emitter().constant_bits(word.id)) return word.shader->u32(0U - (*known >> 31U));
  return bitcast<uint32_t>(bitcast<int32_t>(word) >> 31U);
}

/// Values are numbered, so asking for the sign again gives the very id that `widen` got.
bool is_widened(Wide a) { return a.high.id == sign_of(a.low).id; }

Bool is_below(Wide a, Wide b) { return a.high < b.high || (a.high == b.high && a.low < b.low); }

/// For counts below 64.
Wide shifted_up(Wide a, U32 count) {
  const U32 bits = count & 31U;
  const U32 carried = (a.low >> 1U) >> (bits ^ 31U);
  return select(count < 32U, Wide{a.low << bits, (a.high << bits) | carried}, {a.low.shader->u32(0), a.low << bits});
}

/// Likewise, with zeros coming in.
Wide shifted_down(Wide a, U32 count) {
  const U32 bits = count & 31U;
  const U32 carried = (a.high << 1U) << (bits ^ 31U);
  return select(count < 32U, Wide{(a.low >> bits) | carried, a.high >> bits}, from_unsigned(a.high >> bits));
}

Bool is_shift_count(Wide count) { return count.high == 0U && count.low < 64U; }

/// Of magnitudes. Past 32 bits it is long division, two bits a round, to spare lavapipe's budget of rounds.
Division unsigned_division(Wide a, Wide b) {
  Shader& shader = *a.low.shader;
  const U32 short_divisor = max(b.low, 1U);
  const U32 short_quotient = a.low / short_divisor;
  const WideVariable quotient(from_unsigned(short_quotient));
  const WideVariable rest(from_unsigned(a.low - short_quotient * short_divisor));
  shader.when((a.high | b.high) != 0U, [&] {
    quotient.set(a);
    rest.set(zero(shader));
    shader.loop(0U, 64U, 2U, [&](U32) {
      Wide digits = quotient.get();
      Wide left = rest.get();
      for (int step = 0; step < 2; ++step) {
        left = {(left.low << 1U) | (digits.high >> 31U), (left.high << 1U) | (left.low >> 31U)};
        const Bool fits = !is_below(left, b);
        digits = {(digits.low << 1U) | count_of(fits), (digits.high << 1U) | (digits.low >> 31U)};
        left = select(fits, left - b, left);
      }
      quotient.set(digits);
      rest.set(left);
    });
  });
  return {quotient.get(), rest.get()};
}

}  // namespace

Wide widen(U32 word) { return {word, sign_of(word)}; }

Wide operator+(Wide a, Wide b) {
  const U32 low = a.low + b.low;
  return {low, a.high + b.high + count_of(low < a.low)};
}

Wide operator-(Wide a, Wide b) { return {a.low - b.low, a.high - b.high - count_of(a.low < b.low)}; }
Wide operator-(Wide a) { return zero(*a.low.shader) - a; }

Wide operator*(Wide a, Wide b) {
  return {a.low * b.low, multiply_high(a.low, b.low) + a.low * b.high + a.high * b.low};
}

Bool operator==(Wide a, Wide b) {
  return is_widened(a) && is_widened(b) ? a.low == b.low : a.low == b.low && a.high == b.high;
}

Bool operator<(Wide a, Wide b) {
  if (is_widened(a) && is_widened(b)) return bitcast<int32_t>(a.low) < bitcast<int32_t>(b.low);
  return bitcast<int32_t>(a.high) < bitcast<int32_t>(b.high) || (a.high == b.high && a.low < b.low);
}

Bool is_negative(Wide a) { return a.high > 0x7fffffffU; }
Bool is_zero(Wide a) { return a == zero(*a.low.shader); }

Wide select(Bool condition, Wide where_true, Wide where_false) {
  return {select(condition, where_true.low, where_false.low), select(condition, where_true.high, where_false.high)};
}

Wide absolute(Wide a) {
  if (is_widened(a)) return from_unsigned(select(is_negative(a), -a.low, a.low));
  return select(is_negative(a), -a, a);
}

Wide shift_left(Wide a, Wide count) {
  return select(is_shift_count(count), shifted_up(a, count.low), zero(*a.low.shader));
}

Wide shift_right(Wide a, Wide count) {
  const U32 sign = sign_of(a.high);
  const Wide shifted = shifted_down({a.low ^ sign, a.high ^ sign}, select(is_shift_count(count), count.low, 63U));
  return {shifted.low ^ sign, shifted.high ^ sign};
}

Division truncating_division(Wide a, Wide b) {
  const auto [quotient, rest] = unsigned_division(absolute(a), absolute(b));
  const Wide nothing = zero(*a.low.shader);
  return {select(is_zero(b), nothing, select(is_negative(a) != is_negative(b), -quotient, quotient)),
          select(is_zero(b), nothing, select(is_negative(a), -rest, rest))};
}

Division flooring_division(Wide a, Wide b) {
  const auto [quotient, rest] = truncating_division(a, b);
  const Bool wraps = !is_zero(rest) && is_negative(a) != is_negative(b);
  return {quotient - from_unsigned(count_of(wraps)), select(wraps, rest + b, rest)};
}

Wide power(Wide base, Wide exponent) {
  Shader& shader = *base.low.shader;
  const Wide one = from_unsigned(shader.u32(1));
  const WideVariable result(one);
  const WideVariable square(base);
  const WideVariable bits(select(is_negative(exponent), from_unsigned(exponent.low & 1U), exponent));
  shader.loop_while([&] { return !is_zero(bits.get()); },
                    [&] {
                      const Wide factor = square.get();
                      const Wide left = bits.get();
                      result.set(result.get() * select((left.low & 1U) != 0U, factor, one));
                      square.set(factor * factor);
                      bits.set(shifted_down(left, shader.u32(1)));
                    });
  return select(is_negative(exponent) && !(absolute(base) == one), zero(shader), result.get());
}

F32 to_float(Wide a) {
  if (is_widened(a)) return to_float(bitcast<int32_t>(a.low));
  const Wide magnitude = absolute(a);
  const U32 dropped = bitcast<uint32_t>(highest_bit(magnitude.high) + 1);
  const Wide top = shifted_down(magnitude, dropped);
  // The last bit records whether anything was dropped, which is all that rounding needs of it.
  const U32 sticky = count_of(shifted_up(top, dropped).low != magnitude.low);
  return to_float(top.low | sticky) * bitcast<float>(((dropped + 127U) << 23U) | (a.high & 0x80000000U));
}

Wide to_wide(F32 x) {
  Shader& shader = *x.shader;
  const U32 bits = bitcast<uint32_t>(x);
  const U32 exponent = (bits >> 23U) & 255U;
  // The significand at the top of 64 bits stands for a number with the exponent 63.
  const Wide significand{shader.u32(0), (bits << 8U) | 0x80000000U};
  const Wide magnitude = select(exponent < 127U, zero(shader), shifted_down(significand, shader.u32(190) - exponent));
  return select(exponent < 190U, select(bits > 0x7fffffffU, -magnitude, magnitude),
                {shader.u32(0), shader.u32(0x80000000U)});
}

}  // namespace pumice::shader

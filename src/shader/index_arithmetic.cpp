#include "shader/index_arithmetic.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "expr/bounds.h"
#include "shader/emitter.h"

namespace pumice::shader {
namespace {

bool is_within_32_bits(Range range) { return range.low > -INT32_MAX && range.high < INT32_MAX; }
Expr atom_of(const Term& term) { return Expr::from_terms(0, {{1, term.atom}}); }
bool is_extreme(const Atom& atom) { return atom.kind == AtomKind::min || atom.kind == AtomKind::max; }

bool has_signed_symbol(const Atom& atom) {
  if (atom.kind == AtomKind::symbol) return atom.range.low < 0;
  return std::ranges::any_of(atom.operands, [](const Expr& operand) {
    return std::ranges::any_of(operand.terms(), [](const Term& term) { return has_signed_symbol(*term.atom); });
  });
}

bool is_power_of_two(const Expr& e) {
  return e.is_constant() && e.value() <= INT32_MAX && std::has_single_bit(static_cast<uint64_t>(e.value()));
}

Wide wide_constant(Shader& shader, int64_t value) {
  return {shader.u32(static_cast<uint32_t>(value)), shader.u32(static_cast<uint32_t>(value >> 32))};
}

/// Division by a constant of a number known to be at most `most`, as a multiply and a shift where that is exact.
U32 divide(U32 a, int64_t most, uint32_t divisor) {
  if (std::has_single_bit(divisor)) return a >> static_cast<uint32_t>(std::countr_zero(divisor));
  for (uint32_t shift = 1; shift < 32 && most < (int64_t{1} << 31); ++shift) {
    const int64_t factor = (int64_t{1} << shift) / divisor + 1;
    if (most * factor >= (int64_t{1} << 32)) break;
    if (most * (factor * divisor - (int64_t{1} << shift)) < (int64_t{1} << shift))
      return (a * static_cast<uint32_t>(factor)) >> shift;
  }
  return a / divisor;
}

/// Python's quotient, from unsigned division alone.
U32 signed_floor_divide(U32 a, U32 b) {
  const Bool flip = bitcast<int32_t>(b) < 0;
  const U32 top = select(flip, -a, a);
  const U32 sign = bitcast<uint32_t>(bitcast<int32_t>(top) >> 31U);
  return ((top ^ sign) / select(flip, -b, b)) ^ sign;
}

}  // namespace

bool IndexWidths::fits_32_bits(const Expr& e, std::span<const int64_t> symbols) {
  if (is_within_32_bits(e.range())) return true;
  const auto [entry, is_new] = fits_.try_emplace(e);
  if (is_new) entry->second = is_within_32_bits(Bounds(symbols).of(e));
  return entry->second;
}

bool IndexWidths::hold_for(std::span<const int64_t> symbols) const {
  Bounds bounds(symbols);
  return std::ranges::all_of(
      fits_, [&](const auto& entry) { return is_within_32_bits(bounds.of(entry.first)) == entry.second; });
}

bool IndexArithmetic::fits_32_bits(const Expr& e) {
  return widths_.fits_32_bits(e, shader_.emitter().settings().symbols);
}

/// Sums and products are right in their low bits even when they wrap. Quotients and comparisons are not.
bool IndexArithmetic::has_32_bit_operands(const Term& term) {
  const Atom& atom = *term.atom;
  const Expr& second = atom.operands[1];
  if (atom.kind == AtomKind::mod && is_power_of_two(second)) return true;
  // A constant that bounds the result is clamped to 32 bits, which changes nothing if the result fits.
  return fits_32_bits(atom.operands[0]) &&
         fits_32_bits(is_extreme(atom) && second.is_constant() ? atom_of(term) : second);
}

U32 IndexArithmetic::product_value(const Atom& atom) {
  // Oldest first, so that the part which a loop does not change is hoisted out of it.
  Words factors;
  for (const Expr& factor : atom.operands) factors.push_back(value(factor).id);
  std::sort(factors.begin(), factors.end());
  U32 product{&shader_, factors[0]};
  for (size_t i = 1; i < factors.size(); ++i) product = product * U32{&shader_, factors[i]};
  return product;
}

U32 IndexArithmetic::atom_value(const Term& term) {
  const Atom& atom = *term.atom;
  ensure(atom.kind != AtomKind::axis, "a shader sees no free axis");
  if (atom.kind == AtomKind::local) return {&shader_, static_cast<Id>(atom.id)};
  if (atom.kind == AtomKind::product) return product_value(atom);
  // NVIDIA's driver 580 on an H200 gave a wrong length for a range with a negative step, from minima, maxima and a
  // quotient of push constants. The host knows such a value anyway.
  const bool is_for_the_host = has_signed_symbol(atom) && !atom_of(term).has_position();
  if (atom.kind == AtomKind::symbol || atom.kind == AtomKind::formula || is_for_the_host)
    return shader_.push_constant(push::Size{atom_of(term)});
  if (!has_32_bit_operands(term)) {
    return atom_of(term).has_position() ? wide_atom_value(term).low : shader_.push_constant(push::Size{atom_of(term)});
  }
  const Expr& first = atom.operands[0];
  const Expr& second = atom.operands[1];
  const U32 a = value(first);
  if (is_extreme(atom)) {
    const I32 x = bitcast<int32_t>(a);
    const I32 y = bitcast<int32_t>(
        second.is_constant() ? value(std::clamp<int64_t>(second.value(), INT32_MIN, INT32_MAX)) : value(second));
    return bitcast<uint32_t>(atom.kind == AtomKind::min ? min(x, y) : max(x, y));
  }
  const U32 b = value(second);
  if (atom.kind == AtomKind::mod && is_power_of_two(second)) return a & (b - 1U);
  U32 quotient;
  if (first.range().low < 0 || second.range().low < 0) {
    quotient = signed_floor_divide(a, b);
  } else {
    quotient = second.is_constant() ? divide(a, first.range().high, static_cast<uint32_t>(second.value())) : a / b;
  }
  return atom.kind == AtomKind::mod ? a - quotient * b : quotient;
}

U32 IndexArithmetic::value(const Expr& e) {
  Emitter& emitter = shader_.emitter();
  const U32 offset = shader_.u32(static_cast<uint32_t>(e.offset()));
  if (e.is_constant()) return offset;
  const Expr varying = e - e.offset();
  if (const auto found = computed_.find(varying); found != computed_.end() && emitter.visible(found->second))
    return U32{&shader_, found->second} + offset;
  std::vector<std::pair<uint32_t, Id>> parts;
  for (const Term& term : e.terms()) {
    const Id part = (atom_value(term) * static_cast<uint32_t>(term.coefficient)).id;
    parts.emplace_back(emitter.definition(part).depth, part);
  }
  // Outermost first, so that the part which a loop does not change is hoisted out of it.
  std::sort(parts.begin(), parts.end());
  U32 sum = shader_.u32(0);
  for (const auto& [depth, part] : parts) sum = sum + U32{&shader_, part};
  computed_[varying] = sum.id;
  return sum + offset;
}

/// For a function of a position.
Wide IndexArithmetic::wide_atom_value(const Term& term) {
  const Atom& atom = *term.atom;
  Wide a = wide_value(atom.operands[0]);
  const Wide b = wide_value(atom.operands[1]);
  if (is_extreme(atom)) return atom.kind == AtomKind::min ? select(a < b, a, b) : select(a < b, b, a);
  if (atom.kind == AtomKind::floor_div) return flooring_division(a, b).quotient;
  if (atom.kind == AtomKind::mod) return flooring_division(a, b).rest;
  for (size_t i = 1; i < atom.operands.size(); ++i) a = a * wide_value(atom.operands[i]);
  return a;
}

Wide IndexArithmetic::wide_value(const Expr& e) {
  if (fits_32_bits(e)) return widen(value(e));
  if (e.is_constant()) return wide_constant(shader_, e.value());
  if (!e.has_position())
    return {shader_.push_constant(push::Size{e}), shader_.push_constant(push::Size{e / (int64_t{1} << 32)})};
  Expr fixed = e.offset();
  Wide sum = wide_constant(shader_, 0);
  for (const Term& term : e.terms()) {
    const Expr atom = atom_of(term);
    if (atom.has_position()) {
      sum = sum + (fits_32_bits(atom) ? widen(value(atom)) : wide_atom_value(term)) *
                      wide_constant(shader_, term.coefficient);
    } else {
      fixed = fixed + atom * term.coefficient;
    }
  }
  return sum + wide_value(fixed);
}

Bool IndexArithmetic::non_negative(const Expr& e) {
  const Expr simple = simplify_condition(e);
  if (simple.is_constant()) return shader_.boolean(simple.value() >= 0);
  if (!fits_32_bits(simple - simple.offset())) return !is_negative(wide_value(simple));
  const auto bound = static_cast<int32_t>(std::clamp<int64_t>(simple.offset(), -INT32_MAX, INT32_MAX));
  // A lower and an upper bound on one position then share its value.
  if (simple.terms()[0].coefficient < 0) return bitcast<int32_t>(value(simple.offset() - simple)) <= bound;
  return bitcast<int32_t>(value(simple - simple.offset())) >= -bound;
}

}  // namespace pumice::shader

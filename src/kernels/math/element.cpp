#include "kernels/math/element.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/half.h"
#include "base/threefry.h"
#include "kernels/math/math.h"
#include "shader/wide.h"

namespace pumice::kernels {
namespace {

using shader::bitcast;
using shader::Builtin;
using shader::Wide;

[[noreturn]] void refuse(Function function, DType dtype) {
  fail(ErrorKind::internal, "internal error: {} is not defined on {}", name_of(function), name_of(dtype));
}

/// The low bits of `word` as an integer type of up to 32 bits.
Element wrapped(U32 word, DType dtype) {
  if (size_of(dtype) == 4) return Element::of(word, dtype);
  if (is_unsigned(dtype)) return Element::of(word & (dtype == DType::u8 ? 0xffU : 0xffffU), dtype);
  const uint32_t spare = dtype == DType::i8 ? 24 : 16;
  return Element::of(bitcast<uint32_t>(bitcast<int32_t>(word << spare) >> spare), dtype);
}

/// All integers are computed as `Wide`. For the narrow ones, nothing then reads the high word.
Wide wide_of(const Element& x) {
  if (x.dtype == DType::i64) return {x.word(), x.high_word()};
  if (x.dtype == DType::u32) return {x.word(), x.shader->u32(0)};
  return widen(x.dtype == DType::boolean ? select(x.truth(), x.shader->u32(1), 0U) : x.word());
}

Element from_wide(Wide x, DType dtype) {
  if (dtype == DType::boolean) return Element::of(!is_zero(x));
  return dtype == DType::i64 ? Element::of(x.low, x.high) : wrapped(x.low, dtype);
}

Element rounded(F32 x, DType dtype) {
  if (dtype == DType::f16) return Element::of(math::round_to_f16(x), dtype);
  return Element::of(dtype == DType::bf16 ? math::round_to_bf16(x) : x, dtype);
}

/// The functions whose result is a value of their operands' type, and so needs no rounding.
std::optional<F32> exact_function(Function function, F32 a, F32 b) {
  // clang-format off
  switch (function) {
    case Function::neg: return bitcast<float>(bitcast<uint32_t>(a) ^ 0x80000000U);
    case Function::abs: return math::abs(a);
    case Function::floor: return call(Builtin::floor, a);
    case Function::ceil: return call(Builtin::ceil, a);
    case Function::trunc: return call(Builtin::trunc, a);
    case Function::round: return call(Builtin::round_even, a);
    case Function::min: return math::minimum(a, b);
    case Function::max: return math::maximum(a, b);
    case Function::copysign: return math::copysign(a, b);
    case Function::fmod: return math::fmod(a, b);
    default: return std::nullopt;
  }
  // clang-format on
}

F32 inexact_function(Function function, F32 a, F32 b) {
  // clang-format off
  switch (function) {
    case Function::sqrt: return math::sqrt(a);
    case Function::rsqrt: return call(Builtin::inverse_sqrt, a);
    case Function::exp: return math::exp(a);
    case Function::expm1: return math::expm1(a);
    case Function::log: return math::log(a);
    case Function::log1p: return math::log1p(a);
    case Function::sin: return math::sin(a);
    case Function::cos: return math::cos(a);
    case Function::tan: return math::tan(a);
    case Function::asin: return math::asin(a);
    case Function::acos: return math::acos(a);
    case Function::atan: return math::atan(a);
    case Function::sinh: return math::sinh(a);
    case Function::cosh: return math::cosh(a);
    case Function::tanh: return math::tanh(a);
    case Function::asinh: return math::asinh(a);
    case Function::acosh: return math::acosh(a);
    case Function::atanh: return math::atanh(a);
    case Function::erf: return math::erf(a);
    case Function::erfc: return math::erfc(a);
    case Function::sigmoid: return math::sigmoid(a);
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return math::divide(a, b);
    case Function::floor_div: return math::floor_div(a, b);
    case Function::remainder: return math::remainder(a, b);
    case Function::pow: return math::pow(a, b);
    case Function::atan2: return math::atan2(a, b);
    default: refuse(function, DType::f32);
  }
  // clang-format on
}

Wide integer_function(Function function, Wide a, Wide b) {
  // clang-format off
  switch (function) {
    case Function::neg: return -a;
    case Function::abs: return absolute(a);
    case Function::bit_not: return {~a.low, ~a.high};
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return truncating_division(a, b).quotient;
    case Function::fmod: return truncating_division(a, b).rest;
    case Function::floor_div: return flooring_division(a, b).quotient;
    case Function::remainder: return flooring_division(a, b).rest;
    case Function::pow: return power(a, b);
    case Function::min: return select(b < a, b, a);
    case Function::max: return select(a < b, b, a);
    case Function::bit_and: return {a.low & b.low, a.high & b.high};
    case Function::bit_or: return {a.low | b.low, a.high | b.high};
    case Function::bit_xor: return {a.low ^ b.low, a.high ^ b.high};
    case Function::shift_left: return shift_left(a, b);
    case Function::shift_right: return shift_right(a, b);
    default: refuse(function, DType::i64);
  }
  // clang-format on
}

std::optional<Bool> logical_function(Function function, Bool a, Bool b) {
  // clang-format off
  switch (function) {
    case Function::bit_not: return !a;
    case Function::add: case Function::max: case Function::bit_or: return a || b;
    case Function::mul: case Function::min: case Function::bit_and: return a && b;
    case Function::bit_xor: return a != b;
    default: return std::nullopt;
  }
  // clang-format on
}

Bool compare(Function function, const Element& a, const Element& b) {
  if (is_float(a.dtype)) {
    if (function == Function::equal) return a.f32() == b.f32();
    if (function == Function::not_equal) return a.f32() != b.f32();
    return function == Function::less ? a.f32() < b.f32() : a.f32() <= b.f32();
  }
  if (function == Function::equal) return wide_of(a) == wide_of(b);
  if (function == Function::not_equal) return !(wide_of(a) == wide_of(b));
  return function == Function::less ? wide_of(a) < wide_of(b) : !(wide_of(b) < wide_of(a));
}

int64_t integer_of(const Literal& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return *integer;
  const double number = std::get<double>(value);
  return std::abs(number) < 0x1p63 ? static_cast<int64_t>(number) : std::numeric_limits<int64_t>::min();
}

}  // namespace

Element literal(Shader& shader, const Literal& value, DType dtype) {
  if (dtype == DType::boolean) return Element::of(shader.boolean(to_double(value) != 0));
  if (is_float(dtype)) {
    float number = std::visit([](auto x) { return static_cast<float>(x); }, value);
    if (dtype == DType::f16) number = f16_to_float(float_to_f16(number));
    if (dtype == DType::bf16) number = bf16_to_float(float_to_bf16(number));
    return Element::of(shader.f32(number), dtype);
  }
  if (dtype == DType::c64) return Element::of(to_bits(literal(shader, value, DType::f32))[0], shader.u32(0), dtype);
  const auto bits = static_cast<uint64_t>(integer_of(value));
  if (dtype == DType::i64) return Element::of(shader.u32(bits), shader.u32(bits >> 32U));
  if (dtype == DType::i8) return Element::of(shader.u32(static_cast<int8_t>(bits)), dtype);
  if (dtype == DType::i16) return Element::of(shader.u32(static_cast<int16_t>(bits)), dtype);
  return wrapped(shader.u32(bits), dtype);
}

Element convert(const Element& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (is_float(x.dtype)) {
    if (is_float(dtype)) return rounded(x.f32(), dtype);
    // By its bits, since a device may take a subnormal number for zero.
    if (dtype == DType::boolean) return Element::of((bitcast<uint32_t>(x.f32()) << 1U) != 0U);
    return from_wide(to_wide(x.f32()), dtype);
  }
  if (!is_float(dtype)) return from_wide(wide_of(x), dtype);
  if (x.dtype == DType::boolean) return Element::of(select(x.truth(), x.shader->f32(1), 0.0F), dtype);
  const F32 number = to_float(wide_of(x));
  return size_of(x.dtype) == 1 ? Element::of(number, dtype) : rounded(number, dtype);
}

Element apply(Function function, DType result, const std::vector<Element>& operands) {
  const Element& a = operands.front();
  const Element& b = operands.back();
  if (function == Function::cast) return convert(a, result);
  if (function == Function::bitcast) return from_bits(to_bits(a), result);
  if (function == Function::select) return choose(a.truth(), operands[1], b);
  if (function == Function::real) return from_bits({a.word()}, result);
  if (function == Function::imag) return from_bits({a.high_word()}, result);
  if (function == Function::complex) return Element::of(to_bits(a)[0], to_bits(b)[0], result);
  if (function == Function::threefry) {
    const auto [low, high] = threefry<U32>({a.word(), a.high_word()}, {b.word(), b.high_word()});
    return Element::of(low, high);
  }
  if (traits_of(function).compares) return Element::of(compare(function, a, b));
  if (is_float(a.dtype)) {
    const std::optional<F32> exact = exact_function(function, a.f32(), b.f32());
    if (!exact) return rounded(inexact_function(function, a.f32(), b.f32()), result);
    return a.dtype == result && b.dtype == result ? Element::of(*exact, result) : rounded(*exact, result);
  }
  if (a.dtype == DType::boolean) {
    if (const std::optional<Bool> truth = logical_function(function, a.truth(), b.truth())) return Element::of(*truth);
  }
  if (function == Function::shift_right && a.dtype == DType::i32) {
    // As in 64 bits, a count that is out of range leaves the sign.
    const U32 count = select(b.word() < 32U, b.word(), 31U);
    return Element::of(bitcast<uint32_t>(bitcast<int32_t>(a.word()) >> count), result);
  }
  return from_wide(integer_function(function, wide_of(a), wide_of(b)), result);
}

Element choose(Bool condition, const Element& where_true, const Element& where_false) {
  const DType dtype = where_true.dtype;
  if (dtype == DType::boolean) return Element::of(select(condition, where_true.truth(), where_false.truth()));
  if (is_float(dtype)) return Element::of(select(condition, where_true.f32(), where_false.f32()), dtype);
  const U32 low = select(condition, where_true.word(), where_false.word());
  if (words_in(dtype) == 1) return Element::of(low, dtype);
  return Element::of(low, select(condition, where_true.high_word(), where_false.high_word()), dtype);
}

Element combine(Combine how, const Element& a, const Element& b) {
  const Function function = how == Combine::sum       ? Function::add
                            : how == Combine::product ? Function::mul
                            : how == Combine::min     ? Function::min
                                                      : Function::max;
  return apply(function, a.dtype, {a, b});
}

Element identity(Shader& shader, Combine how, DType dtype) { return literal(shader, identity_of(how, dtype), dtype); }

U32 pack_rounded(const GpuFamily& family, F32 low, F32 high) {
  return pack_halves(low, high, family.rounds_halves ? nullptr : math::round_to_f16);
}

std::vector<U32> to_bits(const Element& x) {
  // clang-format off
  switch (x.dtype) {
    case DType::boolean: return {wide_of(x).low};
    case DType::i8: return {x.word() & 0xffU};
    case DType::i16: return {x.word() & 0xffffU};
    case DType::i64: case DType::c64: return {x.word(), x.high_word()};
    case DType::f16: return {pack_halves(x.f32(), x.shader->f32(0))};
    case DType::bf16: return {bitcast<uint32_t>(x.f32()) >> 16U};
    case DType::f32: return {bitcast<uint32_t>(x.f32())};
    default: return {x.word()};
  }
  // clang-format on
}

Element from_bits(const std::vector<U32>& words, DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::boolean: return Element::of((words[0] & 0xffU) != 0U);
    case DType::i64: case DType::c64: return Element::of(words[0], words[1], dtype);
    case DType::f16: return Element::of(unpack_half(words[0], 0), dtype);
    case DType::bf16: return Element::of(bitcast<float>(words[0] << 16U), dtype);
    case DType::f32: return Element::of(bitcast<float>(words[0]));
    default: return wrapped(words[0], dtype);
  }
  // clang-format on
}

ElementVariable::ElementVariable(const Element& initial) : dtype_(initial.dtype) {
  if (dtype_ == DType::boolean) {
    truth_.emplace(initial.truth());
  } else if (is_float(dtype_)) {
    float_.emplace(initial.f32());
  } else {
    words_.emplace_back(initial.word());
    if (words_in(dtype_) == 2) words_.emplace_back(initial.high_word());
  }
}

Element ElementVariable::get() const {
  if (truth_) return Element::of(truth_->get());
  if (float_) return Element::of(float_->get(), dtype_);
  const U32 low = words_[0].get();
  return words_.size() > 1 ? Element::of(low, words_[1].get(), dtype_) : Element::of(low, dtype_);
}

void ElementVariable::set(const Element& value) const {
  if (truth_) truth_->set(value.truth());
  if (float_) float_->set(value.f32());
  if (!words_.empty()) words_[0].set(value.word());
  if (words_.size() > 1) words_[1].set(value.high_word());
}

}  // namespace pumice::kernels

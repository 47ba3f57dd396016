// Elementwise functions. Floats are computed in float32, and integers in int64 and then wrapped.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/threefry.h"
#include "reference/conversion.h"
#include "reference/ops.h"

namespace pumice::reference {
namespace {

using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;

[[noreturn]] void refuse(Function function, DType dtype) {
  fail(ErrorKind::internal, "internal error: {} is not defined on {}", name_of(function), name_of(dtype));
}

template <class Lane, class Map>
void map(std::vector<Lane>& a, Map function) {
  for (Lane& x : a) x = static_cast<Lane>(function(x));
}

template <class Lane, class Map>
void map(std::vector<Lane>& a, const std::vector<Lane>& b, Map function) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = static_cast<Lane>(function(a[i], b[i]));
}

using RealFunction = double (*)(double);

/// These go through float64, so that the float32 result is as good as correctly rounded.
RealFunction real_function(Function function) {
  // clang-format off
  switch (function) {
    case Function::floor: return [](double x) { return std::floor(x); };
    case Function::ceil: return [](double x) { return std::ceil(x); };
    case Function::trunc: return [](double x) { return std::trunc(x); };
    case Function::sqrt: return [](double x) { return std::sqrt(x); };
    case Function::rsqrt: return [](double x) { return 1 / std::sqrt(x); };
    case Function::exp: return [](double x) { return std::exp(x); };
    case Function::expm1: return [](double x) { return std::expm1(x); };
    case Function::log: return [](double x) { return std::log(x); };
    case Function::log1p: return [](double x) { return std::log1p(x); };
    case Function::sin: return [](double x) { return std::sin(x); };
    case Function::cos: return [](double x) { return std::cos(x); };
    case Function::tan: return [](double x) { return std::tan(x); };
    case Function::asin: return [](double x) { return std::asin(x); };
    case Function::acos: return [](double x) { return std::acos(x); };
    case Function::atan: return [](double x) { return std::atan(x); };
    case Function::sinh: return [](double x) { return std::sinh(x); };
    case Function::cosh: return [](double x) { return std::cosh(x); };
    case Function::tanh: return [](double x) { return std::tanh(x); };
    case Function::asinh: return [](double x) { return std::asinh(x); };
    case Function::acosh: return [](double x) { return std::acosh(x); };
    case Function::atanh: return [](double x) { return std::atanh(x); };
    case Function::erf: return [](double x) { return std::erf(x); };
    case Function::erfc: return [](double x) { return std::erfc(x); };
    case Function::sigmoid: return [](double x) { return 1 / (1 + std::exp(-x)); };
    default: refuse(function, DType::f32);
  }
  // clang-format on
}

/// Unlike `std::nearbyint` it vectorises, which quantizing a large model needs. Floats from 2^23 up are whole.
float nearest_even(float x) {
  const float shift = std::fabs(x) < 0x1p23F ? 0x1p23F : 0.0F;
  return std::copysign(std::fabs(x) + shift - shift, x);
}

template <class Number>
bool needs_wrapping(Number rest, Number divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}

float float_remainder(float a, float b) {
  const float rest = std::fmod(a, b);
  return needs_wrapping(rest, b) ? rest + b : rest;
}

/// Python's rule: the quotient of what is left after the exact remainder, which is near an integer.
float float_floor_div(float a, float b) {
  if (b == 0) return a / b;
  const float rest = std::fmod(a, b);
  const float quotient = (a - rest) / b - static_cast<float>(needs_wrapping(rest, b));
  if (quotient == 0) return std::copysign(0.0F, a / b);
  const float below = std::floor(quotient);
  return quotient - below > 0.5F ? below + 1 : below;
}

/// Returns false if `function` is no comparison.
template <class Lane>
bool compare(Function function, std::vector<Lane>& a, const std::vector<Lane>& b) {
  if (function == Function::equal) map(a, b, std::equal_to<>());
  if (function == Function::not_equal) map(a, b, std::not_equal_to<>());
  if (function == Function::less) map(a, b, std::less<>());
  if (function == Function::less_equal) map(a, b, std::less_equal<>());
  return traits_of(function).compares;
}

void apply(Function function, DType dtype, Floats& a, const Floats& b) {
  // clang-format off
  switch (function) {
    case Function::cast: return;
    case Function::neg: return map(a, std::negate<>());
    case Function::abs: return map(a, [](float x) { return std::fabs(x); });
    case Function::round: return map(a, [](float x) { return nearest_even(x); });
    case Function::add: return map(a, b, std::plus<>());
    case Function::sub: return map(a, b, std::minus<>());
    case Function::mul: return map(a, b, std::multiplies<>());
    case Function::div: return map(a, b, std::divides<>());
    case Function::fmod: return map(a, b, [](float x, float y) { return std::fmod(x, y); });
    case Function::floor_div: return map(a, b, float_floor_div);
    case Function::remainder: return map(a, b, float_remainder);
    case Function::pow: return map(a, b, [](double x, double y) { return std::pow(x, y); });
    case Function::min: return map(a, b, [](float x, float y) { return y < x || std::isnan(y) ? y : x; });
    case Function::max: return map(a, b, [](float x, float y) { return y > x || std::isnan(y) ? y : x; });
    case Function::atan2: return map(a, b, [](double x, double y) { return std::atan2(x, y); });
    case Function::copysign: return map(a, b, [](float x, float y) { return std::copysign(x, y); });
    default: break;
  }
  // clang-format on
  if (operand_count(function) == 1) return map(a, real_function(function));
  if (!compare(function, a, b)) refuse(function, dtype);
}

int64_t truncated_quotient(int64_t a, int64_t b) {
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));  // The least integer would trap.
  return b == 0 ? 0 : a / b;
}

int64_t truncated_rest(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

int64_t integer_floor_div(int64_t a, int64_t b) {
  return truncated_quotient(a, b) - static_cast<int64_t>(needs_wrapping(truncated_rest(a, b), b));
}

int64_t integer_remainder(int64_t a, int64_t b) {
  const int64_t rest = truncated_rest(a, b);
  return needs_wrapping(rest, b) ? rest + b : rest;
}

uint64_t integer_pow(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1U, square *= square) {
    if ((bits & 1U) != 0) result *= square;
  }
  return result;
}

uint64_t random_bits(uint64_t key, uint64_t counter) {
  const auto words = [](uint64_t x) { return std::array{static_cast<uint32_t>(x), static_cast<uint32_t>(x >> 32U)}; };
  const auto [low, high] = threefry(words(key), words(counter));
  return low | (uint64_t{high} << 32U);
}

void apply(Function function, DType dtype, Integers& a, const Integers& b) {
  // clang-format off
  switch (function) {
    case Function::cast: return;
    case Function::neg: return map(a, std::negate<uint64_t>());
    case Function::abs: return map(a, [](int64_t x) { return x < 0 ? truncated_quotient(x, -1) : x; });
    case Function::bit_not: return map(a, [dtype](uint64_t x) { return dtype == DType::boolean ? x ^ 1U : ~x; });
    case Function::add: return map(a, b, std::plus<uint64_t>());
    case Function::sub: return map(a, b, std::minus<uint64_t>());
    case Function::mul: return map(a, b, std::multiplies<uint64_t>());
    case Function::div: return map(a, b, truncated_quotient);
    case Function::fmod: return map(a, b, truncated_rest);
    case Function::floor_div: return map(a, b, integer_floor_div);
    case Function::remainder: return map(a, b, integer_remainder);
    case Function::pow: return map(a, b, integer_pow);
    case Function::min: return map(a, b, [](int64_t x, int64_t y) { return std::min(x, y); });
    case Function::max: return map(a, b, [](int64_t x, int64_t y) { return std::max(x, y); });
    case Function::bit_and: return map(a, b, std::bit_and<>());
    case Function::bit_or: return map(a, b, std::bit_or<>());
    case Function::bit_xor: return map(a, b, std::bit_xor<>());
    case Function::threefry: return map(a, b, random_bits);
    case Function::real: return;
    case Function::imag: return map(a, [](uint64_t x) { return x >> 32U; });
    case Function::complex: return map(a, b, [](uint64_t x, uint64_t y) { return x | (y << 32U); });
    case Function::shift_left: return map(a, b, [](uint64_t x, uint64_t y) { return y < 64 ? x << y : 0; });
    case Function::shift_right: return map(a, b, [](int64_t x, uint64_t y) { return x >> std::min<uint64_t>(y, 63); });
    default: break;
  }
  // clang-format on
  if (!compare(function, a, b)) refuse(function, dtype);
}

/// `arrays` are the operands and then the result.
template <class Lane>
void apply_in_box(Function function, std::vector<Array>& arrays, const Box& box) {
  if (function == Function::select) {
    const Floats conditions = read<float>(arrays[0], box);
    std::vector<Lane> chosen = read<Lane>(arrays[1], box);
    const std::vector<Lane> others = read<Lane>(arrays[2], box);
    for (size_t i = 0; i < chosen.size(); ++i) chosen[i] = conditions[i] != 0 ? chosen[i] : others[i];
    return write(chosen, box, arrays.back());
  }
  std::vector<Lane> lanes = read<Lane>(arrays[0], box);
  apply(function, arrays[0].dtype(), lanes, arrays.size() > 2 ? read<Lane>(arrays[1], box) : std::vector<Lane>());
  write(lanes, box, arrays.back());
}

Array reinterpreted(Array array, DType dtype) {
  const auto owner = std::make_shared<Tensor>(array.storage);
  array.storage = Tensor::borrow(dtype, owner->shape(), owner->data(), owner);
  return array;
}

}  // namespace

Tensor scalar_of(const Literal& value, DType dtype) {
  Tensor scalar(dtype, {});
  const DType first_part = dtype == DType::c64 ? DType::f32 : dtype;
  std::visit([&](auto number) { store_lanes(&number, 1, first_part, scalar.data()); }, value);
  return scalar;
}

Array compute(const op::Fill& op, const Call& call) {
  Array result(scalar_of(op.value, call.dtype));
  result.shape = call.shape;
  result.strides = Sizes(call.shape.size());
  return result;
}

Array compute(const op::Elementwise& op, const Call& call) {
  if (op.function == Function::bitcast) return reinterpreted(call.operands[0], call.dtype);
  // A dimension along which every operand is broadcast is computed once.
  Sizes distinct = call.shape;
  for (size_t d = 0; d < distinct.size(); ++d) {
    const auto is_broadcast = [d](const Array& operand) { return operand.strides[d] == 0; };
    if (std::all_of(call.operands.begin(), call.operands.end(), is_broadcast)) distinct[d] = 1;
  }
  Array result(call.dtype, distinct);
  std::vector<Array> arrays = call.operands;
  for (Array& operand : arrays) operand.shape = distinct;
  arrays.push_back(result);
  if (op.function == Function::real || op.function == Function::imag || op.function == Function::complex) {
    for (Array& array : arrays) array = reinterpreted(array, is_complex(array.dtype()) ? DType::i64 : DType::u32);
  }
  coalesce(arrays);
  const auto work = is_float(arrays[call.operands.size() - 1].dtype()) ? apply_in_box<float> : apply_in_box<int64_t>;
  for_each_box(arrays[0].shape, [&](const Box& box) { work(op.function, arrays, box); });

  result.shape = call.shape;
  for (size_t d = 0; d < distinct.size(); ++d) {
    if (distinct[d] == 1) result.strides[d] = 0;
  }
  return result;
}

}  // namespace pumice::reference

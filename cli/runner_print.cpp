#include "runner_print.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <functional>

namespace pumice::cli {
namespace {

double half_value(unsigned bits) {
  const auto exponent = static_cast<int>(bits >> 10U & 31U);
  const unsigned fraction = bits & 1023U;
  double magnitude = std::ldexp(exponent == 0 ? fraction * 2 : fraction + 1024, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? HUGE_VAL : NAN;
  return (bits >> 15U) != 0 ? -magnitude : magnitude;
}

double real_at(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::f16) return half_value(tensor.elements<uint16_t>()[i]);
  if (tensor.dtype() == DType::bf16) return std::bit_cast<float>(uint32_t{tensor.elements<uint16_t>()[i]} << 16U);
  return tensor.dtype() == DType::f32 ? tensor.elements<float>()[i] : tensor.elements<double>()[i];
}

int64_t integer_at(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::i64) return tensor.elements<int64_t>()[i];
  if (tensor.dtype() == DType::i32) return tensor.elements<int32_t>()[i];
  if (tensor.dtype() == DType::i16) return tensor.elements<int16_t>()[i];
  return tensor.dtype() == DType::i8 ? tensor.elements<int8_t>()[i] : tensor.elements<uint8_t>()[i];
}

std::string text_at(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::boolean) return integer_at(tensor, i) != 0 ? "True" : "False";
  if (!is_float(tensor.dtype())) return std::to_string(integer_at(tensor, i));
  const double value = real_at(tensor, i);
  const std::string text = fmt::format("{:g}", value);
  // A float that would read as its integer part gets a point.
  return text == fmt::format("{:.0f}", std::trunc(value)) && std::isfinite(value) ? text + "." : text;
}

std::string list_of(int64_t count, const std::function<std::string(int64_t)>& item) {
  constexpr int64_t in_a_line = 10;
  constexpr int64_t at_each_end = 100;
  const bool wraps = count > in_a_line;
  std::string text = "[";
  for (int64_t i = 0, shown = 0; i < count; ++i, ++shown) {
    if (i == at_each_end && count > 2 * at_each_end) {
      text += "\n  ...,";
      i = count - at_each_end;
    }
    if (wraps && shown % in_a_line == 0) text += "\n  ";
    text += item(i) + (wraps || i + 1 < count ? ", " : "");
  }
  return text + (wraps ? "\n]" : "]");
}

}  // namespace

std::string summary_of(const Tensor& elements, const std::vector<int64_t>& shape, bool is_scalar) {
  if (is_scalar) return text_at(elements, 0);
  return fmt::format("tensor(sizes={}, {})",
                     list_of(std::ssize(shape), [&](int64_t d) { return std::to_string(shape[d]); }),
                     list_of(elements.element_count(), [&](int64_t i) { return text_at(elements, i); }));
}

std::string listing_of(const Tensor& elements, size_t position) {
  std::string text;
  for (int64_t i = 0; i < elements.element_count(); ++i) {
    text += fmt::format("Output[{}][{}]: ", position, i);
    if (is_float(elements.dtype())) {
      text += fmt::format("(float) {:f}\n", real_at(elements, i));
    } else if (elements.dtype() == DType::boolean) {
      text += integer_at(elements, i) != 0 ? "(bool) true  (0x1)\n" : "(bool) false (0x0)\n";
    } else {
      text += fmt::format("({}) {}\n", elements.dtype() == DType::i8 ? "char" : "int", integer_at(elements, i));
    }
  }
  return text;
}

}  // namespace pumice::cli

#include "engine/checking/compare.h"

#include <fmt/core.h>

#include <cmath>

#include "graph/shape.h"
#include "reference/reference.h"

namespace pumice::engine {
namespace {

/// Describes the elements for which `differs` holds, if there are any.
template <class T, class Differs>
std::optional<std::string> find_elements(const Tensor& actual, const Tensor& expected, const Differs& differs) {
  const std::span<const T> got = actual.elements<T>();
  const std::span<const T> wanted = expected.elements<T>();
  size_t count = 0;
  size_t first = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (differs(got[i], wanted[i]) && count++ == 0) first = i;
  }
  if (count == 0) return std::nullopt;
  return fmt::format("{} of {} elements differ, first at {}: {} in place of {}", count, got.size(),
                     to_string(unflatten(static_cast<int64_t>(first), to_shape(actual.shape()))), got[first],
                     wanted[first]);
}

std::optional<std::string> find_float_difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  const std::span<const float> got = actual.elements<float>();
  const std::span<const float> wanted = expected.elements<float>();
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(wanted[i]) || !std::isfinite(got[i])) continue;
    error += std::pow(static_cast<double>(got[i]) - wanted[i], 2);
    size += std::pow(static_cast<double>(wanted[i]), 2);
  }
  const double typical = std::sqrt(size / static_cast<double>(std::max<size_t>(got.size(), 1)));
  auto strays = find_elements<float>(actual, expected, [&](double a, double b) {
    if (!std::isfinite(b)) return std::isnan(b) ? !std::isnan(a) : a != b;
    return !(std::abs(a - b) <= 10 * tolerance * (std::abs(b) + typical));
  });
  if (strays || error <= tolerance * tolerance * size) return strays;
  return fmt::format("the relative error is {:.1e}, above {:.0e}", std::sqrt(error / size), tolerance);
}

}  // namespace

double tolerance_for(DType dtype, Precision precision) {
  if (dtype == DType::bf16) return 5e-2;
  // Deep networks amplify fp16's rounding to nearly 1e-2, in PyTorch too.
  return precision == Precision::fp16 || dtype == DType::f16 ? 1.5e-2 : 1e-4;
}

std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return fmt::format("it is {}{} in place of {}{}", name_of(actual.dtype()), to_string(to_shape(actual.shape())),
                       name_of(expected.dtype()), to_string(to_shape(expected.shape())));
  }
  if (is_complex(expected.dtype()))
    return find_difference(reference::parts_of(actual), reference::parts_of(expected), tolerance);
  if (is_float(expected.dtype())) {
    return find_float_difference(reference::convert(actual, DType::f32), reference::convert(expected, DType::f32),
                                 tolerance);
  }
  return find_elements<int64_t>(reference::convert(actual, DType::i64), reference::convert(expected, DType::i64),
                                std::not_equal_to<>());
}

std::optional<std::string> find_changed_bits(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() == expected.shape() && std::equal(actual.data(), actual.data() + actual.byte_count(),
                                                       expected.data(), expected.data() + expected.byte_count())) {
    return std::nullopt;
  }
  return find_difference(actual, expected, 0).value_or("the sign of a zero, or the bits of a NaN, differ");
}

}  // namespace pumice::engine

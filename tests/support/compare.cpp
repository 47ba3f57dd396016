#include "support/compare.h"

#include <fmt/core.h>

#include <cmath>

#include "reference/reference.h"

namespace pumice::test {
namespace {

bool is_close(double actual, double expected, const Tolerance& tolerance) {
  if (!std::isfinite(expected)) return actual == expected || (std::isnan(actual) && std::isnan(expected));
  return std::abs(actual - expected) <= tolerance.relative * std::abs(expected) + tolerance.absolute;
}

bool is_close(int64_t actual, int64_t expected, const Tolerance& /*tolerance*/) { return actual == expected; }

template <class T>
std::string difference_of(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  const std::span<const T> got = actual.elements<T>();
  const std::span<const T> wanted = expected.elements<T>();
  int64_t count = 0;
  std::string examples;
  for (size_t i = 0; i < got.size(); ++i) {
    if (is_close(got[i], wanted[i], tolerance) || ++count > 4) continue;
    examples += fmt::format("; element {} is {} for {}", i, got[i], wanted[i]);
  }
  return count == 0 ? "" : fmt::format("{} of {} elements differ{}", count, got.size(), examples);
}

/// A bool's byte must be exactly 0 or 1, so it is compared as a byte.
Tensor as_integers(const Tensor& tensor) {
  const DType stored = tensor.dtype() == DType::boolean ? DType::u8 : tensor.dtype();
  return reference::convert(Tensor::borrow(stored, tensor.shape(), tensor.data()), DType::i64);
}

}  // namespace

std::string difference(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return "the dtype or shape differs";
  if (!is_float(actual.dtype())) return difference_of<int64_t>(as_integers(actual), as_integers(expected), tolerance);
  return difference_of<double>(reference::convert(actual, DType::f64), reference::convert(expected, DType::f64),
                               tolerance);
}

double largest_magnitude(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return 0;
  const Tensor numbers = reference::convert(tensor, DType::f64);
  double largest = 0;
  for (const double number : numbers.elements<double>()) {
    if (std::isfinite(number)) largest = std::max(largest, std::abs(number));
  }
  return largest;
}

}  // namespace pumice::test

// Fourier transforms in float64: radix 2, and Bluestein's algorithm for every other length.
#include <bit>
#include <complex>
#include <cstring>
#include <numbers>

#include "base/integer.h"
#include "base/parallel.h"
#include "reference/ops.h"

namespace pumice::reference {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

/// exp(-2 pi i numerator / denominator).
Complex root_of_unity(int64_t numerator, int64_t denominator) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator));
}

class Transform {
 public:
  explicit Transform(int64_t length)
      : length_(length), size_(std::has_single_bit<uint64_t>(length) ? length : power_of_two_above(2 * length - 1)) {
    for (int64_t k = 0; k < size_ / 2; ++k) roots_.push_back(root_of_unity(k, size_));
    if (size_ == length_) return;
    filter_.resize(size_);
    for (int64_t k = 0; k < length_; ++k) {
      chirp_.push_back(root_of_unity(k * k % (2 * length_), 2 * length_));
      filter_[k] = filter_[(size_ - k) % size_] = std::conj(chirp_[k]) / static_cast<double>(size_);
    }
    in_radix_two(filter_);
  }

  void forward(Signal& x) const {
    if (size_ == length_) return in_radix_two(x);
    for (int64_t k = 0; k < length_; ++k) x[k] *= chirp_[k];
    x.resize(size_);
    in_radix_two(x);
    for (int64_t k = 0; k < size_; ++k) x[k] = std::conj(x[k] * filter_[k]);
    in_radix_two(x);
    x.resize(length_);
    for (int64_t k = 0; k < length_; ++k) x[k] = std::conj(x[k]) * chirp_[k];
  }

 private:
  void in_radix_two(Signal& x) const {
    Signal next(size_);
    for (int64_t done = 1; done < size_; done *= 2, x.swap(next)) {
      for (int64_t j = 0; j < size_ / 2; ++j) {
        const int64_t k = j % done;
        const Complex turned = x[j + size_ / 2] * roots_[k * (size_ / 2 / done)];
        next[2 * j - k] = x[j] + turned;
        next[2 * j - k + done] = x[j] - turned;
      }
    }
  }

  int64_t length_, size_;
  Signal roots_, chirp_, filter_;
};

}  // namespace

Array compute(const op::Fft& op, const Call& call) {
  const Tensor operand = dense(call.operands[0]);
  Tensor result = Tensor::uninitialized(call.dtype, call.shape);
  const int64_t length = call.shape.back();
  const Transform transform(length);
  parallel_for(result.element_count() / length, [&](int64_t row) {
    const std::span<std::complex<float>> line = result.elements<std::complex<float>>().subspan(row * length, length);
    std::memcpy(line.data(), operand.data() + row * line.size_bytes(), line.size_bytes());
    Signal x;
    for (const Complex z : line) x.push_back(op.inverse ? std::conj(z) : z);
    transform.forward(x);
    for (int64_t k = 0; k < length; ++k) line[k] = std::complex<float>(op.inverse ? std::conj(x[k]) : x[k]);
  });
  return Array(result);
}

}  // namespace pumice::reference

#include "aten/formulas/byte_resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

/// The weights of consecutive inputs for one output.
struct Row {
  int64_t first;
  std::vector<double> weights;
  double largest = 0;
};

double weight_at(double offset, ByteFilter filter) {
  const double x = std::abs(offset);
  if (!filter.is_cubic) return std::max(1 - x, 0.0);
  const double a = filter.is_antialiased ? -0.5 : -0.75;
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

Row antialiased_row(double output, double step, int64_t inputs, ByteFilter filter) {
  const double width = std::max(step, 1.0);
  const double support = (filter.is_cubic ? 2 : 1) * width;
  const double center = step * (output + 0.5);
  Row row{std::max<int64_t>(static_cast<int64_t>(std::floor(center - support + 0.5)), 0)};
  const int64_t end = std::min(static_cast<int64_t>(std::floor(center + support + 0.5)), inputs);
  for (int64_t i = row.first; i < end; ++i)
    row.weights.push_back(weight_at((static_cast<double>(i) - center + 0.5) * (1 / width), filter));
  const double total = std::accumulate(row.weights.begin(), row.weights.end(), 0.0);
  for (double& weight : row.weights) {
    if (total != 0) weight /= total;
    row.largest = std::max(row.largest, weight);
  }
  return row;
}

/// Taps beyond an edge add their weight to the element at the edge.
Row plain_row(double output, double step, int64_t inputs, ByteFilter filter) {
  const int64_t radius = filter.is_cubic ? 2 : 1;
  double source = filter.aligns_corners ? step * output : step * (output + 0.5) - 0.5;
  if (!filter.is_cubic) source = std::max(source, 0.0);
  const int64_t low = std::min(static_cast<int64_t>(std::floor(static_cast<float>(source))), inputs - 1);
  const double fraction = std::clamp(source - static_cast<double>(low), 0.0, 1.0);
  Row row{std::max<int64_t>(low - radius + 1, 0), std::vector<double>(2 * radius)};
  for (int64_t tap = 1 - radius; tap <= radius; ++tap) {
    double& weight = row.weights.at(std::clamp<int64_t>(low + tap, 0, inputs - 1) - row.first);
    weight += weight_at(static_cast<double>(tap) - fraction, filter);
    row.largest = std::max(row.largest, weight);
  }
  return row;
}

/// As many as keep the largest weight within an int16.
int fraction_bits(double largest) {
  int bits = 1;
  while (bits < 22 && std::lround(std::ldexp(largest, bits + 1)) < (1 << 15)) ++bits;
  return bits;
}

}  // namespace

Value resize_bytes(const Value& x, int axis, int64_t size, double factor, ByteFilter filter) {
  constexpr int64_t largest_size = 1 << 20;
  const int64_t inputs = x.size(axis).value();
  if (std::min(inputs, size) < 1 || std::max(inputs, size) > largest_size)
    refuse("resizing {} bytes to {}", inputs, size);
  const auto ratio = [](int64_t a, int64_t b) { return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0; };
  double step = factor > 0 ? std::min<double>(1 / factor, largest_size) : ratio(inputs, size);
  if (filter.aligns_corners) step = ratio(inputs - 1, size - 1);

  std::vector<Row> rows;
  int64_t taps = 1;
  double largest = 0;
  for (int64_t i = 0; i < size; ++i) {
    rows.push_back((filter.is_antialiased ? antialiased_row : plain_row)(static_cast<double>(i), step, inputs, filter));
    taps = std::max<int64_t>(taps, std::ssize(rows.back().weights));
    largest = std::max(largest, rows.back().largest);
  }
  const int bits = fraction_bits(largest);
  Tensor positions(DType::i32, {size, taps});
  Tensor weights(DType::i32, {size, taps});
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t tap = 0; tap < std::ssize(rows[i].weights); ++tap) {
      positions.elements<int32_t>()[i * taps + tap] = static_cast<int32_t>(rows[i].first + tap);
      weights.elements<int32_t>()[i * taps + tap] =
          static_cast<int32_t>(std::lround(std::ldexp(rows[i].weights[tap], bits)));
    }
  }
  const Value samples = cast(take(x, axis, constant(*x.graph, positions)), DType::i32);
  const Value laid_out = reshape(constant(*x.graph, weights), joined({size, taps}, Shape(x.rank() - 1 - axis, 1)));
  const Value total = sum_over(samples * laid_out, {axis + 1}) + std::ldexp(1.0, bits - 1);
  return cast(at_most(at_least(binary(Function::shift_right, total, number_like(total, bits)), 0), 255), DType::u8);
}

}  // namespace pumice::aten

#include "aten/formulas/interpolation.h"

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

Value interpolate_rest(const std::vector<Taps>& taps, const Reader& read, std::vector<Value>& chosen) {
  if (chosen.size() == taps.size()) return read(chosen);
  std::optional<Value> total;
  for (const Tap& tap : taps[chosen.size()]) {
    chosen.push_back(tap.position);
    const Value term = interpolate_rest(taps, read, chosen) * tap.weight;
    chosen.pop_back();
    total = total ? *total + term : term;
  }
  return total.value();
}

}  // namespace

Taps linear_taps(const Value& coordinate) {
  const Value low = floor(coordinate);
  const Value fraction = coordinate - low;
  return {{low, 1 - fraction}, {low + 1, fraction}};
}

Value cubic_near(const Value& distance, double a) { return (distance * (a + 2) - (a + 3)) * distance * distance + 1; }
Value cubic_far(const Value& distance, double a) {
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

Taps cubic_taps(const Value& coordinate) {
  constexpr double a = -0.75;
  const Value low = floor(coordinate);
  const Value fraction = coordinate - low;
  return {{low - 1, cubic_far(fraction + 1, a)},
          {low, cubic_near(fraction, a)},
          {low + 1, cubic_near(1 - fraction, a)},
          {low + 2, cubic_far(1 - fraction + 1, a)}};
}

Value read_along(const Value& x, const std::vector<int>& axes, const std::vector<Value>& positions) {
  Shape shape = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) shape.at(axes[i]) = positions.at(i).size(axes[i]);
  const Index place = axes_of(shape);
  std::vector<std::optional<Expr>> index(place.begin(), place.end());
  std::vector<Value> integers;
  for (size_t i = 0; i < axes.size(); ++i) {
    index[axes[i]].reset();
    integers.push_back(cast(positions[i], DType::i32));
  }
  return gather(x, shape, index, integers);
}

Value interpolate(const std::vector<Taps>& taps, const Reader& read) {
  std::vector<Value> chosen;
  return interpolate_rest(taps, read, chosen);
}

}  // namespace pumice::aten

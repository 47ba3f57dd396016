#include "base/order.h"

#include <algorithm>
#include <numeric>

namespace pumice {

std::vector<size_t> ascending_order(std::span<const double> keys) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t position) { return keys[position]; });
  return order;
}

}  // namespace pumice

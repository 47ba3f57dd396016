#include "kernels/problem.h"

#include <algorithm>
#include <limits>

namespace pumice::kernels {

Expr Storage::address(const Index& index) const {
  Expr sum = offset;
  for (size_t d = 0; d < index.size(); ++d) sum = sum + index[d] * strides[d];
  return recombine(sum);
}

std::vector<int> order_by_stride(const StrideEstimates& strides) {
  std::vector<int> order = other_axes({}, static_cast<int>(strides.size()));
  const auto key = [&](int d) { return strides[d] == 0 ? std::numeric_limits<double>::infinity() : strides[d]; };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return key(a) > key(b); });
  return order;
}

}  // namespace pumice::kernels

#include "kernels/problem.h"

#include <algorithm>
#include <limits>

#include "base/order.h"

namespace pumice::kernels {

Expr Storage::address(const Index& index) const {
  Expr sum = offset;
  for (size_t d = 0; d < index.size(); ++d) sum = sum + index[d] * strides[d];
  return recombine(sum);
}

std::vector<int> order_by_stride(const StrideEstimates& strides) {
  std::vector<int> order = other_axes({}, static_cast<int>(strides.size()));
  const auto key = [&](int d) { return strides[d] == 0 ? std::numeric_limits<double>::infinity() : strides[d]; };
  sort_by(order, [&](int d) { return -key(d); });
  return order;
}

}  // namespace pumice::kernels

// The lines of an operand along one axis, for the kernels that scan and sort.
#pragma once

#include <vector>

#include "kernels/problem.h"

namespace pumice::kernels {

/// Lines are numbered so that neighbours lie close in memory.
class Lines {
 public:
  Lines(const Problem& problem, int axis) : axis_(axis), order_(order_by_stride(problem.operand_strides(0))) {
    std::erase(order_, axis);
    sizes_ = pick(problem.operand(0).shape, order_);
  }

  Expr count() const { return element_count(sizes_); }
  Index index(const Expr& line, const Expr& position) const {
    const Index others = unflatten(line, sizes_);
    Index index(order_.size() + 1);
    for (size_t d = 0; d < order_.size(); ++d) index[order_[d]] = others[d];
    index[axis_] = position;
    return index;
  }

 private:
  int axis_;
  std::vector<int> order_;
  Shape sizes_;
};

}  // namespace pumice::kernels

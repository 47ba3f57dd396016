// Interval arithmetic on expressions, once the sizes are known.
#pragma once

#include <map>

#include "expr/expr.h"

namespace pumice {

class Bounds {
 public:
  /// Wider than any address, and narrow enough to add up. A bound of this magnitude stands for infinity.
  static constexpr int64_t far = int64_t{1} << 48;

  /// `meanings`, if given, holds the expression that each of some locals is, clamped to its extent.
  explicit Bounds(std::span<const int64_t> symbols, const std::map<int, Expr>* meanings = nullptr)
      : symbols_(symbols), meanings_(meanings) {}

  /// Call it before `of`.
  void narrow_local(int id, Range range) { locals_[id] = range; }
  Range of(const Expr& e);

 private:
  Range of_atom(const Term& term);
  Range of_position(const Atom& atom);

  std::span<const int64_t> symbols_;
  const std::map<int, Expr>* meanings_;
  std::map<int, Range> locals_;
};

}  // namespace pumice

#include "expr/bounds.h"

#include <algorithm>

#include "base/integer.h"

namespace pumice {
namespace {

constexpr int64_t far = Bounds::far;

Range point(int64_t value) { return {std::clamp(value, -far, far), std::clamp(value, -far, far)}; }
bool is_far(Range a) { return a.low <= -far || a.high >= far; }

Range sum(Range a, Range b) {
  return is_far(a) || is_far(b) ? Range{-far, far} : Range{a.low + b.low, a.high + b.high};
}

Range product(Range a, Range b) {
  const auto times = [](int64_t x, int64_t y) {
    return static_cast<int64_t>(std::clamp<double>(static_cast<double>(x) * static_cast<double>(y), -far, far));
  };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Range around_zero(Range a) { return {-std::max(-a.low, a.high), std::max(-a.low, a.high)}; }
bool is_one_positive_number(Range a) { return a.low == a.high && a.low > 0 && !is_far(a); }

Range quotient(Range a, Range b) {
  if (is_far(a) || !is_one_positive_number(b)) return around_zero(a);
  return {floor_divide(a.low, b.low), floor_divide(a.high, b.low)};
}

Range remainder(Range a, Range b) {
  if (!is_one_positive_number(b)) return around_zero(b);
  const bool wraps = is_far(a) || floor_divide(a.low, b.low) != floor_divide(a.high, b.low);
  return wraps ? Range{0, b.low - 1} : Range{floor_modulo(a.low, b.low), floor_modulo(a.high, b.low)};
}

}  // namespace

Range Bounds::of(const Expr& e) {
  if (!e.has_position()) return point(e.evaluate(symbols_));
  Range total = point(e.offset());
  for (const Term& term : e.terms()) total = sum(total, product(of_atom(term), point(term.coefficient)));
  return total;
}

Range Bounds::of_position(const Atom& atom) {
  const Range whole{0, std::max<int64_t>(of(atom.operands[0]).high - 1, 0)};
  if (atom.kind != AtomKind::local) return whole;
  auto known = locals_.find(atom.id);
  if (known == locals_.end()) {
    if (meanings_ == nullptr || !meanings_->contains(atom.id)) return whole;
    known = locals_.emplace(atom.id, of(meanings_->at(atom.id))).first;
  }
  if (known->second.low < 0) return whole;
  return {std::min(known->second.low, whole.high), std::min(known->second.high, whole.high)};
}

Range Bounds::of_atom(const Term& term) {
  const Atom& atom = *term.atom;
  if (atom.kind == AtomKind::symbol) return point(symbols_[atom.id]);
  if (atom.kind == AtomKind::formula) return of(Expr::from_terms(0, {{1, term.atom}}));
  if (atom.kind == AtomKind::local || atom.kind == AtomKind::axis) return of_position(atom);
  Range a = of(atom.operands[0]);
  const Range b = of(atom.operands[1]);
  if (atom.kind == AtomKind::min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (atom.kind == AtomKind::max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (atom.kind == AtomKind::floor_div) return quotient(a, b);
  if (atom.kind == AtomKind::mod) return remainder(a, b);
  for (size_t i = 1; i < atom.operands.size(); ++i) a = product(a, of(atom.operands[i]));
  return a;
}

}  // namespace pumice

// The rules for division, remainder, min and max, and the bounds that justify them.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/integer.h"
#include "expr/expr.h"

namespace pumice {
namespace {

Expr to_expr(const Term& term) { return Expr::from_terms(0, {term}); }

/// The atom that `e` is, apart from its offset, if it is of this kind.
const Atom* lone_atom(const Expr& e, AtomKind kind) {
  if (e.terms().size() != 1 || e.terms()[0].coefficient != 1) return nullptr;
  return e.terms()[0].atom->kind == kind ? e.terms()[0].atom.get() : nullptr;
}

std::vector<Expr> factors_of(const Term& term) {
  if (term.atom->kind == AtomKind::product) return term.atom->operands;
  return {to_expr({1, term.atom})};
}

/// `a = divisor * quotient + rest`.
struct Split {
  Expr quotient, rest;
};

Split split_constant(const Expr& a, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.atom});
    } else {
      rest.push_back(term);
    }
  }
  return {Expr::from_terms(floor_divide(a.offset(), divisor), std::move(whole)),
          Expr::from_terms(floor_modulo(a.offset(), divisor), std::move(rest))};
}

std::optional<Expr> exact_ratio(const Term& a, const Term& b) {
  if (a.coefficient % b.coefficient != 0) return std::nullopt;
  std::vector<Expr> factors = factors_of(a);
  for (const Expr& factor : factors_of(b)) {
    const auto found = std::find(factors.begin(), factors.end(), factor);
    if (found == factors.end()) return std::nullopt;
    factors.erase(found);
  }
  return std::accumulate(factors.begin(), factors.end(), Expr(a.coefficient / b.coefficient), std::multiplies());
}

/// Polynomial long division, for as long as it shortens the rest.
Split split_symbolic(const Expr& a, const Expr& divisor) {
  const auto by_degree = [](const Term& x, const Term& y) { return factors_of(x).size() < factors_of(y).size(); };
  const Term lead = *std::max_element(divisor.terms().begin(), divisor.terms().end(), by_degree);
  Split split{0, a};
  for (size_t i = 0; i < split.rest.terms().size();) {
    const std::optional<Expr> ratio = exact_ratio(split.rest.terms()[i++], lead);
    if (!ratio) continue;
    Expr rest = split.rest - *ratio * divisor;
    if (rest.terms().size() >= split.rest.terms().size()) continue;
    split = {split.quotient + *ratio, std::move(rest)};
    i = 0;
  }
  return split;
}

Split split(const Expr& a, const Expr& divisor) {
  return divisor.is_constant() ? split_constant(a, divisor.value()) : split_symbolic(a, divisor);
}

/// The quotient of `a` by the positive `divisor`, if their ranges fix it.
std::optional<int64_t> known_quotient(const Expr& a, const Expr& divisor) {
  if (divisor.is_constant()) {
    const Range range = a.range();
    const int64_t low = floor_divide(range.low, divisor.value());
    const bool bounded = range.low > -Range::unbounded && range.high < Range::unbounded;
    if (bounded && low == floor_divide(range.high, divisor.value())) return low;
    return std::nullopt;
  }
  for (const int64_t quotient : {0, -1}) {
    if (proves_less_equal(divisor * quotient, a) && proves_less_equal(a + 1, divisor * (quotient + 1))) return quotient;
  }
  return std::nullopt;
}

/// `a = unit * coarse + fine` with `fine` in [0, unit), where `unit` divides the divisor: `fine` cannot carry.
struct Digits {
  int64_t unit;
  Expr coarse, fine;
};

std::optional<Digits> split_digits(const Expr& a, const Expr& divisor) {
  std::optional<Digits> best;
  for (const Term& term : a.terms()) {
    const int64_t unit = std::gcd(term.coefficient, divisor.divisor());
    if (unit <= (best ? best->unit : 1)) continue;
    const Split parts = split_constant(a, unit);
    if (const auto carry = known_quotient(parts.rest, unit)) {
      best = Digits{unit, parts.quotient + *carry, parts.rest - *carry * unit};
    }
  }
  return best;
}

Expr upper_bound(const Expr& e);

/// A bound with no positions in it, which may keep symbols.
Expr upper_bound(const Term& unit) {
  const Atom& atom = *unit.atom;
  Expr whole = to_expr(unit);
  if (!whole.has_position()) return whole;
  const auto non_negative = [](const Expr& e) { return e.range().low >= 0; };
  if (atom.kind == AtomKind::axis || atom.kind == AtomKind::local) return upper_bound(atom.operands[0]) - 1;
  const Expr& second = atom.operands[1];
  if (atom.kind == AtomKind::mod && non_negative(second)) return upper_bound(second) - 1;
  if (atom.kind == AtomKind::floor_div && non_negative(second) && !second.has_position()) {
    return upper_bound(atom.operands[0]) / second;
  }
  if (atom.kind == AtomKind::min) return upper_bound(atom.operands[second.has_position() ? 0 : 1]);
  if (atom.kind == AtomKind::product && std::all_of(atom.operands.begin(), atom.operands.end(), non_negative)) {
    Expr product = 1;
    for (const Expr& factor : atom.operands) product = product * upper_bound(factor);
    return product;
  }
  return whole;
}

Expr upper_bound(const Expr& e) {
  Expr bound = e.offset();
  for (const Term& term : e.terms()) {
    if (term.coefficient > 0) {
      bound = bound + upper_bound(Term{1, term.atom}) * term.coefficient;
    } else if (to_expr(term).has_position() && std::abs(term.atom->range.low) < (int64_t{1} << 31)) {
      bound = bound + Expr(term.atom->range.low) * term.coefficient;
    } else {
      bound = bound + to_expr(term);
    }
  }
  return bound;
}

bool proves_non_positive(const Expr& e, int effort) {
  const Range range = e.range();
  if (range.high <= 0) return true;
  if (range.low > 0 || effort == 0) return false;
  for (const Term& term : e.terms()) {
    const Atom& atom = *term.atom;
    if (atom.kind == (term.coefficient > 0 ? AtomKind::min : AtomKind::max)) {
      for (const Expr& operand : atom.operands) {
        if (proves_non_positive(e - to_expr(term) + operand * term.coefficient, effort - 1)) return true;
      }
    }
  }
  if (e.has_position()) return proves_non_positive(upper_bound(e), effort - 1);
  for (const Term& term : e.terms()) {
    const Atom& atom = *term.atom;
    if (atom.kind != AtomKind::floor_div || !atom.operands[1].is_constant()) continue;
    // With q = x // d, d * q lies in [x - d + 1, x]; and d * e < d is enough for a whole number e.
    const Expr& d = atom.operands[1];
    const Expr multiple = term.coefficient > 0 ? atom.operands[0] : atom.operands[0] - d + 1;
    return proves_non_positive((e - to_expr(term)) * d + multiple * term.coefficient - d + 1, effort - 1);
  }
  return false;
}

Expr extreme(AtomKind kind, const Expr& a, const Expr& b) {
  if (proves_less_equal(a, b)) return kind == AtomKind::min ? a : b;
  if (proves_less_equal(b, a)) return kind == AtomKind::min ? b : a;
  // The operand with no position goes second, where `upper_bound` looks.
  const auto key = [](const Expr& e) { return std::tuple(!e.has_position(), e.is_constant(), e.hash()); };
  return key(a) < key(b) ? Expr::from_atom(kind, {a, b}) : Expr::from_atom(kind, {b, a});
}

bool contains(const Expr& e, const Expr& part) {
  return std::all_of(part.terms().begin(), part.terms().end(), [&](const Term& wanted) {
    return std::any_of(e.terms().begin(), e.terms().end(), [&](const Term& term) {
      return term.atom->hash == wanted.atom->hash && term.coefficient == wanted.coefficient;
    });
  });
}

/// With `remainder` = x % d: `e` after joining it with x // d, or with (x // d) % n, if `e` holds those.
std::optional<Expr> join_remainder(const Expr& e, const Expr& remainder) {
  const Atom& atom = *remainder.terms()[0].atom;
  const Expr& x = atom.operands[0];
  const Expr& d = atom.operands[1];
  Expr weight = 0;
  for (const Term& term : e.terms()) weight = weight + exact_ratio(term, remainder.terms()[0]).value_or(0);
  const Expr quotient = x / d;
  if (const Expr high = weight * d * quotient; !high.is_constant() && contains(e, high)) {
    return e - high + weight * (x - remainder);
  }
  for (const Term& term : e.terms()) {
    for (const Expr& factor : factors_of(term)) {
      const Atom* next = lone_atom(factor, AtomKind::mod);
      if (next == nullptr || next == &atom || next->operands[1].range().low < 0) continue;
      const Expr& n = next->operands[1];
      if (quotient % n != factor) continue;
      const Expr high = weight * d * factor;
      if (contains(e, high)) return e - high + weight * (x % (d * n) - remainder);
    }
  }
  return std::nullopt;
}

std::optional<Expr> join_once(const Expr& e) {
  for (const Term& term : e.terms()) {
    if (term.atom->kind != AtomKind::mod && term.atom->kind != AtomKind::product) continue;
    for (const Expr& factor : factors_of(term)) {
      const Atom* atom = lone_atom(factor, AtomKind::mod);
      if (atom == nullptr || atom->operands[1].range().low < 0) continue;
      if (auto joined = join_remainder(e, factor)) return joined;
    }
  }
  return std::nullopt;
}

}  // namespace

Expr operator/(const Expr& a, const Expr& b) {
  if (b == 0) fail(ErrorKind::invalid_argument, "a size is divided by zero");
  if (b == 1 || a == 0) return a;
  if (b.range().high < 0) return -a / -b;
  if (a.is_constant() && b.is_constant()) return floor_divide(a.value(), b.value());
  if (b.range().low < 0) return Expr::from_atom(AtomKind::floor_div, {a, b});
  const auto [whole, rest] = split(a, b);
  if (rest == 0) return whole;
  if (const auto known = known_quotient(rest, b)) return whole + *known;
  if (const auto digits = split_digits(rest, b)) return whole + digits->coarse / (b / digits->unit);
  if (const Atom* inner = lone_atom(rest, AtomKind::floor_div);
      inner != nullptr && inner->operands[1].range().low >= 0) {
    return whole + (inner->operands[0] + inner->operands[1] * rest.offset()) / (inner->operands[1] * b);
  }
  if (const Atom* inner = lone_atom(rest, AtomKind::mod); inner != nullptr && rest.offset() == 0) {
    const auto [period, leftover] = split(inner->operands[1], b);
    if (leftover == 0 && period.range().low >= 0) return whole + inner->operands[0] / b % period;
  }
  return whole + Expr::from_atom(AtomKind::floor_div, {rest, b});
}

Expr operator%(const Expr& a, const Expr& b) {
  if (b == 0) fail(ErrorKind::invalid_argument, "a size is divided by zero");
  if (b == 1) return 0;
  if (b.range().high < 0) return -(-a % -b);
  if (a.is_constant() && b.is_constant()) return floor_modulo(a.value(), b.value());
  if (b.range().low < 0) return Expr::from_atom(AtomKind::mod, {a, b});
  const Expr rest = split(a, b).rest;
  if (rest == 0) return 0;
  if (const auto known = known_quotient(rest, b)) return rest - b * *known;
  if (const auto digits = split_digits(rest, b))
    return digits->coarse % (b / digits->unit) * digits->unit + digits->fine;
  for (const Term& term : rest.terms()) {
    const Atom& inner = *term.atom;
    if (inner.kind == AtomKind::mod && split(inner.operands[1] * term.coefficient, b).rest == 0) {
      return (rest - to_expr(term) + inner.operands[0] * term.coefficient) % b;
    }
  }
  return Expr::from_atom(AtomKind::mod, {rest, b});
}

Expr ceil_div(const Expr& a, const Expr& b) { return b.range().low >= 0 ? (a + b - 1) / b : -(-a / b); }
Expr min(const Expr& a, const Expr& b) { return extreme(AtomKind::min, a, b); }
Expr max(const Expr& a, const Expr& b) { return extreme(AtomKind::max, a, b); }

Expr is_less(const Expr& a, const Expr& b) {
  if (proves_less_equal(a + 1, b)) return 1;
  if (proves_less_equal(b, a)) return 0;
  return min(max(b - a, 0), 1);
}

Expr is_equal(const Expr& a, const Expr& b) { return 1 - is_less(a, b) - is_less(b, a); }

bool proves_less_equal(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  // Python's "no limit" (2^63 - 1) and its like would overflow the difference.
  const auto huge = [](const Expr& e) {
    return e.is_constant() && (e.value() >= Range::unbounded / 2 || e.value() <= -Range::unbounded / 2);
  };
  if (huge(a)) return a.value() < 0;
  if (huge(b)) return b.value() > 0;
  return proves_non_positive(a - b, 4);
}

Expr recombine(const Expr& e) {
  Expr result = e;
  // Each join removes a remainder, and may uncover those inside it.
  for (int round = 0; round < 64 && result.terms().size() > 1; ++round) {
    std::optional<Expr> joined = join_once(result);
    if (!joined) break;
    result = std::move(*joined);
  }
  return result;
}

Expr simplify_condition(const Expr& e) {
  if (proves_less_equal(0, e)) return 0;
  if (proves_less_equal(e, -1)) return -1;
  // `unit * coarse + fine` with `fine` in [0, unit) has the sign of `coarse`.
  Expr best = e;
  int64_t best_unit = 1;
  for (const Term& term : e.terms()) {
    const int64_t unit = std::abs(term.coefficient);
    if (unit <= best_unit) continue;
    const Split parts = split_constant(e, unit);
    if (const auto carry = known_quotient(parts.rest, unit)) {
      best = parts.quotient + *carry;
      best_unit = unit;
    }
  }
  const int64_t common = (best - best.offset()).divisor();
  return common > 1 ? best / common : best;
}

}  // namespace pumice

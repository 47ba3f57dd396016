// Canonical sums and products, with their ranges. Division, comparison and proofs are in expr_simplify.cpp.
#include "expr/expr.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "base/integer.h"
#include "expr/formula.h"

namespace pumice {

struct Expr::Sum {
  std::vector<Term> terms;
  Range range{0, 0};
  uint64_t hash = 0;
  unsigned variables = 0;
  int64_t atom_count = 0;
};

namespace {

constexpr int64_t infinite = Range::unbounded;
constexpr int64_t most_atoms = 1 << 18;

unsigned bit(AtomKind kind) { return 1U << static_cast<unsigned>(kind); }
bool is_variable(AtomKind kind) {
  return kind == AtomKind::symbol || kind == AtomKind::axis || kind == AtomKind::local;
}
bool is_infinite(int64_t bound) { return bound >= infinite || bound <= -infinite; }

int64_t bound_product(int64_t a, int64_t b) {
  const double estimate = static_cast<double>(a) * static_cast<double>(b);
  if (std::abs(estimate) >= static_cast<double>(infinite)) return estimate < 0 ? -infinite : infinite;
  return a * b;
}

Range operator+(Range a, Range b) {
  const auto add = [](int64_t x, int64_t y, int64_t limit) {
    if (x == limit || y == limit) return limit;
    return x == y && is_infinite(x) ? x : std::clamp(x + y, -infinite, infinite);
  };
  return {add(a.low, b.low, -infinite), add(a.high, b.high, infinite)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({bound_product(a.low, b.low), bound_product(a.low, b.high),
                                        bound_product(a.high, b.low), bound_product(a.high, b.high)});
  return {low, high};
}

Range point(int64_t value) {
  value = std::clamp(value, -infinite, infinite);
  return {value, value};
}

Range quotient_range(Range a, Range b) {
  if (b.low < 0) return {};
  const int64_t least = std::max<int64_t>(b.low, 1);
  const int64_t most = std::max<int64_t>(b.high, 1);
  const auto divide = [](int64_t x, int64_t y) { return is_infinite(x) ? x : floor_divide(x, y); };
  return {divide(a.low, a.low < 0 ? least : most), divide(a.high, a.high < 0 ? most : least)};
}

Range range_of(AtomKind kind, const std::vector<Expr>& operands) {
  const Range a = operands[0].range();
  const Range b = operands[1].range();
  switch (kind) {
    case AtomKind::floor_div:
      return quotient_range(a, b);
    case AtomKind::mod:
      if (b.low < 0) return {};
      return {
          0, std::min(a.low >= 0 ? a.high : infinite, is_infinite(b.high) ? b.high : std::max<int64_t>(b.high - 1, 0))};
    case AtomKind::min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case AtomKind::max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default:
      break;
  }
  Range product{1, 1};
  for (const Expr& factor : operands) product = product * factor.range();
  return product;
}

[[noreturn]] void overflow() { fail(ErrorKind::unsupported, "a size or index does not fit in 64 bits"); }

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) overflow();
  return sum;
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) overflow();
  return product;
}

bool same(const Atom& a, const Atom& b) {
  return &a == &b || (a.hash == b.hash && a.kind == b.kind && a.id == b.id && a.operands == b.operands &&
                      (!a.formula || *a.formula == *b.formula));
}

Expr finish(Atom atom) {
  if (atom.range.low == atom.range.high && !is_infinite(atom.range.low)) return atom.range.low;
  atom.hash = hash_mix(static_cast<uint64_t>(atom.kind), atom.formula ? atom.formula->hash() : atom.id);
  for (const Expr& operand : atom.operands) atom.hash = hash_mix(atom.hash, operand.hash());
  return Expr::from_terms(0, {{1, std::make_shared<const Atom>(std::move(atom))}});
}

Expr position(AtomKind kind, int id, const Expr& extent) {
  const int64_t most = extent.range().high;
  return finish({kind, id, {extent}, {0, is_infinite(most) ? most : std::max<int64_t>(most - 1, 0)}, 0, bit(kind)});
}

Expr scaled(const Expr& e, int64_t factor) {
  if (factor == 0) return 0;
  if (factor == 1) return e;
  std::vector<Term> terms(e.terms().begin(), e.terms().end());
  for (Term& term : terms) term.coefficient = checked_product(term.coefficient, factor);
  return Expr::from_terms(checked_product(e.offset(), factor), std::move(terms));
}

Expr product_of(const Term& a, const Term& b) {
  std::vector<Expr> factors;
  for (const Term* term : {&a, &b}) {
    if (term->atom->kind == AtomKind::product) {
      factors.insert(factors.end(), term->atom->operands.begin(), term->atom->operands.end());
    } else {
      factors.push_back(Expr::from_terms(0, {{1, term->atom}}));
    }
  }
  // Real sizes multiply a few symbols; the limit keeps a damaged file from expanding without end.
  if (factors.size() > 32) fail(ErrorKind::unsupported, "a size multiplies more than 32 unknowns");
  std::sort(factors.begin(), factors.end(), [](const Expr& x, const Expr& y) { return x.hash() < y.hash(); });
  return scaled(Expr::from_atom(AtomKind::product, std::move(factors)), checked_product(a.coefficient, b.coefficient));
}

Expr rebuild(const Atom& atom, const std::vector<Expr>& operands) {
  switch (atom.kind) {
    case AtomKind::formula:
      return Expr::formula(atom.formula, operands);
    case AtomKind::floor_div:
      return operands[1] == 0 ? 0 : operands[0] / operands[1];
    case AtomKind::mod:
      return operands[1] == 0 ? 0 : operands[0] % operands[1];
    case AtomKind::min:
      return min(operands[0], operands[1]);
    case AtomKind::max:
      return max(operands[0], operands[1]);
    default:
      return std::accumulate(operands.begin(), operands.end(), Expr(1), std::multiplies());
  }
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> symbols, std::span<const int64_t> axes) {
  if (is_variable(atom.kind)) {
    const auto values = atom.kind == AtomKind::symbol ? symbols : axes;
    ensure(atom.kind != AtomKind::local && static_cast<size_t>(atom.id) < values.size(), "every variable has a value");
    return values[atom.id];
  }
  if (atom.formula) {
    std::vector<int64_t> values;
    for (const Expr& operand : atom.operands) values.push_back(operand.evaluate(symbols));
    return atom.formula->evaluate_integer(values);
  }
  int64_t a = atom.operands[0].evaluate(symbols, axes);
  const int64_t b = atom.operands[1].evaluate(symbols, axes);
  switch (atom.kind) {
    case AtomKind::floor_div:
      return floor_divide(a, b);
    case AtomKind::mod:
      return floor_modulo(a, b);
    case AtomKind::min:
      return std::min(a, b);
    case AtomKind::max:
      return std::max(a, b);
    default:
      for (size_t i = 2; i < atom.operands.size(); ++i)
        a = checked_product(a, atom.operands[i].evaluate(symbols, axes));
      return checked_product(a, b);
  }
}

std::string atom_text(const Atom& atom) {
  if (is_variable(atom.kind)) return fmt::format("{}{}", "sit"[static_cast<int>(atom.kind)], atom.id);
  if (atom.formula) return atom.formula->str(atom.operands);
  const auto operand = [&](size_t i) {
    const std::string text = atom.operands[i].str();
    return text.find_first_of(" *") == std::string::npos ? text : "(" + text + ")";
  };
  if (atom.kind == AtomKind::min || atom.kind == AtomKind::max) {
    return fmt::format("{}({}, {})", atom.kind == AtomKind::min ? "min" : "max", atom.operands[0].str(),
                       atom.operands[1].str());
  }
  if (atom.kind != AtomKind::product) {
    return fmt::format("({}{}{})", operand(0), atom.kind == AtomKind::mod ? "%" : "//", operand(1));
  }
  std::string text = operand(0);
  for (size_t i = 1; i < atom.operands.size(); ++i) text += "*" + operand(i);
  return text;
}

}  // namespace

Expr Expr::symbol(int id, Range range) {
  range = {point(range.low).low, point(range.high).high};
  return finish({AtomKind::symbol, id, {}, range, 0, bit(AtomKind::symbol)});
}
Expr Expr::axis(int dimension, const Expr& extent) { return position(AtomKind::axis, dimension, extent); }
Expr Expr::local(int id, const Expr& extent) { return position(AtomKind::local, id, extent); }

Expr Expr::formula(std::shared_ptr<const Formula> formula, std::vector<Expr> operands) {
  std::vector<int64_t> values;
  unsigned variables = bit(AtomKind::formula);
  for (const Expr& operand : operands) {
    values.push_back(operand.offset());
    variables |= operand.sum_ ? operand.sum_->variables : 0;
  }
  if (std::ranges::all_of(operands, &Expr::is_constant)) return formula->evaluate_integer(values);
  const Range range = formula->range(operands);
  return finish({AtomKind::formula, 0, std::move(operands), range, 0, variables, std::move(formula)});
}

Expr Expr::from_terms(int64_t constant, std::vector<Term> terms) {
  Expr result(constant);
  if (terms.empty()) return result;
  auto sum = std::make_shared<Sum>();
  for (const Term& term : terms) {
    sum->range = sum->range + term.atom->range * point(term.coefficient);
    sum->hash = hash_mix(hash_mix(sum->hash, term.atom->hash), term.coefficient);
    sum->variables |= term.atom->variables;
    ++sum->atom_count;
    if (is_variable(term.atom->kind)) continue;
    for (const Expr& operand : term.atom->operands) sum->atom_count += operand.atom_count();
    // Shared operands let a tree double with each step, and every walk over it would too.
    if (sum->atom_count > most_atoms)
      fail(ErrorKind::unsupported, "a size or index has more than {} parts", most_atoms);
  }
  sum->terms = std::move(terms);
  result.sum_ = std::move(sum);
  return result;
}

Expr Expr::from_atom(AtomKind kind, std::vector<Expr> operands) {
  Atom atom{kind, 0, {}, range_of(kind, operands)};
  for (const Expr& operand : operands) atom.variables |= operand.sum_ ? operand.sum_->variables : 0;
  atom.operands = std::move(operands);
  return finish(std::move(atom));
}

int64_t Expr::value() const {
  if (sum_) fail(ErrorKind::unsupported, "the size {} is dynamic where a fixed one is needed", str());
  return constant_;
}

std::span<const Term> Expr::terms() const {
  return sum_ ? std::span<const Term>(sum_->terms) : std::span<const Term>();
}
Range Expr::range() const { return sum_ ? sum_->range + point(constant_) : point(constant_); }
uint64_t Expr::hash() const { return hash_mix(sum_ ? sum_->hash : 0, constant_); }
int64_t Expr::atom_count() const { return sum_ ? sum_->atom_count : 0; }
bool Expr::has(AtomKind variable) const { return sum_ && (sum_->variables & bit(variable)) != 0; }

bool Expr::has(AtomKind variable, int id) const {
  if (!has(variable)) return false;
  return std::any_of(sum_->terms.begin(), sum_->terms.end(), [&](const Term& term) {
    const Atom& atom = *term.atom;
    if (is_variable(atom.kind)) return atom.kind == variable && atom.id == id;
    return std::any_of(atom.operands.begin(), atom.operands.end(), [&](const Expr& e) { return e.has(variable, id); });
  });
}

int64_t Expr::divisor() const {
  int64_t divisor = std::abs(constant_);
  for (const Term& term : terms()) divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

Expr Expr::substitute(const std::function<std::optional<Expr>(const Atom&)>& replacement) const {
  Expr result = constant_;
  std::vector<Term> kept;
  for (const Term& term : terms()) {
    const Atom& atom = *term.atom;
    std::optional<Expr> replaced;
    if (is_variable(atom.kind)) {
      replaced = replacement(atom);
    } else {
      std::vector<Expr> operands;
      operands.reserve(atom.operands.size());
      for (const Expr& operand : atom.operands) operands.push_back(operand.substitute(replacement));
      if (operands != atom.operands) replaced = rebuild(atom, operands);
    }
    if (replaced) {
      result = result + scaled(*replaced, term.coefficient);
    } else {
      kept.push_back(term);
    }
  }
  if (kept.size() == terms().size()) return *this;
  return recombine(result + from_terms(0, std::move(kept)));
}

Expr Expr::at(std::span<const Expr> index) const {
  if (!has(AtomKind::axis)) return *this;
  return substitute([&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != AtomKind::axis) return std::nullopt;
    ensure(static_cast<size_t>(atom.id) < index.size(), "an index has a position for every axis");
    return index[atom.id];
  });
}

Expr Expr::with_symbols(std::span<const int64_t> symbols) const {
  return substitute([&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != AtomKind::symbol) return position(atom.kind, atom.id, atom.operands[0].with_symbols(symbols));
    if (static_cast<size_t>(atom.id) >= symbols.size()) return std::nullopt;
    return symbols[atom.id];
  });
}

int64_t Expr::evaluate(std::span<const int64_t> symbols, std::span<const int64_t> axes) const {
  int64_t total = constant_;
  for (const Term& term : terms()) {
    total = checked_sum(total, checked_product(term.coefficient, evaluate_atom(*term.atom, symbols, axes)));
  }
  return total;
}

std::string Expr::str() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& atom) {
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (text.empty() && coefficient < 0) text = "-";
    const uint64_t magnitude = coefficient < 0 ? 0 - static_cast<uint64_t>(coefficient) : coefficient;
    if (magnitude != 1 || atom.empty()) text += std::to_string(magnitude) + (atom.empty() ? "" : "*");
    text += atom;
  };
  for (const Term& term : terms()) append(term.coefficient, atom_text(*term.atom));
  if (constant_ != 0 || text.empty()) append(constant_, "");
  return text;
}

bool operator==(const Expr& a, const Expr& b) {
  if (a.constant_ != b.constant_) return false;
  if (a.sum_ == b.sum_) return true;
  if (!a.sum_ || !b.sum_ || a.sum_->hash != b.sum_->hash) return false;
  return std::equal(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) { return x.coefficient == y.coefficient && same(*x.atom, *y.atom); });
}

Expr operator+(const Expr& a, const Expr& b) {
  if (!a.sum_ || !b.sum_) {
    Expr result = a.sum_ ? a : b;
    result.constant_ = checked_sum(a.constant_, b.constant_);
    return result;
  }
  const auto x = a.terms();
  const auto y = b.terms();
  std::vector<Term> terms;
  terms.reserve(x.size() + y.size());
  for (size_t i = 0, j = 0; i < x.size() || j < y.size();) {
    if (i < x.size() && j < y.size() && same(*x[i].atom, *y[j].atom)) {
      const int64_t coefficient = checked_sum(x[i].coefficient, y[j++].coefficient);
      if (coefficient != 0) terms.push_back({coefficient, x[i].atom});
      ++i;
    } else if (j == y.size() || (i < x.size() && x[i].atom->hash < y[j].atom->hash)) {
      terms.push_back(x[i++]);
    } else {
      terms.push_back(y[j++]);
    }
  }
  return Expr::from_terms(checked_sum(a.constant_, b.constant_), std::move(terms));
}

Expr operator*(const Expr& a, const Expr& b) {
  if (!a.sum_ && !b.sum_) return checked_product(a.constant_, b.constant_);
  if (!a.sum_) return scaled(b, a.constant_);
  if (!b.sum_) return scaled(a, b.constant_);
  if (a.terms().size() * b.terms().size() > 4096) fail(ErrorKind::unsupported, "a size has more than 4096 terms");
  Expr result = scaled(a, b.constant_) + scaled(b - b.constant_, a.constant_);
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) result = result + product_of(x, y);
  }
  return result;
}

Expr operator-(const Expr& a) { return a * -1; }
Expr operator-(const Expr& a, const Expr& b) { return a + b * -1; }

}  // namespace pumice

// Integer expressions, for symbolic sizes and for index arithmetic alike.
//
// An expression is always in canonical form: a constant plus a sorted sum of multiples of atoms. Every operation
// simplifies with the known ranges of the variables, so views cancel and alignment can be read off the coefficients.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace pumice {

struct Atom;
struct Formula;

/// `coefficient * atom`.
struct Term {
  int64_t coefficient;
  std::shared_ptr<const Atom> atom;
};

/// Closed bounds. A magnitude of `unbounded` stands for infinity.
struct Range {
  static constexpr int64_t unbounded = int64_t{1} << 62;
  int64_t low = -unbounded;
  int64_t high = unbounded;
};

enum class AtomKind : uint8_t {
  symbol,  ///< A size known only when the model runs.
  axis,    ///< The position along one dimension of a node's result.
  local,   ///< A value inside a shader.
  product,
  floor_div,
  mod,
  min,
  max,
  formula,  ///< Float arithmetic on sizes, which only the host evaluates.
};

class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Expr symbol(int id, Range range);
  /// Variables that lie in [0, extent).
  static Expr axis(int dimension, const Expr& extent);
  static Expr local(int id, const Expr& extent);
  /// `formula` of `operands`, truncated. They must hold no positions.
  static Expr formula(std::shared_ptr<const Formula> formula, std::vector<Expr> operands);

  bool is_constant() const { return !sum_; }
  /// The value of a constant expression; throws `ErrorKind::unsupported` for any other.
  int64_t value() const;
  /// The part that is constant, and the rest.
  int64_t offset() const { return constant_; }
  std::span<const Term> terms() const;
  Range range() const;
  /// Whether it mentions a variable of this kind, or a formula.
  bool has(AtomKind variable) const;
  bool has(AtomKind variable, int id) const;
  /// Whether it varies within a tensor or a dispatch: it mentions an axis or a local.
  bool has_position() const { return has(AtomKind::axis) || has(AtomKind::local); }
  /// The atoms in its tree, with shared ones counted each time: the cost of any walk over it.
  int64_t atom_count() const;
  /// The greatest number known to divide it; 0 for the constant 0.
  int64_t divisor() const;

  /// Replaces each variable for which `replacement` returns a value.
  Expr substitute(const std::function<std::optional<Expr>(const Atom&)>& replacement) const;
  /// Replaces axis d by `index[d]`.
  Expr at(std::span<const Expr> index) const;
  /// Replaces symbol i by `symbols[i]`.
  Expr with_symbols(std::span<const int64_t> symbols) const;
  /// The value when symbol i is `symbols[i]` and axis d is `axes[d]`.
  int64_t evaluate(std::span<const int64_t> symbols, std::span<const int64_t> axes = {}) const;

  uint64_t hash() const;
  std::string str() const;

  /// Structural equality. Expressions that differ may still have equal values.
  friend bool operator==(const Expr& a, const Expr& b);
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);

  /// For the simplifier: `terms` must be sorted by atom hash, distinct and non-zero.
  static Expr from_terms(int64_t constant, std::vector<Term> terms);
  static Expr from_atom(AtomKind kind, std::vector<Expr> operands);

 private:
  struct Sum;
  int64_t constant_;
  std::shared_ptr<const Sum> sum_;
};

struct Atom {
  AtomKind kind;
  int id = 0;  ///< Of a variable.
  /// The factors of a product, the arguments of a function or formula, or the extent of an axis or local.
  std::vector<Expr> operands;
  Range range;
  uint64_t hash = 0;
  unsigned variables = 0;  ///< A bit for each kind of variable mentioned.
  std::shared_ptr<const Formula> formula;
};

Expr operator-(const Expr& a);
Expr operator-(const Expr& a, const Expr& b);
/// Division and remainder as in Python: the quotient rounds down. The constant divisor 0 throws.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

/// Comparisons as values: 1 where they hold and 0 elsewhere. Multiply for "and".
Expr is_less(const Expr& a, const Expr& b);
Expr is_equal(const Expr& a, const Expr& b);

/// True only if `a <= b` for all values of the variables; false means "not known".
bool proves_less_equal(const Expr& a, const Expr& b);
/// Joins quotients and remainders that came from one number, as `x / 4 * 4 + x % 4` to `x`.
Expr recombine(const Expr& e);
/// The simplest expression that is non-negative exactly where `e` is.
Expr simplify_condition(const Expr& e);

}  // namespace pumice

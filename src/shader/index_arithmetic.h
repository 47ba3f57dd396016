// Turns expressions into shader code: in 32 bits where range analysis shows that to be exact, and in 64 elsewhere.
#pragma once

#include <unordered_map>

#include "shader/shader.h"
#include "shader/wide.h"

namespace pumice::shader {

struct ExprHash {
  size_t operator()(const Expr& e) const { return e.hash(); }
};

/// The choices between 32 and 64 bits that the symbols' ranges left open, and that the sizes in hand settled.
class IndexWidths {
 public:
  /// Decides for these sizes, and remembers that.
  bool fits_32_bits(const Expr& e, std::span<const int64_t> symbols);
  /// Whether other sizes lead to the same choices, and so to the same shader.
  bool hold_for(std::span<const int64_t> symbols) const;

 private:
  std::unordered_map<Expr, bool, ExprHash> fits_;
};

class IndexArithmetic {
 public:
  explicit IndexArithmetic(Shader& shader) : shader_(shader) {}

  bool fits_32_bits(const Expr& e);
  /// The low 32 bits.
  U32 value(const Expr& e);
  Wide wide_value(const Expr& e);
  Bool non_negative(const Expr& e);
  const IndexWidths& widths() const { return widths_; }

 private:
  /// These ignore the term's coefficient.
  U32 atom_value(const Term& term);
  Wide wide_atom_value(const Term& term);
  U32 product_value(const Atom& atom);
  bool has_32_bit_operands(const Term& term);

  Shader& shader_;
  IndexWidths widths_;
  std::unordered_map<Expr, Id, ExprHash> computed_;
};

}  // namespace pumice::shader

// Vectors of two halves, which some GPUs multiply in the time of one float. The device must have `shaderFloat16`.
#pragma once

#include "shader/shader.h"

namespace pumice::shader {

struct Halves {
  Shader* shader = nullptr;
  Id id = 0;
};

Halves zero_halves(Shader& shader);
/// Needs `Settings::rounds_half_conversions`.
Halves nearest_halves(F32 low, F32 high);
U32 bits_of(Halves x);
/// The two halves in `word`, the first in its low bits. With `reloads`, a word that comes straight from a storage
/// buffer is loaded from there as halves, which needs 16-bit storage.
Halves as_halves(U32 word, bool reloads);
/// Half `which` of `x`, twice.
Halves splat(Halves x, int which);
Halves fma(Halves a, Halves b, Halves c);
F32 widen(Halves x, int which);

/// As `Variable`.
class HalvesVariable {
 public:
  explicit HalvesVariable(Halves initial);
  Halves get() const;
  void set(Halves value) const;

 private:
  Shader* shader_;
  Id pointer_;
};

}  // namespace pumice::shader

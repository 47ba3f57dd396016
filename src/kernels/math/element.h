// One element of a tensor inside a shader, and every `Function` on it, with 32-bit types alone.
#pragma once

#include <vector>

#include "graph/primitives.h"
#include "shader/shader.h"
#include "target/family.h"

namespace pumice::kernels {

using shader::Bool;
using shader::F32;
using shader::I32;
using shader::Shader;
using shader::U32;

/// bool is a `Bool`. Floats are an `F32` that holds a value of their dtype. Integers up to 32 bits are a `U32`,
/// extended by their sign, and int64 is two of them. So is complex64, as the bits of its parts.
struct Element {
  DType dtype = DType::f32;
  Shader* shader = nullptr;
  shader::Id low = 0;
  shader::Id high = 0;

  static Element of(Bool value) { return {DType::boolean, value.shader, value.id}; }
  static Element of(F32 value, DType dtype = DType::f32) { return {dtype, value.shader, value.id}; }
  static Element of(U32 value, DType dtype) { return {dtype, value.shader, value.id}; }
  static Element of(U32 low, U32 high, DType dtype = DType::i64) { return {dtype, low.shader, low.id, high.id}; }
  Bool truth() const { return {shader, low}; }
  F32 f32() const { return {shader, low}; }
  U32 word() const { return {shader, low}; }
  U32 high_word() const { return {shader, high}; }
};

/// The words that an element takes in registers and in temporaries.
inline int words_in(DType dtype) { return size_of(dtype) == 8 ? 2 : 1; }

Element literal(Shader& shader, const Literal& value, DType dtype);
/// `Function::cast`. To float16 and bfloat16 it rounds to the nearest even value, whatever the driver would do.
Element convert(const Element& x, DType dtype);
/// Any function; `result` is the node's dtype.
Element apply(Function function, DType result, const std::vector<Element>& operands);
/// `Function::select`. On floats it is one `shader::select`.
Element choose(Bool condition, const Element& where_true, const Element& where_false);

Element combine(Combine how, const Element& a, const Element& b);
Element identity(Shader& shader, Combine how, DType dtype);

/// Two floats as halves in one word, rounded to the nearest on every GPU.
U32 pack_rounded(const GpuFamily& family, F32 low, F32 high);

/// The bits that memory holds, in one word (two for 64 bits). A narrow type is in the low bits, with zeros above.
std::vector<U32> to_bits(const Element& x);
/// The inverse; the bits above a narrow type are ignored.
Element from_bits(const std::vector<U32>& words, DType dtype);

/// A `shader::Variable` for any dtype.
class ElementVariable {
 public:
  explicit ElementVariable(const Element& initial);
  Element get() const;
  void set(const Element& value) const;

 private:
  DType dtype_;
  std::optional<shader::Variable<bool>> truth_;
  std::optional<shader::Variable<float>> float_;
  std::vector<shader::Variable<uint32_t>> words_;
};

}  // namespace pumice::kernels

// An allocation as one shader sees it. Packed narrow types, shared bindings and spanned bindings all enter here.
#pragma once

#include <functional>
#include <vector>

#include "kernels/math/element.h"
#include "shader/memory.h"
#include "target/capabilities.h"

namespace pumice::kernels {

using shader::Usage;

/// Where an allocation is bound.
struct Binding {
  uint32_t first = 0;
  /// An allocation too large for one binding spans `count`, each of `span_bytes`, a power of two.
  uint32_t count = 1;
  uint64_t span_bytes = 0;
  /// Set if it does not begin where its binding does.
  std::optional<shader::push::BindingOffset> offset;
  bool operator==(const Binding&) const = default;
};

class BufferView {
 public:
  BufferView(Shader& shader, const Capabilities& capabilities, Binding binding, Usage usage)
      : shader_(&shader), capabilities_(&capabilities), binding_(binding), usage_(usage) {}

  /// Vectors of 1, 2 or 4 words, as in `shader::Buffer`.
  std::vector<U32> load(U32 position, int width) const;
  void store(U32 position, const std::vector<U32>& words) const;
  U32 atomic(shader::Atomic operation, U32 position, U32 value) const;

  /// Loads the widest aligned vector around the element, so that its neighbours cost nothing more. Where `guard` is
  /// false the address does not matter and the result is arbitrary.
  Element load_element(const Expr& address, DType dtype, Bool guard) const;
  /// The four bytes from `address`, a multiple of 4.
  U32 load_bytes(const Expr& address, Bool guard) const;
  /// The load alone, without unpacking.
  void touch(const Expr& address, DType dtype, Bool guard) const;
  /// Runs of neighbouring addresses become vector stores. float32 values may be stored as float16.
  void store_elements(const std::vector<Expr>& addresses, const std::vector<Element>& values, DType dtype) const;

  /// The buffer of an allocation with a single binding, and where the half at `address` is in it.
  std::pair<shader::Buffer, U32> halves_at(const Expr& address) const;

 private:
  struct Vector {
    std::vector<U32> words;
    Expr component;
  };
  Vector load_around(const Expr& address, DType dtype, Bool guard) const;
  U32 shifted(U32 position, int unit_bytes) const;
  void in_its_binding(U32 position, int unit_bytes,
                      const std::function<void(const shader::Buffer&, U32)>& access) const;
  void store_narrow(const Expr& address, U32 bits, int bytes) const;

  Shader* shader_;
  const Capabilities* capabilities_;
  Binding binding_;
  Usage usage_;
};

}  // namespace pumice::kernels

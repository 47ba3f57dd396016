// Storage buffers and shared memory, as arrays of 32-bit words or of vectors of 2 or 4 of them.
#pragma once

#include <vector>

#include "shader/shader.h"

namespace pumice::shader {

enum class Usage : uint8_t {
  read,      ///< Nothing writes these bytes during the dispatch, so equal loads are merged.
  texture,   ///< The same, through a uniform texel buffer.
  write,     ///< Written, and read by no other thread.
  coherent,  ///< Shared between threads, with `Shader::fence`.
};

enum class Atomic : uint8_t { add, bit_and, bit_or, min, max };

/// A storage buffer of set 0. `position` counts whole accesses: vector 3 of width 4 is the words 12 to 15.
class Buffer {
 public:
  Buffer(Shader& shader, uint32_t binding, Usage usage) : shader_(&shader), binding_(binding), usage_(usage) {}

  std::vector<U32> load(U32 position, int width) const;
  void store(U32 position, const std::vector<U32>& words) const;
  /// Stores the low 8 or 16 `bits` of `value`; the device must have storage of that size.
  void store_narrow(U32 position, U32 value, int bits) const;
  /// Unsigned; returns the earlier word.
  U32 atomic(Atomic operation, U32 position, Operand<uint32_t> value) const;

  /// The four components of a texel, unless the usage is another or the shader has no view to spare.
  std::optional<Id> fetch(U32 position, TexelFormat format) const;
  /// To an element of the SPIR-V type `element`, which takes `stride` bytes.
  Id pointer(U32 position, Id element, uint32_t stride) const;

 private:
  Shader* shader_;
  uint32_t binding_;
  Usage usage_;
};

/// An array in workgroup memory of `count` vectors of `width` words.
class Shared {
 public:
  Shared(Shader& shader, int64_t count, int width = 1);

  std::vector<U32> load(U32 position) const;
  void store(U32 position, const std::vector<U32>& words) const;

  Shader& shader() const { return *shader_; }
  Id pointer(U32 position) const;
  /// The memory operands of a load or store.
  Words access(bool store) const;

 private:
  Shader* shader_;
  int width_;
  Id variable_;
};

}  // namespace pumice::shader

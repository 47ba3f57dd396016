// PyTorch's rules for the dtype of a result. float64 is float32 throughout, which changes no rule's outcome.
#pragma once

#include <optional>

#include "graph/primitives.h"

namespace pumice::aten {

/// As `torch.promote_types`.
DType promote(DType a, DType b);

/// As `torch.result_type`: a 0-d tensor counts only if it is of a higher category (bool, integer, float, complex) than
/// the tensors with dimensions, and a Python number only if it is of a higher one than every tensor.
class Promotion {
 public:
  void add_tensor(DType dtype, int rank) { join(rank > 0 ? tensors_ : zero_dimensional_, dtype); }
  void add_number(DType dtype) { join(numbers_, dtype); }
  DType result() const;

 private:
  static void join(std::optional<DType>& so_far, DType dtype) { so_far = promote(so_far.value_or(dtype), dtype); }

  std::optional<DType> tensors_, zero_dimensional_, numbers_;
};

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
/// Floats and complex numbers.
constexpr bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
/// The result of a function such as `sin`.
constexpr DType floating(DType dtype) { return is_inexact(dtype) ? dtype : DType::f32; }
/// The type in which a formula of several steps is worked out, so that it rounds once.
constexpr DType widened(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }
/// The result of a sum or product.
constexpr DType summed(DType dtype, bool keep_bool = false) {
  return is_inexact(dtype) || (keep_bool && dtype == DType::boolean) ? dtype : DType::i64;
}

}  // namespace pumice::aten

#include "aten/calls/promotion.h"

#include <algorithm>

namespace pumice::aten {
namespace {

int category(DType dtype) {
  if (dtype == DType::boolean) return 0;
  if (is_complex(dtype)) return 3;
  return is_float(dtype) ? 2 : 1;
}

}  // namespace

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (category(low) != category(high)) return category(low) > category(high) ? low : high;
  if (low != high && (high == DType::u16 || high == DType::u32)) return DType::i64;
  if (low == DType::u8 && high == DType::i8) return DType::i16;
  if (low == DType::f16 && high == DType::bf16) return DType::f32;
  return high;
}

DType Promotion::result() const {
  std::optional<DType> result;
  for (const std::optional<DType>& group : {tensors_, zero_dimensional_, numbers_}) {
    if (group && (!result || category(*group) > category(*result))) result = group;
  }
  return result.value_or(DType::f32);
}

}  // namespace pumice::aten

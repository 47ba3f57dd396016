#include "engine/executor.h"

#include <algorithm>

#include "base/error.h"

namespace pumice::engine {

void enforce(const Check& check, const std::byte* holds) {
  if (*holds == std::byte{0}) fail(ErrorKind::invalid_argument, "{}", check.message);
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = Tensor::uninitialized(tensor.dtype(), tensor.shape());
  std::copy_n(tensor.data(), tensor.byte_count(), copy.data());
  return copy;
}

}  // namespace pumice::engine

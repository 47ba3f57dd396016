#include "base/zeros.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace pumice {

Tensor zeros(DType dtype, std::vector<int64_t> shape) {
  const size_t size = Tensor::borrow(dtype, shape, nullptr).byte_count();
  const std::shared_ptr<void> memory(std::calloc(std::max<size_t>(size, 1), 1), std::free);
  if (!memory) fail(ErrorKind::out_of_memory, "cannot allocate {} bytes of host memory", size);
  return Tensor::borrow(dtype, std::move(shape), memory.get(), memory);
}

bool is_all_zeros(const Tensor& tensor) {
  const size_t size = tensor.byte_count();
  return size == 0 || (*tensor.data() == std::byte{0} && std::memcmp(tensor.data(), tensor.data() + 1, size - 1) == 0);
}

}  // namespace pumice

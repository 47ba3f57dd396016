#include "pumice/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <new>

#include "base/error.h"

namespace pumice {
namespace {

int64_t count_elements(const std::vector<int64_t>& shape) {
  constexpr int64_t most = std::numeric_limits<int64_t>::max() / 16;
  for (const int64_t size : shape) {
    if (size < 0) fail(ErrorKind::invalid_argument, "a tensor cannot have the negative size {}", size);
  }
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (count > most / size) fail(ErrorKind::invalid_argument, "a tensor's sizes multiply to more than 2^59 elements");
    count *= size;
  }
  return count;
}

}  // namespace

size_t size_of(DType dtype) {
  constexpr std::array<size_t, 14> sizes{1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 2, 4, 8, 16};
  return sizes.at(static_cast<size_t>(dtype));
}

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 14> names{"bool",   "uint8",   "int8",      "int16",     "int32",
                                                   "int64",  "float16", "bfloat16",  "float32",   "float64",
                                                   "uint16", "uint32",  "complex64", "complex128"};
  return names.at(static_cast<size_t>(dtype));
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape) : Tensor(uninitialized(dtype, std::move(shape))) {
  std::memset(data(), 0, byte_count());
}

Tensor Tensor::uninitialized(DType dtype, std::vector<int64_t> shape) {
  Tensor tensor = borrow(dtype, std::move(shape), nullptr);
  void* memory = ::operator new(std::max<size_t>(tensor.byte_count(), 1), std::nothrow);
  if (memory == nullptr) fail(ErrorKind::out_of_memory, "cannot allocate {} bytes of host memory", tensor.byte_count());
  tensor.data_.reset(static_cast<std::byte*>(memory), [](std::byte* bytes) { ::operator delete(bytes); });
  return tensor;
}

Tensor Tensor::borrow(DType dtype, std::vector<int64_t> shape, const void* data,
                      const std::shared_ptr<const void>& owner) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.count_ = count_elements(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = std::shared_ptr<std::byte>(owner, static_cast<std::byte*>(const_cast<void*>(data)));
  return tensor;
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  Tensor tensor = borrow(dtype_, std::move(shape), data(), data_);
  if (tensor.count_ != count_) {
    fail(ErrorKind::invalid_argument, "cannot reshape {} elements into {}", count_, tensor.count_);
  }
  return tensor;
}

void Tensor::require_element_size(size_t size) const {
  if (size != size_of(dtype_)) {
    fail(ErrorKind::invalid_argument, "the elements of a {} tensor do not take {} bytes", name_of(dtype_), size);
  }
}

}  // namespace pumice

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "pumice/export.h"

namespace pumice {

/// Element types. `f64` and `c128` exist on the host alone: models compute them in `f32` and `c64`. A complex number is
/// its real part and then its imaginary part, as in `std::complex`.
enum class DType : uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64, u16, u32, c64, c128 };

/// Bytes in one element.
PUMICE_API size_t size_of(DType dtype);
/// PyTorch's name for the type, as in "float32".
PUMICE_API std::string_view name_of(DType dtype);
constexpr bool is_float(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32 || dtype == DType::f64;
}
constexpr bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }

/// A dense, row-major array in host memory. Copies share their elements.
class PUMICE_API Tensor {
 public:
  /// An empty float32 vector.
  Tensor() = default;
  /// Allocates elements, set to zero.
  Tensor(DType dtype, std::vector<int64_t> shape);
  /// Allocates elements and leaves them unset.
  static Tensor uninitialized(DType dtype, std::vector<int64_t> shape);
  /// Wraps memory without copying. It must stay valid while `owner` lives or, with no owner, while the tensor is used.
  static Tensor borrow(DType dtype, std::vector<int64_t> shape, const void* data,
                       const std::shared_ptr<const void>& owner = {});

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t element_count() const { return count_; }
  size_t byte_count() const { return static_cast<size_t>(count_) * size_of(dtype_); }

  std::byte* data() { return data_.get(); }
  const std::byte* data() const { return data_.get(); }
  /// The elements as `T`, which must have the dtype's size (`uint16_t` for the 16-bit floats).
  template <class T>
  std::span<T> elements() {
    require_element_size(sizeof(T));
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(count_)};
  }
  template <class T>
  std::span<const T> elements() const {
    require_element_size(sizeof(T));
    return {reinterpret_cast<const T*>(data()), static_cast<size_t>(count_)};
  }

  /// The same elements under another shape.
  Tensor reshaped(std::vector<int64_t> shape) const;

 private:
  void require_element_size(size_t size) const;

  DType dtype_ = DType::f32;
  std::vector<int64_t> shape_{0};
  int64_t count_ = 0;
  std::shared_ptr<std::byte> data_;
};

}  // namespace pumice

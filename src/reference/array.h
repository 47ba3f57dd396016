// Strided arrays, which let broadcasts, slices and permutations go uncopied, and the boxes in which they are read.
#pragma once

#include <functional>
#include <vector>

#include "pumice/tensor.h"

namespace pumice::reference {

using Sizes = std::vector<int64_t>;

int64_t product(const Sizes& sizes);
Sizes row_major_strides(const Sizes& shape);

struct Array {
  Array() = default;
  explicit Array(Tensor tensor);
  /// A row-major array whose elements are unset.
  Array(DType dtype, const Sizes& sizes) : Array(Tensor::uninitialized(dtype, sizes)) {}

  DType dtype() const { return storage.dtype(); }
  int rank() const { return static_cast<int>(shape.size()); }

  Tensor storage;
  Sizes shape;
  Sizes strides;  ///< In elements, as is `offset`. They may be zero or negative.
  int64_t offset = 0;
};

/// The elements in row-major order, copied only if they are not so already.
Tensor dense(const Array& array);
/// Dimension d of the result is dimension `order[d]` of `array`.
Array permuted(const Array& array, const std::vector<int>& order);
/// Merges the neighbouring dimensions that are contiguous in all `arrays`, which share one shape.
void coalesce(std::vector<Array>& arrays);
void copy(const Array& source, const Array& target);

/// A rectangular part of an array.
struct Box {
  Sizes start, extent;
  int64_t count() const { return product(extent); }
};

/// Calls `work` on all cores with boxes that tile `shape`. They fit in a cache, and are near cubes so that they suit
/// any strides.
void for_each_box(const Sizes& shape, const std::function<void(const Box&)>& work);

void copy(const Array& source, const Box& box, Array& target);
/// Copies a box from and to row-major bytes.
void pack(const Array& array, const Box& box, std::byte* bytes);
void unpack(const std::byte* bytes, const Box& box, Array& array);
/// Where the box's elements are, if they already lie aligned and in row-major order; otherwise null.
const std::byte* in_place(const Array& array, const Box& box);

/// The same, with a conversion to and from `float`, `double` or `int64_t`.
template <class Lane>
std::vector<Lane> read(const Array& array, const Box& box);
template <class Lane>
void write(const std::vector<Lane>& lanes, const Box& box, Array& array);

}  // namespace pumice::reference

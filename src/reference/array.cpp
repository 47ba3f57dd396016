#include "reference/array.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/parallel.h"
#include "reference/conversion.h"

namespace pumice::reference {
namespace {

constexpr int64_t box_elements = 8192;
constexpr int64_t boxes_per_job = 16;

/// One loop of a strided copy. Its steps are in bytes.
struct Loop {
  int64_t count, source_step, target_step;
};

template <size_t size>
void copy_plane(const Loop& outer, const Loop& inner, const std::byte* source, std::byte* target) {
  const auto [count, source_step, target_step] = inner;
  for (int64_t row = 0; row < outer.count; ++row) {
    const std::byte* from = source + row * outer.source_step;
    std::byte* to = target + row * outer.target_step;
    if (source_step == size && target_step == size) {
      std::memcpy(to, from, count * size);
    } else {
      for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * target_step, from + i * source_step, size);
    }
  }
}

void copy_loops(std::span<const Loop> loops, size_t size, const std::byte* source, std::byte* target) {
  if (loops.size() == 2) {
    const auto plane = size == 1   ? copy_plane<1>
                       : size == 2 ? copy_plane<2>
                       : size == 4 ? copy_plane<4>
                                   : copy_plane<8>;
    return plane(loops[0], loops[1], source, target);
  }
  for (int64_t i = 0; i < loops[0].count; ++i) {
    copy_loops(loops.subspan(1), size, source + i * loops[0].source_step, target + i * loops[0].target_step);
  }
}

void copy_strided(const Sizes& extent, DType dtype, const std::byte* source, const Sizes& source_strides,
                  std::byte* target, const Sizes& target_strides) {
  if (product(extent) == 0) return;
  const auto size = static_cast<int64_t>(size_of(dtype));
  std::vector<Loop> loops;
  for (size_t d = 0; d < extent.size(); ++d) {
    if (extent[d] != 1) loops.push_back({extent[d], source_strides[d] * size, target_strides[d] * size});
  }
  while (loops.size() < 2) loops.insert(loops.begin(), {1, 0, 0});
  copy_loops(loops, size, source, target);
}

int64_t byte_offset(const Array& array, const Box& box) {
  int64_t offset = array.offset;
  for (int d = 0; d < array.rank(); ++d) offset += box.start[d] * array.strides[d];
  return offset * static_cast<int64_t>(size_of(array.dtype()));
}

Sizes box_extent(const Sizes& shape) {
  Sizes extent = shape;
  while (product(extent) > box_elements) {
    // Results are row-major, so their last dimension is kept the longest.
    auto longest = std::max_element(extent.begin(), extent.end() - 1);
    if (*longest == 1 || extent.back() > 4 * *longest) longest = extent.end() - 1;
    *longest = (*longest + 1) / 2;
  }
  return extent;
}

/// Room for a box's elements, which is not cleared.
auto box_buffer(const Array& array, const Box& box) {
  return std::unique_ptr<std::byte[]>(new std::byte[box.count() * size_of(array.dtype())]);  // NOLINT(*-c-arrays)
}

}  // namespace

int64_t product(const Sizes& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

Sizes row_major_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

Array::Array(Tensor tensor) : storage(std::move(tensor)), shape(storage.shape()), strides(row_major_strides(shape)) {}

Tensor dense(const Array& array) {
  if (product(array.shape) == 0) return {array.dtype(), array.shape};
  if (const std::byte* data = in_place(array, {Sizes(array.rank()), array.shape})) {
    return Tensor::borrow(array.dtype(), array.shape, data, std::make_shared<Tensor>(array.storage));
  }
  const Array result(array.dtype(), array.shape);
  copy(array, result);
  return result.storage;
}

Array permuted(const Array& array, const std::vector<int>& order) {
  Array result = array;
  for (int d = 0; d < array.rank(); ++d) {
    result.shape[d] = array.shape[order[d]];
    result.strides[d] = array.strides[order[d]];
  }
  return result;
}

void coalesce(std::vector<Array>& arrays) {
  for (int d = arrays[0].rank() - 1; d > 0; --d) {
    const int64_t outer = arrays[0].shape[d - 1];
    const int64_t inner = arrays[0].shape[d];
    const auto is_contiguous = [&](const Array& array) { return array.strides[d - 1] == array.strides[d] * inner; };
    if (outer != 1 && inner != 1 && !std::all_of(arrays.begin(), arrays.end(), is_contiguous)) continue;
    for (Array& array : arrays) {
      array.shape[d - 1] = outer * inner;
      if (inner != 1) array.strides[d - 1] = array.strides[d];
      array.shape.erase(array.shape.begin() + d);
      array.strides.erase(array.strides.begin() + d);
    }
  }
}

void copy(const Array& source, const Array& target) {
  std::vector<Array> arrays{source, target};
  coalesce(arrays);
  for_each_box(arrays[0].shape, [&](const Box& box) { copy(arrays[0], box, arrays[1]); });
}

void copy(const Array& source, const Box& box, Array& target) {
  copy_strided(box.extent, source.dtype(), source.storage.data() + byte_offset(source, box), source.strides,
               target.storage.data() + byte_offset(target, box), target.strides);
}

void for_each_box(const Sizes& shape, const std::function<void(const Box&)>& work) {
  if (product(shape) == 0) return;
  const Sizes extent = box_extent(shape);
  Sizes grid(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) grid[d] = (shape[d] + extent[d] - 1) / extent[d];
  const int64_t count = product(grid);
  parallel_for((count + boxes_per_job - 1) / boxes_per_job, [&](int64_t job) {
    Box box{extent, extent};
    for (int64_t i = job * boxes_per_job; i < std::min(count, (job + 1) * boxes_per_job); ++i) {
      int64_t rest = i;
      for (size_t d = shape.size(); d-- > 0; rest /= grid[d]) {
        box.start[d] = rest % grid[d] * extent[d];
        box.extent[d] = std::min(extent[d], shape[d] - box.start[d]);
      }
      work(box);
    }
  });
}

void pack(const Array& array, const Box& box, std::byte* bytes) {
  copy_strided(box.extent, array.dtype(), array.storage.data() + byte_offset(array, box), array.strides, bytes,
               row_major_strides(box.extent));
}

void unpack(const std::byte* bytes, const Box& box, Array& array) {
  copy_strided(box.extent, array.dtype(), bytes, row_major_strides(box.extent),
               array.storage.data() + byte_offset(array, box), array.strides);
}

const std::byte* in_place(const Array& array, const Box& box) {
  int64_t expected = 1;
  for (int d = array.rank() - 1; d >= 0; --d) {
    if (box.extent[d] != 1 && array.strides[d] != expected) return nullptr;
    expected *= box.extent[d];
  }
  const std::byte* data = array.storage.data() + byte_offset(array, box);
  return reinterpret_cast<uintptr_t>(data) % size_of(array.dtype()) == 0 ? data : nullptr;
}

template <class Lane>
std::vector<Lane> read(const Array& array, const Box& box) {
  std::vector<Lane> lanes(box.count());
  if (lanes.empty()) return lanes;
  if (const std::byte* data = in_place(array, box)) {
    load_lanes(array.dtype(), data, box.count(), lanes.data());
  } else {
    const auto buffer = box_buffer(array, box);
    pack(array, box, buffer.get());
    load_lanes(array.dtype(), buffer.get(), box.count(), lanes.data());
  }
  return lanes;
}

template <class Lane>
void write(const std::vector<Lane>& lanes, const Box& box, Array& array) {
  if (lanes.empty()) return;
  if (in_place(array, box) != nullptr) {
    return store_lanes(lanes.data(), box.count(), array.dtype(), array.storage.data() + byte_offset(array, box));
  }
  const auto buffer = box_buffer(array, box);
  store_lanes(lanes.data(), box.count(), array.dtype(), buffer.get());
  unpack(buffer.get(), box, array);
}

template std::vector<float> read(const Array&, const Box&);
template std::vector<double> read(const Array&, const Box&);
template std::vector<int64_t> read(const Array&, const Box&);
template void write(const std::vector<float>&, const Box&, Array&);
template void write(const std::vector<double>&, const Box&, Array&);
template void write(const std::vector<int64_t>&, const Box&, Array&);

}  // namespace pumice::reference

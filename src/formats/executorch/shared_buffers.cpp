#include "formats/executorch/shared_buffers.h"

#include <algorithm>

#include "formats/executorch/values.h"

namespace pumice::formats::executorch {
namespace {

constexpr uint32_t shared_arena = 2;

/// By offset.
using Buffers = std::map<uint64_t, const pte::Tensor*>;

std::optional<int64_t> shared_bytes(const pte::Method& method) {
  const std::vector<int64_t> sizes = numbers_of(method.arena_sizes());
  return sizes.size() == shared_arena + 1 ? std::optional(sizes.back()) : std::nullopt;
}

bool lies_within(const Buffers& buffers, uint64_t offset, uint64_t size) {
  auto found = buffers.upper_bound(offset);
  if (found == buffers.begin()) return false;
  --found;
  const uint64_t whole = bytes_of(*found->second);
  return size <= whole && offset - found->first <= whole - size;
}

bool is_same_buffer(const pte::Tensor& a, const pte::Tensor& b) {
  const auto name = [](const pte::Tensor& x) { return x.extras() != nullptr ? text_of(x.extras()->name()) : ""; };
  return a.scalar_type() == b.scalar_type() && numbers_of(a.sizes()) == numbers_of(b.sizes()) && name(a) == name(b);
}

/// False if the arena holds more than buffers and their views, or if `all` has other buffers in their places.
bool add_buffers(const pte::Method& method, Buffers& all) {
  // A method's values start with its buffers, which come before its inputs.
  const std::vector<int64_t> inputs = numbers_of(method.inputs());
  const int64_t first_input = inputs.empty() ? INT64_MAX : std::ranges::min(inputs);
  Buffers own;
  for (int64_t index = 0; index < count_of(method.values()); ++index) {
    const pte::Tensor* tensor = table_at(method.values(), index).content_as_Tensor();
    if (tensor == nullptr || tensor->allocation() == nullptr || tensor->allocation()->arena() != shared_arena) continue;
    const std::optional<Values::Place> place = place_of(tensor);
    if (!place || lies_within(own, place->second, bytes_of(*tensor))) continue;
    own[place->second] = tensor;
    const pte::Tensor*& known = all.try_emplace(place->second, tensor).first->second;
    if (index >= first_input || !is_same_buffer(*known, *tensor)) return false;
    // Only some methods may have the first values.
    if (known->buffer() == 0 && tensor->buffer() != 0) known = tensor;
  }
  return true;
}

}  // namespace

std::optional<std::vector<const pte::Tensor*>> find_shared_buffers(const Container& container,
                                                                   const pte::Method& method) {
  const std::optional<int64_t> size = shared_bytes(method);
  if (!size) return std::nullopt;
  Buffers all;
  int sharers = 0;
  for (int64_t i = 0; i < count_of(container.root().methods()); ++i) {
    const pte::Method& other = table_at(container.root().methods(), i);
    // A method that returns a constant has no arenas.
    if (!shared_bytes(other)) continue;
    if (shared_bytes(other) != size || !add_buffers(other, all)) return std::nullopt;
    ++sharers;
  }
  if (sharers < 2) return std::nullopt;
  std::vector<const pte::Tensor*> buffers;
  uint64_t end = 0;
  for (const auto& [offset, tensor] : all) {
    if (offset < end) return std::nullopt;
    end = offset + bytes_of(*tensor);
    buffers.push_back(tensor);
  }
  return buffers;
}

}  // namespace pumice::formats::executorch

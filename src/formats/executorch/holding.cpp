#include "formats/executorch/holding.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "graph/shape.h"

namespace pumice::formats::executorch {
namespace {

std::span<const std::byte> first_bytes(const Holding& holding) {
  if (!holding.first_values) return {};
  return {holding.first_values->data(), holding.first_values->byte_count()};
}

bool is_in_vulkan_delegate(const Holding& holding) { return !holding.is_in_program && !holding.has_name; }

bool could_be_one(const Holding& buffer, const Holding& other) {
  if ((buffer.is_in_program && other.is_in_program) || (buffer.has_name && other.has_name)) return false;
  // A Vulkan delegate may narrow the dtype.
  if (buffer.sizes != other.sizes || is_float(buffer.dtype) != is_float(other.dtype)) return false;
  return other.changes || (buffer.is_zero() && other.is_zero()) ||
         std::ranges::equal(first_bytes(buffer), first_bytes(other));
}

}  // namespace

bool Holding::is_zero() const {
  return std::ranges::all_of(first_bytes(*this), [](std::byte byte) { return byte == std::byte{0}; });
}

void refuse_delegated_buffer(const std::vector<int64_t>& sizes, const char* trouble) {
  fail(ErrorKind::unsupported,
       "a Vulkan delegate changes a buffer of shape {}, and the file {}; export it with PumicePartitioner or no "
       "partitioner, or save it with torch.export.save",
       to_string(to_shape(sizes)), trouble);
}

void require_no_copied_buffer(const std::vector<Holding>& holdings) {
  for (const Holding& buffer : holdings) {
    if (!buffer.changes || !is_in_vulkan_delegate(buffer)) continue;
    for (const Holding& other : holdings) {
      if (!other.changes && is_in_vulkan_delegate(other) && could_be_one(buffer, other))
        refuse_delegated_buffer(buffer.sizes, "does not say whether an equal tensor elsewhere is a copy of it");
    }
  }
}

void require_linked_buffers(const Sharing& a, const Sharing& b) {
  for (const auto& [writer, reader] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    for (const Holding& buffer : writer->holdings) {
      const auto is_suspect = [&](const Holding& other) { return could_be_one(buffer, other); };
      if (!buffer.changes || std::ranges::none_of(reader->holdings, is_suspect)) continue;
      fail(ErrorKind::unsupported,
           "the file was planned with share_mutable_buffers, but its delegates hide whether '{}' and '{}' share a "
           "buffer of shape {}; export it with no partitioner, or with PumicePartitioner and "
           "emit_mutable_buffer_names=True. Methods that are loaded separately share no state",
           a.method, b.method, to_string(to_shape(buffer.sizes)));
    }
  }
}

}  // namespace pumice::formats::executorch

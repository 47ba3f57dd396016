// The tensors that a method's program and delegates hold, for telling whether two of them could be one buffer.
//
// A partitioner gives each delegate its own copy of the buffers that it uses, and a Vulkan delegate drops their names.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pumice/tensor.h"

namespace pumice::formats::executorch {

struct Holding {
  DType dtype;
  std::vector<int64_t> sizes;
  std::optional<Tensor> first_values;  ///< Missing if all are zero.
  bool changes = false;
  /// Two tensors that both have one of these are known to be the same buffer, or known not to be.
  bool is_in_program = false, has_name = false;

  bool is_zero() const;
};

/// How a method of a file that was planned with `share_mutable_buffers` takes part in that.
struct Sharing {
  std::string method;
  /// This many of the program's first weights are the file's shared buffers, in one order for all methods.
  size_t buffer_count = 0;
  std::vector<Holding> holdings;
};

/// Throws `ErrorKind::unsupported` if one Vulkan delegate changes a buffer of which another could hold a copy.
void require_no_copied_buffer(const std::vector<Holding>& holdings);
/// Throws `ErrorKind::unsupported` if the two methods could have a buffer in common that the file does not link.
void require_linked_buffers(const Sharing& a, const Sharing& b);

[[noreturn]] void refuse_delegated_buffer(const std::vector<int64_t>& sizes, const char* trouble);

}  // namespace pumice::formats::executorch

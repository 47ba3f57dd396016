// What ExecuTorch's `VulkanPartitioner` leaves for a delegate: a list of ATen calls and its own fused ops, with plain
// row-major weights. Its hints about textures and layouts are ignored.
#pragma once

#include "formats/executorch/builder.h"

namespace pumice::formats::executorch {

namespace vk {
struct Graph;
}

class VulkanBlob {
 public:
  VulkanBlob(const Storage& blob, NamedData named);

  size_t input_count() const;
  unstable::Signature signature() const;
  /// Whether it was exported with `force_fp16`. Its calls are then read as float32.
  bool is_half() const { return is_half_; }
  /// Appends its calls, and returns its outputs. The sizes that it records hold only if it `is_static`.
  std::vector<Argument> read(Builder& builder, const std::vector<Argument>& inputs, size_t output_count,
                             bool is_static) const;
  /// As a method of its own.
  Method read_alone(const unstable::Signature& signature) const;

 private:
  class Reader;

  std::shared_ptr<const void> tables_;
  const vk::Graph* graph_ = nullptr;
  Storage constants_;
  NamedData named_;
  bool is_half_ = false;
  bool has_integers_ = false;
};

}  // namespace pumice::formats::executorch

// What Pumice's own fronts for ExecuTorch need. Nothing here is promised to stay.
#pragma once

#include "pumice/model.h"

namespace pumice::unstable {

/// An input or output as ExecuTorch counts them.
struct Slot {
  bool is_constant = false;  ///< A None or a string, which `Model` leaves out.
  std::vector<int> order;    ///< A tensor's dimensions as they lie in memory, slowest first.
  double number = 1;         ///< A float or bool that the export fixed.
};

struct MethodSlots {
  std::string name;
  std::vector<Slot> inputs, outputs;
};

/// Nothing unless it is a .pte file.
PUMICE_API std::optional<MethodSlots> read_slots(const std::string& path, const std::string& method);

/// The row-major `tensor` with its dimensions in this order, and the reverse. An empty order changes nothing.
PUMICE_API Tensor to_order(const Tensor& tensor, const std::vector<int>& order);
PUMICE_API Tensor from_order(const Tensor& stored, const std::vector<int64_t>& shape, const std::vector<int>& order);

/// How ExecuTorch calls a `VulkanBackend` delegate. Its blob does not say all of this.
struct Signature {
  struct Operand {
    std::optional<DType> dtype;  ///< Nothing for an integer.
    bool is_dynamic = false;
    bool operator==(const Operand&) const = default;
  };
  std::vector<Operand> inputs, outputs;
  bool operator==(const Signature&) const = default;
};

/// Finds the data that a file keeps under a key, or throws.
using NamedData = std::function<FileInMemory(const std::string& key)>;

/// The likeliest signature. Its number of inputs is certain.
PUMICE_API Signature guess_signature(const FileInMemory& vulkan_blob);
PUMICE_API Model load_vulkan_delegate(const FileInMemory& blob, const NamedData& named, const Signature& signature,
                                      const ModelOptions& options, const Device& device);
PUMICE_API Model load_pumice_delegate(const FileInMemory& blob, const ModelOptions& options, const Device& device);

/// For each call of a .pt2 file, in order: why it does not lower, or nothing if it does.
PUMICE_API std::vector<std::string> refusals(const FileInMemory& file);

}  // namespace pumice::unstable

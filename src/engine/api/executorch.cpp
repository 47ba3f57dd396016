#include "pumice/unstable/executorch.h"

#include <algorithm>

#include "aten/executorch/lower_method.h"
#include "aten/lower_program.h"
#include "engine/engine.h"
#include "formats/executorch/pte.h"
#include "formats/executorch/pumice_blob.h"
#include "formats/executorch/vulkan_blob.h"
#include "formats/foreign.h"
#include "formats/pt2.h"
#include "front_ends.h"
#include "graph/build.h"
#include "reference/reference.h"

namespace pumice::unstable {

namespace et = formats::executorch;

namespace {

[[noreturn]] void refuse_delegates() { formats::refuse_left_out("ExecuTorch's delegates", "PUMICE_READS_PTE"); }

}  // namespace

struct Access {
  static Model compile(Graph graph, bool is_half, ModelOptions options, const Device& device) {
    device.runtime_->require_usable();
    if (is_half) options.precision = Precision::fp16;
    // The sizes of a part may hang on its integer inputs in ways that no typical value satisfies.
    const bool is_lazy = options.lazy || std::ranges::any_of(graph.inputs, &Port::is_scalar);
    auto engine = make_process_bound<engine::Engine>(std::move(graph), device.runtime_, engine::Settings{options});
    if (!is_lazy) engine->prepare();
    return Model(std::move(engine));
  }
};

std::optional<MethodSlots> read_slots(const std::string& path, const std::string& method) {
  if constexpr (!reads_pte) return std::nullopt;
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  return et::is_pte(file->bytes()) ? std::optional(et::read_slots(file, method)) : std::nullopt;
}

Tensor to_order(const Tensor& tensor, const std::vector<int>& order) {
  if (std::ranges::is_sorted(order)) return tensor;
  // Floats are moved as integers, since a graph has no float64.
  const DType carrier = tensor.dtype() == DType::f64 ? DType::i64 : tensor.dtype();
  Graph graph;
  const NodeId moved = permute(constant(graph, Tensor::borrow(carrier, tensor.shape(), tensor.data())), order).id;
  const auto result = std::make_shared<const Tensor>(reference::evaluate(graph, {&moved, 1})[0]);
  return Tensor::borrow(tensor.dtype(), result->shape(), result->data(), result);
}

Tensor from_order(const Tensor& stored, const std::vector<int64_t>& shape, const std::vector<int>& order) {
  std::vector<int64_t> sizes = shape;
  std::vector<int> inverse(order.size());
  for (int d = 0; d < std::ssize(order); ++d) {
    sizes.at(d) = shape.at(order[d]);
    inverse.at(order[d]) = d;
  }
  return to_order(stored.reshaped(sizes), inverse);
}

Signature guess_signature(const FileInMemory& vulkan_blob) {
  if constexpr (!reads_pte) refuse_delegates();
  return et::VulkanBlob({vulkan_blob.bytes, vulkan_blob.owner}, nullptr).signature();
}

Model load_vulkan_delegate(const FileInMemory& blob, const NamedData& named, const Signature& signature,
                           const ModelOptions& options, const Device& device) {
  if constexpr (reads_pte) {
    const HostCall call;
    const et::VulkanBlob part({blob.bytes, blob.owner}, [&](const std::string& key) {
      const FileInMemory data = named(key);
      return et::Storage{data.bytes, data.owner};
    });
    return Access::compile(aten::executorch::lower_method(part.read_alone(signature)), part.is_half(), options, device);
  }
  refuse_delegates();
}

Model load_pumice_delegate(const FileInMemory& blob, const ModelOptions& options, const Device& device) {
  if constexpr (reads_pte) {
    const HostCall call;
    const et::Method part = et::read_pumice_blob({blob.bytes, blob.owner});
    return Access::compile(aten::lower_program(part.program), part.is_half, options, device);
  }
  refuse_delegates();
}

std::vector<std::string> refusals(const FileInMemory& file) {
  if constexpr (reads_pt2) {
    const HostCall call;
    return aten::refusals(formats::read_pt2(std::make_shared<const MappedFile>(file.bytes, file.owner), ""));
  }
  formats::refuse_left_out(".pt2 files", "PUMICE_READS_PT2");
}

}  // namespace pumice::unstable

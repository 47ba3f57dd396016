#include "engine/execution/host_io.h"

#include "base/error.h"
#include "engine/execution/executor.h"

namespace pumice::engine {

void HostIo::write_inputs(const plan::Plan& plan, std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const plan::Region& region = plan.inputs[i].region;
    if (region.size == 0) continue;
    ensure(inputs[i].byte_count() <= region.size, "an input fits its region");
    copier_.copy(workspace_.host_buffer(region).mapped() + region.offset, inputs[i].data(), inputs[i].byte_count());
  }
  // The run overwrites these. A stub device, which compiles kernels and runs none, then fails no assertion.
  for (size_t i = 0; i < graph_.checks.size(); ++i) {
    const plan::Region& region = plan.outputs[graph_.outputs.size() + i].region;
    const vulkan::Buffer& buffer = workspace_.host_buffer(region);
    buffer.mapped()[region.offset] = std::byte{1};
    buffer.flush();
  }
}

std::vector<Tensor> HostIo::read_outputs(const plan::Plan& plan) {
  const auto bytes_of = [&](const plan::Region& region) {
    const vulkan::Buffer& buffer = workspace_.host_buffer(region);
    buffer.invalidate();
    return buffer.mapped() + region.offset;
  };
  const size_t count = graph_.outputs.size();
  for (size_t i = 0; i < graph_.checks.size(); ++i) enforce(graph_.checks[i], bytes_of(plan.outputs[count + i].region));
  std::vector<Tensor> outputs;
  outputs.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const plan::Transfer& transfer = plan.outputs[i];
    Tensor& output = outputs.emplace_back(output_pools_[i].take(transfer.dtype, transfer.shape, transfer.region.size));
    if (output.byte_count() > 0) copier_.copy(output.data(), bytes_of(transfer.region), output.byte_count());
  }
  return outputs;
}

}  // namespace pumice::engine

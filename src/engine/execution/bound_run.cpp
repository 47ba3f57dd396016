#include "engine/execution/bound_run.h"

#include <algorithm>

#include "base/error.h"
#include "engine/api/tensor_memory.h"
#include "engine/inputs.h"
#include "graph/data_sizes.h"
#include "plan/memory.h"

namespace pumice::engine {

BoundRun::BoundRun(const Graph& graph, const Device& device, Runtime& runtime, std::vector<DeviceTensor> inputs,
                   std::optional<std::vector<DeviceTensor>> outputs, Residence residence)
    : graph_(graph), runtime_(runtime), inputs_(std::move(inputs)) {
  require_input_count(graph, inputs_.size());
  std::vector<Tensor> views;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Port& port = graph.inputs[i];
    require_port("input", i, port, inputs_[i]);
    views.push_back(inputs_[i].view_);
    if (!port.value) continue;
    if (!inputs_[i].is_mapped() || !inputs_[i].shape().empty()) {
      fail(ErrorKind::invalid_argument, "the plan depends on input {} ('{}'), so it must be a mapped 0-d tensor", i,
           port.name);
    }
    fixed_.emplace_back(i, copy_of(views.back()));
  }
  symbols_ = bind_inputs(graph, views).symbols;
  bind_outputs(device, std::move(outputs), residence);
  if (!graph.checks.empty()) {
    flags_ = vulkan::Buffer(runtime.device(), graph.checks.size() * plan::alignment, vulkan::Memory::readback);
    std::fill_n(flags_.mapped(), flags_.size(), std::byte{1});
    flags_.flush();
  }
  last_sizes_.resize(reported_sizes(graph).size());
  if (!last_sizes_.empty())
    sizes_ = {runtime.device(), plan::padded_size(last_sizes_.size() * sizeof(int64_t)), vulkan::Memory::readback};
}

void BoundRun::require_port(const char* role, size_t position, const Port& port, const DeviceTensor& tensor) const {
  if (tensor.memory_->runtime.get() != &runtime_) {
    fail(ErrorKind::invalid_argument, "{} {} ('{}') is on another Device than the model", role, position, port.name);
  }
  if (const DType dtype = graph_[port.node].dtype; tensor.dtype() != dtype) {
    fail(ErrorKind::invalid_argument, "{} {} ('{}') is {}, but on the device it must be {}", role, position, port.name,
         name_of(tensor.dtype()), name_of(dtype));
  }
}

void BoundRun::bind_outputs(const Device& device, std::optional<std::vector<DeviceTensor>> given, Residence residence) {
  if (given && given->size() != graph_.outputs.size()) {
    fail(ErrorKind::invalid_argument, "the number of outputs is {} in the model, and {} in the call",
         graph_.outputs.size(), given->size());
  }
  const auto bytes_of = [](const DeviceTensor& tensor) {
    return VulkanRange{tensor.range().buffer, tensor.range().offset, tensor.byte_count()};
  };
  for (size_t i = 0; i < graph_.outputs.size(); ++i) {
    const Port& port = graph_.outputs[i];
    const std::optional<Shape> bound = largest(graph_, graph_[port.node].shape, data_symbols(graph_));
    if (!bound && !given) {
      fail(ErrorKind::unsupported,
           "the size of output {} ('{}') depends on data and has no bound; give it one with torch._check, or bind "
           "outputs that are large enough",
           i, port.name);
    }
    const std::vector<int64_t> shape = bound ? evaluate(*bound, symbols_) : (*given)[i].shape();
    const DeviceTensor tensor = given ? (*given)[i] : DeviceTensor(device, graph_[port.node].dtype, shape, residence);
    require_port("output", i, port, tensor);
    if (tensor.shape() != shape) {
      fail(ErrorKind::invalid_argument, "output {} ('{}') has the shape {}, but the model gives {}", i, port.name,
           to_string(to_shape(tensor.shape())), to_string(to_shape(shape)));
    }
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (vulkan::overlap(bytes_of(outputs_[earlier]), bytes_of(tensor))) {
        fail(ErrorKind::invalid_argument, "outputs {} and {} share memory", earlier, i);
      }
    }
    outputs_.push_back(tensor);
  }
}

vulkan::Endpoints BoundRun::endpoints() const {
  vulkan::Endpoints all;
  for (const DeviceTensor& tensor : inputs_) all.inputs.push_back({tensor.range(), tensor.is_mapped()});
  for (const DeviceTensor& tensor : outputs_) all.outputs.push_back({tensor.range(), tensor.is_mapped()});
  if (!last_sizes_.empty()) all.outputs.push_back({{sizes_.handle(), 0, sizes_.size()}, true});
  for (size_t i = 0; i < graph_.checks.size(); ++i)
    all.outputs.push_back({{flags_.handle(), i * plan::alignment, plan::alignment}, true});
  return all;
}

void BoundRun::record(const PlanInstance& instance, const vulkan::Workspace& workspace,
                      const vulkan::RecordOptions& options, const vulkan::Patience& patience) {
  const std::lock_guard lock(mutex_);
  patience_ = patience;
  pipelines_ = instance.pipelines;
  recording_ = std::make_unique<vulkan::Recording>(
      runtime_.device(), instance.plan, vulkan::IoBindings(instance.plan, workspace, endpoints()), pipelines_, options);
}

void BoundRun::hand_tensors_to_device() const {
  for (const auto& [position, value] : fixed_) {
    if (std::equal(value.data(), value.data() + value.byte_count(), inputs_[position].view_.data())) continue;
    fail(ErrorKind::invalid_argument, "the plan depends on input {} ('{}'), which has changed; bind it again", position,
         graph_.inputs[position].name);
  }
  // What the host wrote to an output must not leave its cache later, on top of the result.
  for (const auto* tensors : {&inputs_, &outputs_}) {
    for (const DeviceTensor& tensor : *tensors) tensor.memory_->buffer.flush();
  }
}

void BoundRun::submit(vulkan::Pace pace) {
  const std::lock_guard lock(mutex_);
  recording_->settle(patience_);
  hand_tensors_to_device();
  recording_->submit(patience_, pace);
  has_verdict_due_ = true;
}

void BoundRun::run_to_its_end(const std::function<void(const vulkan::Endpoints&)>& work) {
  const std::lock_guard lock(mutex_);
  hand_tensors_to_device();
  vulkan::Endpoints exact = endpoints();
  for (size_t i = 0; i < outputs_.size(); ++i) exact.outputs[i].range.size = outputs_[i].byte_count();
  work(exact);
  has_verdict_due_ = true;
}

std::vector<std::vector<int64_t>> BoundRun::output_shapes() {
  const std::lock_guard lock(mutex_);
  return pumice::output_shapes(graph_, symbols_, last_sizes_);
}

void BoundRun::settle() {
  const std::lock_guard lock(mutex_);
  if (recording_) recording_->settle(patience_);
}

void BoundRun::forget_recording() {
  const std::lock_guard lock(mutex_);
  recording_.reset();
}

bool BoundRun::is_done() {
  // Whoever holds the lock for long is waiting for the device.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock.owns_lock() && (!recording_ || recording_->is_done());
}

void BoundRun::wait() {
  const std::lock_guard lock(mutex_);
  if (recording_) recording_->settle(patience_);
  if (!std::exchange(has_verdict_due_, false)) return;
  for (const DeviceTensor& output : outputs_) output.memory_->buffer.invalidate();
  flags_.invalidate();
  for (size_t i = 0; i < graph_.checks.size(); ++i) enforce(graph_.checks[i], flags_.mapped() + i * plan::alignment);
  sizes_.invalidate();
  std::copy_n(reinterpret_cast<const int64_t*>(sizes_.mapped()), last_sizes_.size(), last_sizes_.begin());
}

}  // namespace pumice::engine

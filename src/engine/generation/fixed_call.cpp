#include "engine/generation/fixed_call.h"

#include <algorithm>

namespace pumice::engine {
namespace {

std::vector<DeviceTensor> on_device(const std::vector<FixedTensor>& tensors) {
  std::vector<DeviceTensor> all;
  all.reserve(tensors.size());
  for (const FixedTensor& tensor : tensors) all.push_back(tensor.on_device.value());
  return all;
}

}  // namespace

FixedTensor::FixedTensor(const Model& model, DType dtype, const std::vector<int64_t>& shape, Residence residence) {
  if (model.device().kind == DeviceKind::reference) {
    host = Tensor(dtype, shape);
    return;
  }
  on_device.emplace(model.shared_device(), dtype, shape, residence);
  if (on_device->is_mapped()) host = on_device->host();
}

FixedCall::FixedCall(Model model, std::vector<FixedTensor> inputs, std::vector<FixedTensor> outputs)
    : model_(std::move(model)), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {
  if (model_.device().kind != DeviceKind::reference) binding_ = model_.bind(on_device(inputs_), on_device(outputs_));
}

void FixedCall::start() {
  if (binding_) {
    binding_->start();
    return;
  }
  std::vector<Tensor> inputs;
  inputs.reserve(inputs_.size());
  for (const FixedTensor& input : inputs_) inputs.push_back(input.host);
  const std::vector<Tensor> results = model_.run(inputs);
  for (size_t i = 0; i < results.size(); ++i)
    std::copy_n(results[i].data(), outputs_[i].host.byte_count(), outputs_[i].host.data());
}

void FixedCall::wait() {
  if (binding_) binding_->wait();
}

}  // namespace pumice::engine

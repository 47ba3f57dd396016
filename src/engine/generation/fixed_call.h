// A model's call on tensors that stay in place: a binding on a GPU, and a plain run on the reference, which has none.
#pragma once

#include "pumice/model.h"

namespace pumice::engine {

/// Zeros at first. Copies share their elements.
struct FixedTensor {
  FixedTensor(const Model& model, DType dtype, const std::vector<int64_t>& shape, Residence residence);

  std::optional<DeviceTensor> on_device;
  Tensor host;  ///< Empty if the host cannot reach it.
};

class FixedCall {
 public:
  FixedCall(Model model, std::vector<FixedTensor> inputs, std::vector<FixedTensor> outputs);

  /// As those of `Binding`.
  void start();
  void wait();

 private:
  Model model_;
  std::vector<FixedTensor> inputs_, outputs_;
  std::optional<Binding> binding_;
};

}  // namespace pumice::engine

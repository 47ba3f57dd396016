#include "engine/execution/executor.h"

#include <algorithm>

#include "base/error.h"
#include "engine/api/model_file.h"
#include "engine/execution/device_executor.h"
#include "engine/execution/segments.h"

namespace pumice::engine {

void Settings::require_unchanged_file() const {
  if (file) file->require_unchanged();
}

void enforce(const Check& check, const std::byte* holds) {
  if (*holds == std::byte{0}) fail(ErrorKind::invalid_argument, "{}", check.message);
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = Tensor::uninitialized(tensor.dtype(), tensor.shape());
  std::copy_n(tensor.data(), tensor.byte_count(), copy.data());
  return copy;
}

std::unique_ptr<Executor> make_executor(const Graph& graph, Runtime& runtime, const Settings& settings) {
  if (runtime.is_reference()) return make_reference_executor(graph, settings);
  if (has_data_dependent_sizes(graph)) return make_segmented_executor(graph, runtime, settings);
  return std::make_unique<DeviceExecutor>(graph, runtime, settings);
}

}  // namespace pumice::engine

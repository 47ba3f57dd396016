#include "engine/execution/executor.h"

#include <algorithm>

#include "base/error.h"
#include "engine/api/model_file.h"
#include "engine/execution/device_executor.h"
#include "graph/data_sizes.h"
#include "graph/scopes.h"

namespace pumice::engine {

void Settings::require_unchanged_file() const {
  if (file) file->require_unchanged();
}

plan::Options Settings::plan_options(decltype(plan::Options::borrow) borrow) const {
  return {.precision = precision(),
          .reuse_memory = reuse_memory,
          .shared_states = shared_states,
          .binds_states = binds_states,
          .borrow = std::move(borrow),
          .checkpoint = [patience = vulkan::Patience{.cancelled = model.cancelled}] { patience.throw_if_cancelled(); }};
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
  if (has_data_sizes(graph)) return make_padded_executor(graph, runtime, settings);
  return make_planned_executor(graph, runtime, settings);
}

std::unique_ptr<Executor> make_planned_executor(const Graph& graph, Runtime& runtime, const Settings& settings) {
  if (needs_segments(graph)) return make_segmented_executor(graph, runtime, settings);
  return make_segment_executor(graph, runtime, settings, nullptr);
}

std::unique_ptr<Executor> make_segment_executor(const Graph& graph, Runtime& runtime, const Settings& settings,
                                                uint64_t* model_bytes) {
  if (runtime.is_target()) return make_target_executor(graph, runtime, settings, model_bytes);
  return std::make_unique<DeviceExecutor>(graph, runtime, settings, model_bytes);
}

}  // namespace pumice::engine

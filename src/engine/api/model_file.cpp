#include "engine/api/model_file.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "aten/import.h"
#include "base/error.h"
#include "base/lifetime.h"
#include "base/system.h"
#include "engine/engine.h"
#include "engine/execution/shared_state.h"
#include "formats/executorch/pte.h"

namespace pumice::engine {
namespace {

/// Zeros, as in a key-value cache, get pages that are never written and so take no memory.
Tensor private_copy(const Tensor& tensor) {
  const size_t size = tensor.byte_count();
  const bool is_zero =
      size > 0 && *tensor.data() == std::byte{0} && std::memcmp(tensor.data(), tensor.data() + 1, size - 1) == 0;
  const std::shared_ptr<void> zeros(is_zero ? std::calloc(size, 1) : nullptr, std::free);
  return zeros ? Tensor::borrow(tensor.dtype(), tensor.shape(), zeros.get(), zeros) : copy_of(tensor);
}

}  // namespace

ModelFile::ModelFile(std::shared_ptr<const MappedFile> file, ModelOptions options)
    : file_(std::move(file)), options_(std::move(options)) {
  for (const std::string& path : options_.data_files) data_files_.push_back(MappedFile::open(path));
  if (data_files_.empty() && file_->path().ends_with(".pte") && formats::executorch::is_pte(file_->bytes())) {
    std::string neighbour = file_->path();
    neighbour.back() = 'd';
    if (file_exists(neighbour)) data_files_.push_back(MappedFile::open(neighbour));
  }
}

void ModelFile::require_unchanged() const {
  file_->require_unchanged();
  for (const auto& data : data_files_) data->require_unchanged();
  for (const auto& data : external_files_) data->require_unchanged();
}

bool ModelFile::is_mapped(const Tensor& tensor) const {
  const auto holds = [&](const std::shared_ptr<const MappedFile>& file) {
    const std::span<const std::byte> bytes = file->bytes();
    return !std::less()(tensor.data(), bytes.data()) && std::less()(tensor.data(), bytes.data() + bytes.size());
  };
  return holds(file_) || std::ranges::any_of(data_files_, holds);
}

void ModelFile::share(formats::executorch::Sharing sharing, const Graph& graph, const std::shared_ptr<Runtime>& runtime,
                      Settings& settings) {
  const size_t count = sharing.buffer_count;
  ensure(count <= graph.states.size(), "each shared buffer is a state");
  const std::lock_guard lock(mutex_);
  std::erase_if(sharers_, [&](const auto& other) { return other.method == sharing.method; });
  for (const auto& other : sharers_) formats::executorch::require_linked_buffers(other, sharing);
  sharers_.push_back(std::move(sharing));
  if (count == 0) return;
  if (!shared_state_) shared_state_ = std::make_shared<SharedState>(std::span(graph.states).first(count), runtime);
  settings.shared_state = shared_state_.get();
  settings.shared_states = count;
}

std::shared_ptr<Engine> ModelFile::load(const std::string& method,
                                        const std::function<std::shared_ptr<Runtime>()>& open_device) {
  const Stopwatch importing;
  require_unchanged();
  auto [graph, is_half, sharing, more_files] = aten::import_file(file_, method, data_files_);
  // Only the first method may add files: no other thread can see this object yet.
  if (!has_method_) external_files_ = std::move(more_files);
  // So that `reset` works whatever becomes of the file.
  for (StateSlot& state : graph.states) {
    if (is_mapped(state.initial)) state.initial = private_copy(state.initial);
  }
  const double import_ms = importing.milliseconds();
  const std::shared_ptr<Runtime> runtime = open_device();
  runtime->log()(LogLevel::debug, "read and lowered the model in {:.1f} ms", import_ms);
  require_unchanged();

  Settings settings{.model = options_, .share_weights = true, .file = shared_from_this()};
  if (is_half) settings.model.precision = Precision::fp16;
  settings.is_further_method = has_method_.exchange(true);
  if (sharing) share(std::move(*sharing), graph, runtime, settings);
  auto engine = make_process_bound<Engine>(std::move(graph), runtime, std::move(settings));
  require_unchanged();
  if (!options_.lazy) engine->prepare();
  return engine;
}

}  // namespace pumice::engine

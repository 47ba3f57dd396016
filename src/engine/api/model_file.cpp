#include "engine/api/model_file.h"

#include <algorithm>

#include "aten/import.h"
#include "base/error.h"
#include "base/lifetime.h"
#include "base/system.h"
#include "base/zeros.h"
#include "engine/engine.h"
#include "engine/execution/shared_state.h"
#include "engine/packing/packer.h"
#include "formats/executorch/pte.h"
#include "formats/methods.h"
#include "passes/passes.h"

namespace pumice::engine {
namespace {

namespace packed = formats::packed;

template <class Read>
auto naming(const MappedFile& file, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail(error.kind(), "cannot load '{}': {}", file.path(), error.what());
  }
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
  if (!packed::is_packed(file_->bytes())) return;
  naming(*file_, [&] {
    if (!data_files_.empty()) fail(ErrorKind::invalid_argument, "a packed file has no data files");
    packed_.emplace(file_);
    adopt_rounding();
  });
}

/// A file that was packed with nothing rounded takes any options, as its source does.
void ModelFile::adopt_rounding() {
  const packed::Rounding rounding = packed_->rounding();
  if (!rounding.is_half && rounding.weight_bits == 0) return;
  const auto refuse = [](std::string_view what) {
    fail(ErrorKind::invalid_argument,
         "its weights were rounded when it was packed, so {} cannot be changed now; pack its source again", what);
  };
  if (options_.weights != Weights::original && bits_of(options_.weights) != rounding.weight_bits) refuse("`weights`");
  if (!options_.keep_fp32.empty() && options_.keep_fp32 != rounding.keep_fp32) refuse("`keep_fp32`");
  options_.weights = Weights::original;
  options_.keep_fp32 = rounding.keep_fp32;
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

void ModelFile::require_linked(formats::executorch::Sharing sharing) {
  const std::lock_guard lock(mutex_);
  std::erase_if(sharers_, [&](const auto& other) { return other.method == sharing.method; });
  for (const auto& other : sharers_) formats::executorch::require_linked_buffers(other, sharing);
  sharers_.push_back(std::move(sharing));
}

packed::Method ModelFile::import(const std::string& method) {
  require_unchanged();
  packed::Method result{method};
  if (packed_) {
    result = naming(*file_, [&] { return packed_->method(method); });
  } else {
    auto [graph, is_half, sharing, more_files] = aten::import_file(file_, method, data_files_);
    // Only the first method may add files: no other thread can see this object yet.
    if (!has_method_) external_files_ = std::move(more_files);
    result = {method, std::move(graph), sharing ? sharing->buffer_count : 0, is_half};
    if (sharing) require_linked(std::move(*sharing));
  }
  ensure(result.shared_states <= result.graph.states.size(), "each shared buffer is a state");
  result.is_half = result.is_half || options_.precision == Precision::fp16;
  for (StateSlot& state : result.graph.states) {
    if (state.starts_at_zero || state.is_random_key) continue;
    state.starts_at_zero = is_all_zeros(state.initial);
    // So that `reset` works whatever becomes of the file.
    if (is_mapped(state.initial))
      state.initial =
          state.starts_at_zero ? zeros(state.initial.dtype(), state.initial.shape()) : copy_of(state.initial);
  }
  return result;
}

Settings ModelFile::settings_for(const packed::Method& method) const {
  Settings settings{.model = options_, .share_weights = true, .shared_states = method.shared_states};
  settings.model.method = method.name;
  if (method.is_half) settings.model.precision = Precision::fp16;
  return settings;
}

std::shared_ptr<Engine> ModelFile::load(const std::string& name,
                                        const std::function<std::shared_ptr<Runtime>()>& open_device) {
  const Stopwatch importing;
  packed::Method method = import(name);
  const double import_ms = importing.milliseconds();
  const std::shared_ptr<Runtime> runtime = open_device();
  runtime->log()(LogLevel::debug, "read and lowered the model in {:.1f} ms", import_ms);
  require_unchanged();

  Settings settings = settings_for(method);
  settings.file = shared_from_this();
  const bool was_told = packed_ && options_.keep_fp32 == packed_->rounding().keep_fp32;
  settings.may_lack_modules = has_method_.exchange(true) || was_told;
  if (method.shared_states > 0) {
    const std::lock_guard lock(mutex_);
    const auto shared = std::span(method.graph.states).first(method.shared_states);
    if (!shared_state_) shared_state_ = std::make_shared<SharedState>(shared, runtime);
    if (!shared_state_->fits(shared))
      fail(ErrorKind::invalid_file, "the methods of '{}' disagree on their shared state", file_->path());
    settings.shared_state = shared_state_.get();
  }
  auto engine = make_process_bound<Engine>(std::move(method.graph), runtime, std::move(settings));
  require_unchanged();
  if (!options_.lazy) engine->prepare();
  return engine;
}

std::vector<std::string> ModelFile::methods_to_save(const std::string& first,
                                                    const std::vector<std::string>& wanted) const {
  const std::vector<std::string> all = packed_ ? packed_->method_names() : aten::method_names(file_);
  std::vector<std::string> names;
  for (const std::string& name : wanted.empty() ? all : wanted) {
    const std::string& chosen = formats::choose_method(all, name);
    if (std::ranges::count(names, chosen) > 0) continue;
    names.insert(chosen == formats::choose_method(all, first) ? names.begin() : names.end(), chosen);
  }
  return names;
}

void ModelFile::save(const std::string& path, const std::string& first_method, const SaveOptions& options) {
  // New checksums must not vouch for old damage.
  verify_checksums();
  const auto checkpoint = [&] {
    if (options_.cancelled && options_.cancelled()) fail(ErrorKind::cancelled, "saving the model was cancelled");
    require_unchanged();
  };
  write_file_atomically(path, [&](const WritePart& write) {
    packed::Writer writer(write);
    packed::Rounding rounding{.weight_bits = packed_ ? packed_->rounding().weight_bits : 0,
                              .keep_fp32 = options_.keep_fp32};
    if (options_.weights != Weights::original) rounding.weight_bits = bits_of(options_.weights);
    for (const std::string& name : methods_to_save(first_method, options.methods)) {
      packed::Method method = import(name);
      const Settings settings = settings_for(method);
      if (options_.weights != Weights::original) method.graph = with_rounded_weights(method.graph, settings);
      method.graph = passes::fold(method.graph, settings.precision(), method.shared_states);
      writer.add_method(method, stored_weights(method.graph, settings.precision(), method.shared_states, checkpoint));
    }
    for (const std::string& name : attachment_names()) {
      if (!options.attachments.contains(name)) writer.add_attachment(name, attachment(name));
    }
    for (const auto& [name, contents] : options.attachments) writer.add_attachment(name, contents);
    writer.finish(rounding);
    checkpoint();
  });
}

std::vector<std::string> ModelFile::attachment_names() const {
  require_unchanged();
  return packed_ ? packed_->attachment_names() : std::vector<std::string>();
}

std::string ModelFile::attachment(std::string_view name) const {
  const std::vector<std::string> names = attachment_names();
  if (std::ranges::count(names, name) > 0) return naming(*file_, [&] { return packed_->attachment(name).value(); });
  std::string known;
  for (const std::string& other : names) known += (known.empty() ? "" : ", ") + other;
  fail(ErrorKind::invalid_argument, "'{}' has no attachment '{}'; it has {}", file_->path(), name,
       known.empty() ? "none" : known);
}

void ModelFile::verify_checksums() const {
  require_unchanged();
  if (packed_) naming(*file_, [&] { packed_->verify_checksums(); });
}

}  // namespace pumice::engine

// The public interface, over the engine.
#include "pumice/model.h"

#include <array>
#include <future>

#include "base/error.h"
#include "engine/api/model_file.h"
#include "engine/calibration/calibrator.h"
#include "engine/engine.h"
#include "engine/inputs.h"

namespace pumice {
namespace {

using engine::DeviceCall;
using engine::Runtime;

std::shared_ptr<const MappedFile> open(const std::string& path) { return MappedFile::open(path); }

std::shared_ptr<const MappedFile> open(const FileInMemory& file) {
  return std::make_shared<const MappedFile>(file.bytes, file.owner);
}

template <class Source>
std::shared_ptr<engine::Engine> start(const Source& source, const ModelOptions& options,
                                      const std::shared_ptr<Runtime>& runtime) {
  const DeviceCall call(*runtime);
  return std::make_shared<engine::ModelFile>(open(source), options)->load(options.method, [&] { return runtime; });
}

template <class Source>
std::shared_ptr<engine::Engine> start(const Source& source, const ModelOptions& options, const DeviceOptions& device) {
  const HostCall call;
  engine::require_usable_process();
  const auto file = std::make_shared<engine::ModelFile>(open(source), options);
  // Opening a device takes about as long as reading a model.
  auto opening =
      std::async(std::launch::async | std::launch::deferred, [&] { return make_process_bound<Runtime>(device); });
  return file->load(options.method, [&] { return opening.get(); });
}

std::shared_ptr<Runtime> open_device(const DeviceOptions& options, const VulkanHandles* handles) {
  const HostCall call;
  return make_process_bound<Runtime>(options, handles);
}

engine::ModelFile& file_of(const engine::Engine& engine) {
  if (!engine.file()) fail(ErrorKind::invalid_argument, "the model did not come from a file of its own");
  return *engine.file();
}

}  // namespace

FileInMemory FileInMemory::map(int descriptor, uint64_t offset, uint64_t size) {
  const std::shared_ptr<const std::byte> start = map_part(descriptor, offset, size);
  return FileInMemory({start.get(), static_cast<size_t>(size)}, start);
}

std::string_view version() { return PUMICE_VERSION; }

std::string_view name_of(DeviceKind kind) {
  constexpr std::array<std::string_view, 5> names{"discrete", "integrated", "other", "software", "reference"};
  return names.at(static_cast<size_t>(kind));
}

std::string_view name_of(FaultKind kind) {
  constexpr std::array<std::string_view, 3> names{"wrong", "unstable", "overflow"};
  return names.at(static_cast<size_t>(kind));
}

Device::Device(const DeviceOptions& options) : runtime_(open_device(options, nullptr)) {}

Device Device::adopt(const VulkanHandles& handles, const DeviceOptions& options) {
  return Device(open_device(options, &handles));
}

const DeviceInfo& Device::info() const { return runtime_->info(); }
bool Device::is_lost() const { return runtime_->is_lost(); }

CalibrationReport Device::calibrate(const CalibrationOptions& options) {
  const DeviceCall call(*runtime_);
  return engine::calibrate(*runtime_, engine::standard_suite(), options);
}

Model Model::load(const std::string& path, const ModelOptions& options, const DeviceOptions& device) {
  return Model(start(path, options, device));
}

Model Model::load(const std::string& path, const ModelOptions& options, const Device& device) {
  return Model(start(path, options, device.runtime_));
}

Model Model::load(const FileInMemory& file, const ModelOptions& options, const DeviceOptions& device) {
  return Model(start(file, options, device));
}

Model Model::load(const FileInMemory& file, const ModelOptions& options, const Device& device) {
  return Model(start(file, options, device.runtime_));
}

Model::Model(std::shared_ptr<engine::Engine> engine) : engine_(std::move(engine)) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

Model Model::method(const std::string& name) const {
  const DeviceCall call(*engine_->runtime());
  return Model(file_of(*engine_).load(name, [&] { return engine_->runtime(); }));
}

void Model::save(const std::string& path, const SaveOptions& options) const {
  const HostCall call;
  file_of(*engine_).save(path, engine_->settings().model.method, options);
}

std::vector<std::string> Model::attachment_names() const {
  return engine_->file() ? engine_->file()->attachment_names() : std::vector<std::string>();
}

std::string Model::attachment(std::string_view name) const { return file_of(*engine_).attachment(name); }

std::vector<Tensor> Model::run(std::span<const Tensor> inputs) {
  const DeviceCall call(*engine_->runtime());
  return engine_->run(inputs);
}

size_t Model::input_position(std::string_view name) const {
  std::string names;
  for (size_t position = 0; position < inputs().size(); ++position) {
    if (inputs()[position].name == name) return position;
    names += (names.empty() ? "" : ", ") + inputs()[position].name;
  }
  fail(ErrorKind::invalid_argument, "the model has no input '{}'; it takes {}", name, names);
}

std::vector<Tensor> Model::run_named(const std::vector<std::pair<std::string, Tensor>>& inputs) {
  std::vector<const Tensor*> given(this->inputs().size());
  for (const auto& [name, tensor] : inputs) {
    if (std::exchange(given[input_position(name)], &tensor) != nullptr)
      fail(ErrorKind::invalid_argument, "the input '{}' is given twice", name);
  }
  std::vector<Tensor> ordered;
  for (const Tensor* tensor : given) {
    if (tensor == nullptr)
      fail(ErrorKind::invalid_argument, "the input '{}' is missing", this->inputs()[ordered.size()].name);
    ordered.push_back(*tensor);
  }
  return run(ordered);
}

void Model::reset() {
  const DeviceCall call(*engine_->runtime());
  engine_->reset();
}

void Model::prepare(const InputShapes& shapes) {
  const DeviceCall call(*engine_->runtime());
  engine_->prepare_all(shapes);
}

const std::vector<TensorSpec>& Model::inputs() const { return engine_->inputs(); }
const std::vector<TensorSpec>& Model::outputs() const { return engine_->outputs(); }
const std::string& Model::input_structure() const { return engine_->graph().input_structure; }
const std::string& Model::output_structure() const { return engine_->graph().output_structure; }
Precision Model::precision() const { return engine_->settings().model.precision; }
const DeviceInfo& Model::device() const { return engine_->runtime()->info(); }
Device Model::shared_device() const { return Device(engine_->runtime()); }

std::vector<Tensor> Model::sample_inputs(const InputShapes& shapes) const {
  return engine::sample_inputs(engine_->graph(), shapes);
}

Summary Model::summary(const InputShapes& shapes) {
  const DeviceCall call(*engine_->runtime());
  return engine_->summary(shapes);
}

std::vector<DumpFile> Model::dump(const InputShapes& shapes) {
  const DeviceCall call(*engine_->runtime());
  return engine_->dump(shapes);
}

Profile Model::profile(std::span<const Tensor> inputs, int repeats) {
  const DeviceCall call(*engine_->runtime());
  return engine_->profile(inputs, repeats);
}

void Model::tune(std::span<const Tensor> inputs) {
  const DeviceCall call(*engine_->runtime());
  engine_->tune(inputs);
}

CheckReport Model::check(std::span<const Tensor> inputs, const CheckOptions& options) {
  const DeviceCall call(*engine_->runtime());
  if (engine_->file()) engine_->file()->verify_checksums();
  return engine_->check(inputs, options);
}

}  // namespace pumice

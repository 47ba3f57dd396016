// The public interface, over the engine.
#include "pumice/model.h"

#include <array>
#include <future>

#include "aten/import.h"
#include "engine/engine.h"
#include "engine/inputs.h"

namespace pumice {
namespace {

/// `open_device` is called once the file is read.
std::unique_ptr<engine::Engine> start(const std::shared_ptr<const MappedFile>& file, const ModelOptions& options,
                                      const std::function<std::shared_ptr<engine::Context>()>& open_device) {
  const Stopwatch importing;
  auto [graph, is_half] = aten::import_file(file, options.method, options.data_files);
  const double import_ms = importing.milliseconds();
  const std::shared_ptr<engine::Context> context = open_device();
  context->log()(LogLevel::debug, "read and lowered the model in {:.1f} ms", import_ms);
  engine::Settings settings{.model = options, .share_weights = file->has_owner()};
  if (is_half) settings.model.precision = Precision::fp16;
  auto engine = std::make_unique<engine::Engine>(std::move(graph), context, std::move(settings));
  if (!options.lazy) engine->prepare();
  return engine;
}

std::unique_ptr<engine::Engine> start(const std::shared_ptr<const MappedFile>& file, const ModelOptions& options,
                                      const DeviceOptions& device) {
  // Opening a device takes about as long as reading a model.
  auto opening =
      std::async(std::launch::async | std::launch::deferred, [&] { return std::make_shared<engine::Context>(device); });
  return start(file, options, [&] { return opening.get(); });
}

std::shared_ptr<const MappedFile> open(const FileInMemory& file) {
  return std::make_shared<const MappedFile>(file.bytes, file.owner);
}

}  // namespace

std::string_view version() { return PUMICE_VERSION; }

std::string_view name_of(DeviceKind kind) {
  constexpr std::array<std::string_view, 5> names{"discrete", "integrated", "other", "software", "reference"};
  return names.at(static_cast<size_t>(kind));
}

std::string_view name_of(FaultKind kind) {
  constexpr std::array<std::string_view, 3> names{"wrong", "unstable", "overflow"};
  return names.at(static_cast<size_t>(kind));
}

Device::Device(const DeviceOptions& options) : context_(std::make_shared<engine::Context>(options)) {}

Device Device::adopt(const VulkanHandles& handles, const DeviceOptions& options) {
  return Device(std::make_shared<engine::Context>(options, &handles));
}

const DeviceInfo& Device::info() const { return context_->info(); }
bool Device::is_lost() const { return context_->is_lost(); }

Model Model::load(const std::string& path, const ModelOptions& options, const DeviceOptions& device) {
  return Model(start(MappedFile::open(path), options, device));
}

Model Model::load(const std::string& path, const ModelOptions& options, const Device& device) {
  return Model(start(MappedFile::open(path), options, [&] { return device.context_; }));
}

Model Model::load(const FileInMemory& file, const ModelOptions& options, const DeviceOptions& device) {
  return Model(start(open(file), options, device));
}

Model Model::load(const FileInMemory& file, const ModelOptions& options, const Device& device) {
  return Model(start(open(file), options, [&] { return device.context_; }));
}

Model::Model(std::shared_ptr<engine::Engine> engine) : engine_(std::move(engine)) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

std::vector<Tensor> Model::run(std::span<const Tensor> inputs) { return engine_->run(inputs); }
void Model::reset() { engine_->reset(); }

const std::vector<TensorSpec>& Model::inputs() const { return engine_->inputs(); }
const std::vector<TensorSpec>& Model::outputs() const { return engine_->outputs(); }
const std::string& Model::input_structure() const { return engine_->graph().input_structure; }
const std::string& Model::output_structure() const { return engine_->graph().output_structure; }
const DeviceInfo& Model::device() const { return engine_->context()->info(); }
Device Model::shared_device() const { return Device(engine_->context()); }

std::vector<Tensor> Model::sample_inputs(const InputShapes& shapes) const {
  return engine::sample_inputs(engine_->graph(), shapes);
}

Summary Model::summary(const InputShapes& shapes) { return engine_->summary(shapes); }
Profile Model::profile(std::span<const Tensor> inputs, int repeats) { return engine_->profile(inputs, repeats); }
void Model::tune(std::span<const Tensor> inputs) { engine_->tune(inputs); }

CheckReport Model::check(std::span<const Tensor> inputs, const CheckOptions& options) {
  return engine_->check(inputs, options);
}

}  // namespace pumice

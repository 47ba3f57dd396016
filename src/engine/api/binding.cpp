// The public `Binding`, over the engine.
#include "pumice/binding.h"

#include "engine/engine.h"
#include "engine/execution/bound_run.h"

namespace pumice {

Binding Model::bind(std::vector<DeviceTensor> inputs, Residence outputs) {
  const engine::DeviceCall call(*engine_->runtime());
  return {engine_, engine_->bind(shared_device(), std::move(inputs), std::nullopt, outputs)};
}

Binding Model::bind(std::vector<DeviceTensor> inputs, std::vector<DeviceTensor> outputs) {
  const engine::DeviceCall call(*engine_->runtime());
  return {engine_, engine_->bind(shared_device(), std::move(inputs), std::move(outputs), Residence::mapped)};
}

Binding::Binding(std::shared_ptr<engine::Engine> engine, std::unique_ptr<engine::BoundRun> run)
    : engine_(std::move(engine)), run_(std::move(run)) {}

Binding::Binding(Binding&& other) noexcept = default;

Binding& Binding::operator=(Binding&& other) noexcept {
  Binding taken(std::move(other));
  std::swap(engine_, taken.engine_);
  std::swap(run_, taken.run_);
  return *this;
}

Binding::~Binding() {
  if (!run_) return;
  if (engine_->runtime()->is_inherited()) {
    [[maybe_unused]] const engine::BoundRun* left_to_the_parent = run_.release();
    return;
  }
  const HostCall call;
  engine_->release(*run_);
  run_.reset();
}

const std::vector<DeviceTensor>& Binding::inputs() const { return run_->inputs(); }
const std::vector<DeviceTensor>& Binding::outputs() const { return run_->outputs(); }
std::vector<std::vector<int64_t>> Binding::output_shapes() const { return run_->output_shapes(); }

void Binding::run() {
  const engine::DeviceCall call(*engine_->runtime());
  run_->wait();
  engine_->submit(*run_, vulkan::Pace::cancellable);
  run_->wait();
}

void Binding::start() {
  const engine::DeviceCall call(*engine_->runtime());
  run_->wait();
  engine_->submit(*run_, vulkan::Pace::at_once);
}

bool Binding::is_done() const {
  const HostCall call;
  return engine_->runtime()->is_inherited() || run_->is_done();
}

void Binding::wait() {
  const engine::DeviceCall call(*engine_->runtime());
  run_->wait();
}

}  // namespace pumice

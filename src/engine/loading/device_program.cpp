#include "engine/loading/device_program.h"

#include <algorithm>
#include <future>

#include "engine/execution/shared_state.h"
#include "engine/loading/plan_report.h"

namespace pumice::engine {

vulkan::Patience patience_for(const ModelOptions& options, const DeviceInfo& device) {
  vulkan::Patience patience{options.timeout, options.cancelled};
  if (!patience.timeout && device.kind != DeviceKind::software) patience.timeout = std::chrono::minutes(1);
  return patience;
}

DeviceProgram::DeviceProgram(const Graph& graph, Runtime& runtime, const Settings& settings, uint64_t* model_bytes,
                             std::function<void()> before_growth)
    : runtime_(runtime),
      settings_(settings),
      shared_state_(graph.states.empty() ? nullptr : settings.shared_state),
      patience_(patience_for(settings.model, runtime.info())),
      builder_(graph, runtime, settings),
      workspace_(runtime.device(), settings.always_stage),
      budget_(settings.model, model_bytes),
      before_growth_(std::move(before_growth)) {
  workspace_.borrow(plan::Arena::weights, builder_.loan().buffers);
}

void DeviceProgram::build(const std::function<PlanInstance&()>& get_instance) {
  Progress progress(settings_.model);
  std::future<void> uploading;
  const auto start_uploading = [&] {
    if (uploading.valid() || has_weights_) return;
    progress.expect(builder_.residents().weights.size());
    uploading = std::async(std::launch::async | std::launch::deferred, [&] { upload_weights(progress); });
  };
  // Under a limit nothing is allocated until the plan is known to fit.
  if (settings_.model.memory_limit == 0) start_uploading();
  PlanInstance& instance = get_instance();
  if (settings_.model.memory_limit != 0) summary_within_limit(instance.plan);
  start_uploading();
  instance.pipelines.clear();
  bool is_built = builder_.build(instance, patience_, progress);
  if (uploading.valid()) uploading.get();
  while (!is_built) {
    PlanInstance next = builder_.instantiate(instance.symbols, instance.forced);
    is_built = builder_.build(next, patience_, progress);
    instance = std::move(next);
  }
}

void DeviceProgram::upload_weights(Progress& progress) {
  const Stopwatch uploading;
  const plan::Residents& residents = builder_.residents();
  if (!residents.weights.empty()) settings_.require_unchanged_file();
  workspace_.fill(plan::Arena::weights, residents.weight_buffers, residents.weights, patience_, [&] {
    progress.step();
    settings_.require_unchanged_file();
  });
  has_weights_ = true;
  builder_.offer_weights(workspace_.buffers(plan::Arena::weights));
  runtime_.log()(LogLevel::debug, "uploaded {} parts of weights in {:.1f} ms", residents.weights.size(),
                 uploading.milliseconds());
}

void DeviceProgram::drop_state() {
  has_state_ = false;
  if (shared_state_ != nullptr) shared_state_->reset();
}

bool DeviceProgram::has_state() const {
  return has_state_ && (shared_state_ == nullptr || shared_state_->is_on_device());
}

void DeviceProgram::fill_state() {
  if (!has_state_) fill_own_states(workspace_, builder_.residents(), shared_state_, patience_);
  has_state_ = true;
  if (!has_state()) shared_state_->on_device(builder_.residents(), patience_);
}

Summary DeviceProgram::summary_within_limit(const plan::Plan& plan) const {
  Summary summary = summarize(plan);
  summary.weight_bytes -= builder_.loan().unused_bytes;
  summary.staging_bytes = workspace_.staging_bytes(plan);
  budget_.require(plan, total_bytes(summary));
  return summary;
}

void DeviceProgram::make_room(const plan::Plan& plan, const plan::Plan& room) {
  if (workspace_.fits(room) && budget_.has_claim()) return;
  const uint64_t bytes = total_bytes(summary_within_limit(plan));
  before_growth_();
  workspace_.grow(room, settings_.model.memory_limit != 0, patience_);
  budget_.claim(bytes);
}

vulkan::RecordOptions DeviceProgram::record_options(vulkan::Timing timing) const {
  return {timing, settings_.poison, settings_.submission_flops};
}

std::unique_ptr<vulkan::Recording> DeviceProgram::record(const plan::Plan& plan, const vulkan::PipelineSet& pipelines,
                                                         vulkan::Timing timing) {
  make_room(plan, plan);
  return std::make_unique<vulkan::Recording>(runtime_.device(), plan,
                                             vulkan::IoBindings(plan, workspace_, least_streamed_bytes), pipelines,
                                             record_options(timing));
}

std::unique_ptr<vulkan::Recording> DeviceProgram::record(const PlanInstance& instance, const Endpoints& endpoints,
                                                         int rounds) {
  const plan::Plan& plan = instance.plan;
  plan::Plan room{plan.buffers};
  if (vulkan::can_bind_each_tensor(plan)) {
    for (const plan::Arena arena : {plan::Arena::inputs, plan::Arena::outputs})
      std::ranges::fill(room.buffers.at(static_cast<size_t>(arena)), plan::alignment);
  }
  summary_within_limit(plan);
  make_room(plan, room);
  vulkan::RecordOptions options = record_options(vulkan::Timing::none);
  options.rounds = rounds;
  return std::make_unique<vulkan::Recording>(runtime_.device(), plan, vulkan::IoBindings(plan, workspace_, endpoints),
                                             instance.pipelines, options);
}

}  // namespace pumice::engine

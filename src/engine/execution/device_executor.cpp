#include "engine/execution/device_executor.h"

#include <algorithm>
#include <future>

#include "base/error.h"
#include "engine/checking/locate.h"
#include "engine/loading/plan_report.h"
#include "engine/execution/shared_state.h"
#include "engine/tuning/tuner.h"

namespace pumice::engine {
namespace {

/// Enough for every length of a typical text encoder.
constexpr size_t most_cached_plans = 512;

/// The median of each interval over `repeats` replays, after one to warm up.
std::vector<double> median_intervals(vulkan::Recording& recording, const vulkan::Patience& patience, int repeats) {
  recording.replay(patience);
  std::vector<std::vector<double>> samples(recording.intervals().size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    recording.replay(patience);
    const std::vector<double> intervals = recording.intervals();
    for (size_t i = 0; i < intervals.size(); ++i) samples[i].push_back(intervals[i]);
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

}  // namespace

vulkan::Patience patience_for(const ModelOptions& options, const DeviceInfo& device) {
  vulkan::Patience patience{options.timeout, options.cancelled};
  if (!patience.timeout && device.kind != DeviceKind::software) patience.timeout = std::chrono::minutes(1);
  return patience;
}

DeviceExecutor::DeviceExecutor(const Graph& graph, Runtime& runtime, const Settings& settings, uint64_t* model_bytes)
    : graph_(graph),
      runtime_(runtime),
      settings_(settings),
      // A segment's graph has no states.
      shared_state_(graph.states.empty() ? nullptr : settings.shared_state),
      patience_(patience_for(settings.model, runtime.info())),
      builder_(graph, runtime, settings),
      workspace_(runtime.device(), settings.always_stage),
      model_bytes_(model_bytes != nullptr ? model_bytes : &own_bytes_),
      output_pools_(graph.outputs.size()) {
  workspace_.borrow(plan::Arena::weights, builder_.loan().buffers);
}

DeviceExecutor::Entry& DeviceExecutor::entry_for(const SymbolValues& symbols) {
  if (const auto found = by_symbols_.find(symbols); found != by_symbols_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    return entries_.front();
  }
  if (entries_.size() == most_cached_plans) {
    by_symbols_.erase(entries_.back().instance.symbols);
    entries_.pop_back();
  }
  entries_.push_front({builder_.instantiate(symbols)});
  by_symbols_[symbols] = entries_.begin();
  return entries_.front();
}

DeviceExecutor::Entry& DeviceExecutor::ready(const SymbolValues& symbols) {
  settle();
  const auto found = by_symbols_.find(symbols);
  if (found == by_symbols_.end() || !found->second->is_built) {
    build([&]() -> PlanInstance& { return entry_for(symbols).instance; });
    entries_.front().is_built = true;
  }
  Entry& entry = entry_for(symbols);
  if (!has_state_) fill_own_state();
  if (shared_state_ != nullptr && !shared_state_->is_on_device())
    shared_state_->on_device(builder_.residents(), patience_);
  if (!entry.recording) {
    const Stopwatch recording;
    make_room(entry.instance.plan);
    entry.recording = record(entry.instance, vulkan::Timing::none);
    runtime_.log()(LogLevel::debug, "allocated and recorded in {:.1f} ms", recording.milliseconds());
  }
  return entry;
}

void DeviceExecutor::build(const std::function<PlanInstance&()>& get_instance) {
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
  require_memory(instance.plan);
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

void DeviceExecutor::upload_weights(Progress& progress) {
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

void DeviceExecutor::reset() {
  has_state_ = false;
  if (shared_state_ != nullptr) shared_state_->reset();
  if (!has_weights_) return;
  settle();
  fill_own_state();
}

void DeviceExecutor::fill_own_state() {
  const plan::Residents& residents = builder_.residents();
  std::span<const plan::Upload> uploads = residents.states;
  if (shared_state_ != nullptr) {
    const std::vector<vulkan::Buffer>& shared = shared_state_->on_device(residents, patience_);
    if (workspace_.buffers(plan::Arena::state).empty()) workspace_.borrow(plan::Arena::state, shared);
    uploads = uploads.subspan(settings_.shared_states);
  }
  workspace_.fill(plan::Arena::state, residents.state_buffers, uploads, patience_, [] {});
  has_state_ = true;
}

Summary DeviceExecutor::summary_of(const plan::Plan& plan) const {
  Summary summary = summarize(plan);
  summary.weight_bytes -= builder_.loan().unused_bytes;
  return summary;
}

void DeviceExecutor::require_memory(const plan::Plan& plan) const {
  const uint64_t limit = settings_.model.memory_limit;
  if (limit == 0) return;
  const uint64_t needed = *model_bytes_ - own_bytes_ + total_bytes(summary_of(plan));
  if (needed <= limit) return;
  fail(ErrorKind::out_of_memory, "the model needs {} of device memory, and the limit is {}: {}. Raise the limit{}",
       describe_bytes(needed), describe_bytes(limit), describe_memory(plan),
       settings_.model.precision == Precision::fp16 ? " or use smaller inputs" : ", or use fp16 or smaller inputs");
}

void DeviceExecutor::make_room(const plan::Plan& plan) {
  if (workspace_.fits(plan) && own_bytes_ > 0) return;
  require_memory(plan);
  forget_recordings();
  workspace_.grow(plan, settings_.model.memory_limit != 0, patience_);
  const uint64_t others = *model_bytes_ - own_bytes_;
  own_bytes_ = total_bytes(summary_of(plan));
  *model_bytes_ = others + own_bytes_;
}

vulkan::RecordOptions DeviceExecutor::record_options(vulkan::Timing timing) const {
  return {timing, settings_.poison, settings_.submission_flops};
}

std::unique_ptr<vulkan::Recording> DeviceExecutor::record(const PlanInstance& instance, vulkan::Timing timing) {
  return std::make_unique<vulkan::Recording>(runtime_.device(), instance.plan, vulkan::IoBindings(instance.plan, workspace_),
                                             instance.pipelines, record_options(timing));
}

void DeviceExecutor::forget_recordings() {
  for (Entry& entry : entries_) entry.recording.reset();
  for (BoundRun* run : std::exchange(bound_runs_, {})) run->forget_recording();
}

void DeviceExecutor::settle() {
  for (BoundRun* run : bound_runs_) run->settle();
  if (!is_unsettled_) return;
  for (Entry& entry : entries_) {
    if (entry.recording) entry.recording->settle(patience_);
  }
  is_unsettled_ = false;
}

void DeviceExecutor::write_inputs(const plan::Plan& plan, std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const plan::Region& region = plan.inputs[i].region;
    if (region.size == 0) continue;
    ensure(inputs[i].byte_count() <= region.size, "an input fits its region");
    copier_.copy(workspace_.host_buffer(region).mapped() + region.offset, inputs[i].data(), inputs[i].byte_count());
  }
}

std::vector<Tensor> DeviceExecutor::read_outputs(const plan::Plan& plan) {
  const auto bytes_of = [&](const plan::Region& region) {
    const vulkan::Buffer& buffer = workspace_.host_buffer(region);
    buffer.invalidate();
    return buffer.mapped() + region.offset;
  };
  const size_t count = graph_.outputs.size();
  for (size_t i = 0; i < graph_.checks.size(); ++i) enforce(graph_.checks[i], bytes_of(plan.outputs[count + i].region));
  std::vector<Tensor> outputs;
  outputs.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const plan::Transfer& transfer = plan.outputs[i];
    Tensor& output = outputs.emplace_back(output_pools_[i].take(transfer.dtype, transfer.shape, transfer.region.size));
    if (output.byte_count() > 0) copier_.copy(output.data(), bytes_of(transfer.region), output.byte_count());
  }
  return outputs;
}

std::vector<Tensor> DeviceExecutor::run(std::span<const Tensor> inputs, const SymbolValues& symbols) {
  Entry& entry = ready(symbols);
  write_inputs(entry.instance.plan, inputs);
  is_unsettled_ = true;
  entry.recording->replay(patience_);
  is_unsettled_ = false;
  return read_outputs(entry.instance.plan);
}

void DeviceExecutor::prepare(BoundRun& run) {
  const bool has_all_state = has_state_ && (shared_state_ == nullptr || shared_state_->is_on_device());
  if (run.is_recorded() && has_all_state && !is_unsettled_) return;
  const Entry& entry = ready(run.symbols());
  if (run.is_recorded()) return;
  bound_runs_.reserve(bound_runs_.size() + 1);
  run.record(entry.instance, workspace_, record_options(vulkan::Timing::none), patience_);
  bound_runs_.push_back(&run);
}

void DeviceExecutor::release(BoundRun& run) {
  run.forget_recording();
  std::erase(bound_runs_, &run);
}

Summary DeviceExecutor::summary(const SymbolValues& symbols) {
  const plan::Plan& plan = entry_for(symbols).instance.plan;
  require_memory(plan);
  Summary summary = summary_of(plan);
  summary.staging_bytes = workspace_.staging_bytes(plan);
  return summary;
}

Trial DeviceExecutor::try_out(std::span<const Tensor> inputs, const SymbolValues& symbols, const Choices& forced,
                              int repeats) {
  settle();
  PlanInstance instance = builder_.instantiate(symbols, forced);
  build([&]() -> PlanInstance& { return instance; });
  tried_pipelines_.insert(instance.pipelines.begin(), instance.pipelines.end());
  make_room(instance.plan);
  reset();
  write_inputs(instance.plan, inputs);
  const auto whole = record(instance, vulkan::Timing::whole);
  whole->replay(patience_);
  Trial trial{instance.offers, read_outputs(instance.plan), {summarize(instance.plan).dispatches}};
  if (repeats == 0) return trial;
  // An idle GPU takes a while to raise its clocks.
  constexpr double warm_up_ms = 50;
  for (const Stopwatch warming; warming.milliseconds() + whole->intervals()[0] < warm_up_ms;) whole->replay(patience_);
  trial.profile.gpu_ms = median_intervals(*whole, patience_, repeats)[0];
  const std::vector<double> times = median_intervals(*record(instance, vulkan::Timing::each), patience_, repeats);
  for (size_t i = 0; i < times.size(); ++i) trial.profile.dispatches[i].gpu_ms = times[i];
  return trial;
}

Profile DeviceExecutor::profile(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) {
  return try_out(inputs, symbols, {}, repeats).profile;
}

void DeviceExecutor::tune(std::span<const Tensor> inputs, const SymbolValues& symbols) {
  const Choices winners =
      find_fastest([&](const Choices& forced, int repeats) { return try_out(inputs, symbols, forced, repeats); },
                   settings_.model.precision, runtime_.log());
  runtime_.saved_choices().use(winners);
  forget_recordings();
  by_symbols_.clear();
  entries_.clear();
  prepare(symbols);
  tried_pipelines_.clear();
}

std::optional<Fault> DeviceExecutor::locate(std::span<const Tensor> inputs, const SymbolValues& symbols, int repeats) {
  using plan::Arena;
  ensure(!settings_.reuse_memory, "tensors outlive the run that a fault is sought in");
  Entry& entry = ready(symbols);
  const auto run_once = [&] {
    reset();
    Snapshot snapshot{.state_before = workspace_.download(Arena::state, patience_)};
    write_inputs(entry.instance.plan, inputs);
    entry.recording->replay(patience_);
    for (const Arena arena : {Arena::state, Arena::inputs, Arena::outputs, Arena::scratch}) {
      snapshot.after.at(static_cast<size_t>(arena)) = workspace_.download(arena, patience_);
    }
    return snapshot;
  };
  return locate_fault(
      {builder_.optimised_graph(), entry.instance.plan, builder_.steps(entry.instance), symbols, settings_.model.precision},
      run_once, repeats);
}

}  // namespace pumice::engine

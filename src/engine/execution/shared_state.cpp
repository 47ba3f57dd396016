#include "engine/execution/shared_state.h"

#include <algorithm>

#include "base/error.h"

namespace pumice::engine {
namespace {

std::vector<Tensor> initial_values(std::span<const StateSlot> slots) {
  std::vector<Tensor> values;
  for (const StateSlot& slot : slots) values.push_back(slot.initial);
  return values;
}

}  // namespace

SharedState::SharedState(std::span<const StateSlot> slots, std::shared_ptr<Runtime> runtime)
    : runtime_(std::move(runtime)), initial_(initial_values(slots)), on_host_(initial_) {}

bool SharedState::fits(std::span<const StateSlot> slots) const {
  return std::ranges::equal(slots, initial_, [](const StateSlot& slot, const Tensor& own) {
    return slot.initial.dtype() == own.dtype() && slot.initial.shape() == own.shape();
  });
}

const std::vector<vulkan::Buffer>& SharedState::on_device(const plan::Residents& residents,
                                                          const vulkan::Patience& patience) {
  if (!workspace_) {
    for (size_t i = 0; i < initial_.size(); ++i) regions_.push_back(residents.states.at(i).region);
    workspace_.emplace(runtime_->device(), false);
  }
  for (size_t i = 0; i < regions_.size(); ++i) {
    const plan::Region& own = residents.states.at(i).region;
    ensure(own.buffer == regions_[i].buffer && own.offset == regions_[i].offset && own.size == regions_[i].size &&
               own.size >= initial_[i].byte_count(),
           "methods lay out their shared state alike, in its own dtypes");
  }
  if (on_host_) {
    std::vector<plan::Upload> uploads;
    for (const Tensor& value : *on_host_) uploads.push_back({regions_[uploads.size()], [&value] { return value; }});
    const auto sizes = std::span(residents.state_buffers).first(regions_.back().buffer + 1);
    workspace_->fill(plan::Arena::state, sizes, uploads, patience, [] {});
    on_host_.reset();
  }
  return workspace_->buffers(plan::Arena::state);
}

void fill_own_states(vulkan::Workspace& workspace, const plan::Residents& residents, SharedState* shared,
                     const vulkan::Patience& patience) {
  std::span<const plan::Upload> uploads = residents.states;
  if (shared != nullptr) {
    const std::vector<vulkan::Buffer>& buffers = shared->on_device(residents, patience);
    if (workspace.buffers(plan::Arena::state).empty()) workspace.borrow(plan::Arena::state, buffers);
    uploads = uploads.subspan(shared->count());
  }
  workspace.fill(plan::Arena::state, residents.state_buffers, uploads, patience, [] {});
}

HostState::HostState(const Graph& graph, SharedState* shared)
    : graph_(graph), shared_(shared), values_(initial_values(graph.states)) {}

void HostState::reset() {
  values_ = initial_values(graph_.states);
  if (shared_ != nullptr) shared_->reset();
}

std::vector<Tensor> HostState::read() {
  if (shared_ != nullptr) std::ranges::copy(shared_->on_host(), values_.begin());
  return values_;
}

void HostState::write(std::vector<Tensor> values) {
  values_ = std::move(values);
  if (shared_ == nullptr) return;
  std::vector<Tensor>& shared = shared_->on_host();
  std::copy_n(values_.begin(), shared.size(), shared.begin());
}

uint64_t HostState::byte_count() const {
  uint64_t total = 0;
  for (const Tensor& value : values_) total += value.byte_count();
  return total;
}

}  // namespace pumice::engine

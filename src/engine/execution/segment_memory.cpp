#include "engine/execution/segment_memory.h"

#include <algorithm>

#include "base/error.h"
#include "engine/execution/shared_state.h"
#include "engine/loading/device_program.h"
#include "plan/memory.h"
#include "reference/reference.h"

namespace pumice::engine {

using vulkan::Endpoint;

SegmentMemory::SegmentMemory(const Graph& graph, const Segmentation& segmentation, Runtime& runtime,
                             const Settings& settings, std::function<void()> before_growth)
    : graph_(graph),
      segmentation_(segmentation),
      runtime_(runtime),
      settings_(settings),
      patience_(patience_for(settings.model, runtime.info())),
      before_growth_(std::move(before_growth)),
      buffers_(segmentation.buffers.size()),
      reports_(segmentation.segments.size()) {
  for (const StateSlot& state : graph.states) {
    plan::append_state(states_, state.initial.byte_count(), settings.shared_states,
                       runtime.capabilities().max_buffer_bytes, [&state] { return state.initial; });
  }
}

uint64_t SegmentMemory::bytes_of(size_t buffer, const SymbolValues& symbols) const {
  const Node& node = graph_[segmentation_.buffers[buffer]];
  return Tensor::borrow(node.dtype, evaluate(node.shape, symbols), nullptr).byte_count();
}

Endpoint SegmentMemory::reserve(size_t buffer, const SymbolValues& symbols) {
  if (const size_t state = buffer - graph_.inputs.size(); state < graph_.states.size()) {
    const plan::Region& region = states_.states[state].region;
    return {{state_memory_.value().buffer(region).handle(), region.offset, plan::padded_size(region.size)}};
  }
  vulkan::Buffer& held = buffers_[buffer];
  if (const uint64_t bytes = plan::padded_size(std::max<uint64_t>(bytes_of(buffer, symbols), 1)); bytes > held.size()) {
    const uint64_t most = runtime_.capabilities().max_buffer_bytes;
    if (bytes > most)
      fail(ErrorKind::device, "a tensor takes {} bytes, and the device allocates at most {} at once", bytes, most);
    // Sizes that creep upwards should not allocate on every run.
    const uint64_t ample = settings_.model.memory_limit == 0 ? std::min(2 * held.size(), most) : 0;
    if (held.size() > 0) before_growth_();
    held = {};
    held = vulkan::Buffer(runtime_.device(), std::max(bytes, ample), vulkan::Memory::device);
  }
  return {{held.handle(), 0, held.size()}};
}

Endpoint SegmentMemory::report(size_t segment, size_t position) {
  vulkan::Buffer& buffer = reports_[segment];
  if (buffer.size() == 0) {
    const std::vector<NodeId>& nodes = segmentation_.segments[segment].reports;
    buffer = {runtime_.device(), nodes.size() * plan::alignment, vulkan::Memory::readback};
    // A stub device, which compiles kernels and runs none, then fails no assertion and leaves every loop.
    std::fill_n(buffer.mapped(), buffer.size(), std::byte{0});
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (std::ranges::count(graph_.checks, nodes[i], &Check::holds) > 0)
        buffer.mapped()[i * plan::alignment] = std::byte{1};
    }
    buffer.flush();
  }
  return {{buffer.handle(), position * plan::alignment, plan::alignment}};
}

int64_t SegmentMemory::read_report(size_t segment, size_t position) const {
  reports_[segment].invalidate();
  const DType dtype = graph_[segmentation_.segments[segment].reports[position]].dtype;
  const Tensor number = Tensor::borrow(dtype, {}, reports_[segment].mapped() + position * plan::alignment);
  return reference::convert(number, DType::i64).elements<int64_t>()[0];
}

void SegmentMemory::drop_state() {
  has_state_ = false;
  if (settings_.shared_state != nullptr) settings_.shared_state->reset();
}

void SegmentMemory::fill_state() {
  if (graph_.states.empty()) return;
  if (!state_memory_) state_memory_.emplace(runtime_.device(), false);
  if (settings_.shared_state != nullptr) settings_.shared_state->on_device(states_, patience_);
  if (!has_state_) fill_own_states(*state_memory_, states_, settings_.shared_state, patience_);
  has_state_ = true;
}

uint64_t SegmentMemory::state_bytes() const {
  uint64_t total = 0;
  for (const uint64_t size : states_.state_buffers) total += size;
  return total;
}

std::vector<Endpoint> SegmentMemory::stage(vulkan::Buffer& staging, vulkan::Memory kind,
                                           std::span<const size_t> buffers, const SymbolValues& symbols) {
  std::vector<Endpoint> ranges;
  uint64_t end = 0;
  for (const size_t buffer : buffers) {
    ranges.push_back({{VK_NULL_HANDLE, end, bytes_of(buffer, symbols)}});
    end += plan::padded_size(ranges.back().range.size);
  }
  if (end > staging.size()) staging = {runtime_.device(), end + (staging.size() > 0 ? end / 2 : 0), kind};
  for (Endpoint& endpoint : ranges) endpoint.range.buffer = staging.handle();
  return ranges;
}

void SegmentMemory::submit(std::optional<vulkan::Commands>& commands, const std::vector<vulkan::Copy>& copies) {
  if (!commands) commands.emplace(runtime_.device());
  commands->wait(patience_);
  commands->begin();
  commands->barrier(vulkan::Stage::all, vulkan::Stage::all);
  for (const auto& [from, to] : copies) commands->copy(from.buffer, from.offset, to.buffer, to.offset, from.size);
  commands->barrier(vulkan::Stage::all, vulkan::Stage::all);
  commands->end();
  commands->submit();
}

void SegmentMemory::write_inputs(std::span<const Tensor> inputs, const SymbolValues& symbols) {
  if (copying_in_) copying_in_->wait(patience_);
  std::vector<size_t> buffers;
  while (buffers.size() < inputs.size()) buffers.push_back(buffers.size());
  const std::vector<Endpoint> staged = stage(upload_, vulkan::Memory::staging, buffers, symbols);
  for (size_t i = 0; i < inputs.size(); ++i)
    std::copy_n(inputs[i].data(), inputs[i].byte_count(), upload_.mapped() + staged[i].range.offset);
  upload_.flush();
  write_inputs(staged, symbols);
}

void SegmentMemory::write_inputs(std::span<const Endpoint> inputs, const SymbolValues& symbols) {
  for (std::optional<vulkan::Commands>* commands : {&copying_in_, &copying_out_}) {
    if (*commands) (*commands)->wait(patience_);
  }
  std::vector<vulkan::Copy> copies;
  for (size_t i = 0; i < inputs.size(); ++i)
    copies.push_back(
        {{inputs[i].range.buffer, inputs[i].range.offset, bytes_of(i, symbols)}, reserve(i, symbols).range});
  submit(copying_in_, copies);
}

void SegmentMemory::copy_out(std::span<const size_t> buffers, std::span<const Endpoint> targets,
                             const SymbolValues& symbols) {
  std::vector<vulkan::Copy> copies;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const uint64_t bytes = bytes_of(buffers[i], symbols);
    if (bytes > targets[i].range.size) {
      fail(ErrorKind::invalid_argument,
           "output {} takes {} bytes in this run, and its tensor has {}; bind a larger one", i, bytes,
           targets[i].range.size);
    }
    const VulkanRange whole = reserve(buffers[i], symbols).range;
    copies.push_back({{whole.buffer, whole.offset, bytes}, targets[i].range});
  }
  submit(copying_out_, copies);
  copying_out_->wait(patience_);
}

std::vector<Tensor> SegmentMemory::download(std::span<const size_t> buffers, const SymbolValues& symbols) {
  const std::vector<Endpoint> staged = stage(readback_, vulkan::Memory::readback, buffers, symbols);
  copy_out(buffers, staged, symbols);
  readback_.invalidate();
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Node& node = graph_[segmentation_.buffers[buffers[i]]];
    tensors.push_back(copy_of(
        Tensor::borrow(node.dtype, evaluate(node.shape, symbols), readback_.mapped() + staged[i].range.offset)));
  }
  return tensors;
}

}  // namespace pumice::engine

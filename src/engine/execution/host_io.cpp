#include "engine/execution/host_io.h"

#include <algorithm>

#include "base/error.h"
#include "engine/execution/executor.h"

namespace pumice::engine {
namespace {

using vulkan::Stage;

/// Each submission leaves the bus idle for as long as half a megabyte would take.
constexpr uint64_t least_piece_bytes = uint64_t{3} << 20U;
constexpr uint64_t most_pieces = 6;
/// A caller who comes back sooner than this is running in a loop, and is likely to do so again.
constexpr double longest_gap_in_loop_ms = 1;

/// A forked child shares mapped memory with its parent. So a result that lives through a fork is never taken back.
std::shared_ptr<const void> lend(const std::shared_ptr<const void>& block) {
  return {new std::shared_ptr(block), [children = child_count()](const std::shared_ptr<const void>* loan) {
            if (children == child_count()) delete loan;
          }};
}

}  // namespace

HostIo::HostIo(const Graph& graph, Runtime& runtime, const ModelOptions& options, DeviceProgram& program)
    : graph_(graph),
      runtime_(runtime),
      program_(program),
      // A result may outlive the program's own device, and what the caller keeps cannot be held to a limit.
      has_pools_(!runtime.is_adopted() && options.memory_limit == 0),
      may_spin_(runtime.capabilities().family.polls_fences && std::thread::hardware_concurrency() >= 8),
      pools_(graph.outputs.size()) {}

void HostIo::start(const plan::Plan& plan, vulkan::Recording& recording, std::span<const Tensor> inputs) {
  settle();
  for (size_t i = 0; i < inputs.size(); ++i) write_input(plan.inputs[i], inputs[i]);
  // The run overwrites these. A stub device, which compiles kernels and runs none, then fails no assertion.
  for (size_t i = 0; i < graph_.checks.size(); ++i) {
    const plan::Region& region = plan.outputs[graph_.outputs.size() + i].region;
    const vulkan::Buffer& buffer = program_.workspace().host_buffer(region);
    buffer.mapped()[region.offset] = std::byte{1};
    buffer.flush();
  }
  recording.submit(program_.patience(), vulkan::Pace::cancellable);
}

void HostIo::execute(const plan::Plan& plan, vulkan::Recording& recording, std::span<const Tensor> inputs) {
  start(plan, recording, inputs);
  recording.settle(program_.patience());
  settle();
}

std::vector<Tensor> HostIo::run(const plan::Plan& plan, vulkan::Recording& recording, std::span<const Tensor> inputs) {
  copier_.set_spinning(may_spin_ && since_last_run_.milliseconds() < longest_gap_in_loop_ms);
  start(plan, recording, inputs);
  const Blocks blocks = fetch_outputs(plan);
  recording.settle(program_.patience());
  settle();
  std::vector<Tensor> outputs = read_outputs(plan, blocks);
  since_last_run_ = {};
  return outputs;
}

void HostIo::settle() {
  for (; submitted_ > 0; --submitted_) submissions_[submitted_ - 1].wait(program_.patience());
}

void HostIo::submit(const std::function<void(vulkan::Commands&)>& record) {
  if (submitted_ == submissions_.size()) submissions_.emplace_back(runtime_.device());
  vulkan::Commands& commands = submissions_[submitted_];
  commands.begin();
  record(commands);
  commands.end();
  commands.submit();
  ++submitted_;
}

void HostIo::write_input(const plan::Transfer& transfer, const Tensor& input) {
  const plan::Region& region = transfer.region;
  const bool rounds = transfer.dtype == DType::f16 && input.dtype() == DType::f32;
  if (region.size == 0) return;
  ensure(input.byte_count() == (rounds ? 2 : 1) * region.size, "an input fills its region");
  const vulkan::Buffer& host = program_.workspace().host_buffer(region);
  const vulkan::Buffer& device = program_.workspace().buffer(region);
  const bool is_streamed = &host != &device && region.size >= least_streamed_bytes;
  uint64_t sent = 0;
  copier_.copy({host.mapped() + region.offset, input.data(), region.size, rounds}, [&](uint64_t ready) {
    const bool is_last = ready == region.size;
    if (!is_streamed || (!is_last && ready - sent < std::max(least_piece_bytes, region.size / most_pieces))) return;
    submit([&](vulkan::Commands& commands) {
      commands.copy(host.handle(), region.offset + sent, device.handle(), region.offset + sent, ready - sent);
      if (is_last) commands.barrier(Stage::copies, Stage::kernels);
    });
    sent = ready;
  });
}

std::shared_ptr<const HostIo::Block> HostIo::take_block(Blocks& pool, uint64_t size) {
  const auto is_free = [](const auto& block) { return block.use_count() == 1; };
  const auto fitting =
      std::ranges::find_if(pool, [&](const auto& block) { return is_free(block) && block->buffer.size() >= size; });
  // Orders the device's writes after the last reads of the thread that let go.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (fitting != pool.end()) return *fitting;
  // Sizes that creep upwards should not allocate on every run.
  if (std::erase_if(pool, is_free) > 0)
    size = std::max(size, std::min(size + size / 2, runtime_.capabilities().max_buffer_bytes));
  if (pool.size() == most_pooled_blocks) return nullptr;
  try {
    return pool.emplace_back(make_process_bound<Block>(
        Block{runtime_.shared_from_this(), {runtime_.device(), size, vulkan::Memory::readback}}));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
    return nullptr;
  }
}

HostIo::Blocks HostIo::fetch_outputs(const plan::Plan& plan) {
  Blocks blocks(graph_.outputs.size());
  std::vector<vulkan::Copy> copies;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const plan::Region& region = plan.outputs[i].region;
    if (region.size < least_streamed_bytes) continue;
    const vulkan::Buffer& host = program_.workspace().host_buffer(region);
    const VulkanRange from{program_.workspace().buffer(region).handle(), region.offset, region.size};
    blocks[i] = has_pools_ ? take_block(pools_[i], region.size) : nullptr;
    if (blocks[i]) {
      // What the last owner wrote must not leave the host's cache later, on top of the result.
      blocks[i]->buffer.flush();
      copies.push_back({from, {blocks[i]->buffer.handle(), 0, region.size}});
    } else if (host.handle() != from.buffer) {
      copies.push_back({from, {host.handle(), region.offset, region.size}});
    }
  }
  if (copies.empty()) return blocks;
  submit([&](vulkan::Commands& commands) {
    commands.barrier(Stage::kernels, Stage::copies);
    for (const auto& [from, to] : copies) commands.copy(from.buffer, from.offset, to.buffer, to.offset, to.size);
    commands.barrier(Stage::copies, Stage::host);
  });
  return blocks;
}

std::vector<Tensor> HostIo::read_outputs(const plan::Plan& plan, const Blocks& blocks) {
  const auto bytes_of = [&](const plan::Region& region) {
    const vulkan::Buffer& buffer = program_.workspace().host_buffer(region);
    buffer.invalidate();
    return buffer.mapped() + region.offset;
  };
  const size_t count = graph_.outputs.size();
  for (size_t i = 0; i < graph_.checks.size(); ++i) enforce(graph_.checks[i], bytes_of(plan.outputs[count + i].region));
  std::vector<Tensor> outputs;
  outputs.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const plan::Transfer& transfer = plan.outputs[i];
    if (blocks[i]) {
      blocks[i]->buffer.invalidate();
      outputs.push_back(Tensor::borrow(transfer.dtype, transfer.shape, blocks[i]->buffer.mapped(), lend(blocks[i])));
      continue;
    }
    Tensor& output = outputs.emplace_back(Tensor::uninitialized(transfer.dtype, transfer.shape));
    if (output.byte_count() > 0) copier_.copy({output.data(), bytes_of(transfer.region), output.byte_count()});
  }
  return outputs;
}

}  // namespace pumice::engine

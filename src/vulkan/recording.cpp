#include "vulkan/recording.h"

#include <algorithm>

#include "base/error.h"
#include "base/lifetime.h"

namespace pumice::vulkan {
namespace {

using plan::Arena;

/// NaN as a float32, as two float16 and as two bfloat16.
constexpr uint32_t poison_word = 0xffffffffU;

std::pair<VkFormat, uint64_t> format_and_bytes(shader::TexelFormat format) {
  using enum shader::TexelFormat;
  if (format == word) return {VK_FORMAT_R32_UINT, 4};
  if (format == two_words) return {VK_FORMAT_R32G32_UINT, 8};
  if (format == four_words) return {VK_FORMAT_R32G32B32A32_UINT, 16};
  return {VK_FORMAT_R16G16B16A16_SFLOAT, 8};
}

/// In floating-point operations, at the ratio of arithmetic to bandwidth that GPUs typically have.
double cost_of(const plan::Dispatch& dispatch) { return std::max(dispatch.flops, 20 * dispatch.bytes); }

void record_copies(Commands& commands, const std::vector<Copy>& copies) {
  for (const auto& [from, to] : copies) commands.copy(from.buffer, from.offset, to.buffer, to.offset, to.size);
}

}  // namespace

Recording::Recording(Device& device, const plan::Plan& plan, const IoBindings& io_bindings,
                     const PipelineSet& pipelines, const RecordOptions& options)
    : device_(device) {
  create_pools(plan, options.timing);
  std::vector<VkDescriptorSet> sets;
  for (const plan::Dispatch& dispatch : plan.dispatches)
    sets.push_back(bind(dispatch, io_bindings, *pipelines.at(dispatch.module->hash)));
  budget_ = options.submission_flops > 0 ? options.submission_flops : device.adapter().capabilities.submission_flops();
  start_submission();
  if (timestamp_count_ > 0)
    device_.api().vkCmdResetQueryPool(submissions_.back().handle(), timestamps_.get(), 0, timestamp_count_);
  if (options.timing == Timing::whole) stamp();
  if (io_bindings.has_endpoints()) submissions_.back().barrier(Stage::all, Stage::all);
  for (int round = 0; round < options.rounds; ++round) {
    record_start(io_bindings, options);
    for (size_t i = 0; i < sets.size(); ++i) {
      const plan::Dispatch& dispatch = plan.dispatches[i];
      for (uint32_t repeat = 0; repeat < dispatch.repeats; ++repeat) {
        spend(cost_of(dispatch) / dispatch.repeats);
        if (repeat > 0 || (dispatch.barrier_before && options.timing != Timing::each))
          submissions_.back().barrier(Stage::kernels, Stage::kernels);
        record_dispatch(dispatch, repeat, sets[i], *pipelines.at(dispatch.module->hash));
      }
      if (options.timing != Timing::each) continue;
      submissions_.back().barrier(Stage::kernels, Stage::kernels);
      stamp();
    }
    // A barrier that includes the host costs several dispatches.
    const bool only_kernels =
        io_bindings.copies_before().empty() && io_bindings.copies_after().empty() && !options.poison;
    round + 1 < options.rounds&& only_kernels ? submissions_.back().barrier(Stage::kernels, Stage::kernels)
                                              : record_end(io_bindings);
  }
  if (options.timing == Timing::whole) stamp();
  submissions_.back().end();
}

void Recording::spend(double flops) {
  if (spent_ > 0 && spent_ + flops > budget_) {
    start_submission();
    spent_ = 0;
  }
  spent_ += flops;
}

void Recording::create_pools(const plan::Plan& plan, Timing timing) {
  const DeviceApi& api = device_.api();
  const auto dispatches = static_cast<uint32_t>(plan.dispatches.size());
  std::array<VkDescriptorPoolSize, 2> sizes{
      {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}, {VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER, 1}}};
  for (const plan::Dispatch& dispatch : plan.dispatches) {
    sizes[0].descriptorCount += dispatch.module->binding_count;
    sizes[1].descriptorCount += static_cast<uint32_t>(dispatch.module->texel_views.size());
  }
  const VkDescriptorPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                        .maxSets = std::max(dispatches, 1U),
                                        .poolSizeCount = static_cast<uint32_t>(sizes.size()),
                                        .pPoolSizes = sizes.data()};
  descriptors_ = device_.create(api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool, pool, "create descriptors");
  if (timing == Timing::none) return;
  if (device_.adapter().timestamp_bits == 0)
    fail(ErrorKind::device, "this device has no timestamps to time kernels by");
  timestamp_count_ = 1 + (timing == Timing::each ? dispatches : 1);
  const VkQueryPoolCreateInfo queries{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                      .queryCount = timestamp_count_};
  timestamps_ = device_.create(api.vkCreateQueryPool, api.vkDestroyQueryPool, queries, "create timestamps");
}

void Recording::start_submission() {
  if (!submissions_.empty()) submissions_.back().end();
  submissions_.emplace_back(device_).begin();
  bound_ = nullptr;
}

void Recording::stamp() {
  device_.api().vkCmdWriteTimestamp(submissions_.back().handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                    timestamps_.get(), next_timestamp_++);
  if (device_.adapter().defers_timestamps) start_submission();
}

void Recording::record_start(const IoBindings& io_bindings, const RecordOptions& options) {
  Commands& commands = submissions_.back();
  if (options.poison) {
    for (const Arena arena : {Arena::scratch, Arena::outputs}) {
      for (const Buffer& buffer : io_bindings.workspace().buffers(arena)) commands.fill(buffer, poison_word);
    }
  }
  record_copies(commands, io_bindings.copies_before());
  if (!io_bindings.copies_before().empty() || options.poison) commands.barrier(Stage::copies, Stage::kernels);
  if (options.timing == Timing::each) stamp();
}

VkDescriptorSet Recording::bind(const plan::Dispatch& dispatch, const IoBindings& io_bindings,
                                const Pipeline& pipeline) {
  const DeviceApi& api = device_.api();
  const VkDescriptorSetAllocateInfo allocation{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                               .descriptorPool = descriptors_.get(),
                                               .descriptorSetCount = 1,
                                               .pSetLayouts = &pipeline.set_layout.get()};
  VkDescriptorSet set = VK_NULL_HANDLE;
  device_.check(api.vkAllocateDescriptorSets(device_.handle(), &allocation, &set), "allocate descriptors");
  std::vector<VkDescriptorBufferInfo> ranges(dispatch.bindings.size());
  std::vector<VkWriteDescriptorSet> writes(ranges.size());
  for (uint32_t i = 0; i < ranges.size(); ++i) {
    const VulkanRange range = io_bindings.locate(dispatch.bindings[i]);
    // Vulkan has no empty range, and every buffer holds at least one word.
    ranges[i] = {range.buffer, range.size > 0 ? range.offset : 0, std::max<uint64_t>(range.size, 4)};
    writes[i] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                 .dstSet = set,
                 .dstBinding = i,
                 .descriptorCount = 1,
                 .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                 .pBufferInfo = &ranges[i]};
  }
  for (const shader::TexelView& view : dispatch.module->texel_views) {
    const VkDescriptorBufferInfo& range = ranges.at(view.binding);
    const auto [format, bytes] = format_and_bytes(view.format);
    const VkBufferViewCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_VIEW_CREATE_INFO,
                                      .buffer = range.buffer,
                                      .format = format,
                                      .offset = range.offset,
                                      .range = std::max(range.range / bytes, uint64_t{1}) * bytes};
    texel_views_.push_back(
        device_.create(api.vkCreateBufferView, api.vkDestroyBufferView, info, "view a buffer as texels"));
    writes.push_back({.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                      .dstSet = set,
                      .dstBinding = static_cast<uint32_t>(writes.size()),
                      .descriptorCount = 1,
                      .descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER,
                      .pTexelBufferView = &texel_views_.back().get()});
  }
  api.vkUpdateDescriptorSets(device_.handle(), static_cast<uint32_t>(writes.size()), writes.data(), 0, nullptr);
  return set;
}

void Recording::record_dispatch(const plan::Dispatch& dispatch, uint32_t repeat, VkDescriptorSet set,
                                const Pipeline& pipeline) {
  const auto [x, y, z] = dispatch.groups;
  // Some drivers lose the device, or later writes, on an empty launch.
  if (x == 0 || y == 0 || z == 0) return;
  const DeviceApi& api = device_.api();
  VkCommandBuffer commands = submissions_.back().handle();
  const bool is_new = std::exchange(bound_, &pipeline) != &pipeline;
  if (is_new) api.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle.get());
  if (is_new || repeat == 0)
    api.vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout.get(), 0, 1, &set, 0,
                                nullptr);
  if (const uint32_t count = dispatch.module->push_constant_count; count > 0) {
    std::vector<uint32_t> words = dispatch.push_constants;
    if (dispatch.repeat_word) words[*dispatch.repeat_word] = repeat;
    api.vkCmdPushConstants(commands, pipeline.layout.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0, count * 4, words.data());
  }
  api.vkCmdDispatch(commands, x, y, z);
}

void Recording::record_end(const IoBindings& io_bindings) {
  Commands& commands = submissions_.back();
  const bool copies = !io_bindings.copies_after().empty();
  if (copies) commands.barrier(Stage::kernels, Stage::copies);
  record_copies(commands, io_bindings.copies_after());
  if (io_bindings.has_endpoints()) {
    commands.barrier(Stage::all, Stage::all);
  } else {
    if (copies) commands.barrier(Stage::copies, Stage::host);
    const auto& outputs = io_bindings.workspace().buffers(Arena::outputs);
    if (std::any_of(outputs.begin(), outputs.end(), [](const Buffer& buffer) { return buffer.mapped() != nullptr; })) {
      commands.barrier(Stage::kernels, Stage::host);
    }
  }
}

void Recording::replay(const Patience& patience) {
  submit(patience, Pace::cancellable);
  settle(patience);
}

void Recording::submit(const Patience& patience, Pace pace) {
  for (size_t i = 0; i < submissions_.size(); ++i) {
    if (pace == Pace::cancellable && i >= 2) submissions_[i - 2].wait(patience);
    if (is_stopping()) {
      // The driver's own threads must be idle too.
      settle(patience);
      throw_if_stopping();
    }
    if (pace == Pace::cancellable || i == 0) patience.throw_if_cancelled();
    submissions_[i].submit();
  }
}

bool Recording::is_done() const {
  return std::all_of(submissions_.begin(), submissions_.end(), [](const Commands& item) { return item.is_done(); });
}

void Recording::settle(const Patience& patience) {
  for (Commands& commands : submissions_) commands.wait(patience);
}

std::vector<double> Recording::intervals() const {
  std::vector<uint64_t> ticks(timestamp_count_);
  device_.check(device_.api().vkGetQueryPoolResults(device_.handle(), timestamps_.get(), 0, timestamp_count_,
                                                    ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                "read timestamps");
  const Adapter& adapter = device_.adapter();
  const uint64_t mask = UINT64_MAX >> (64 - adapter.timestamp_bits);
  std::vector<double> result;
  for (size_t i = 1; i < ticks.size(); ++i) {
    result.push_back(static_cast<double>((ticks[i] - ticks[i - 1]) & mask) * adapter.timestamp_nanoseconds * 1e-6);
  }
  return result;
}

}  // namespace pumice::vulkan

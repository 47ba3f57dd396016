#include "vulkan/io_bindings.h"

#include <algorithm>

namespace pumice::vulkan {
namespace {

using plan::Arena;
using plan::Region;

/// With the bytes beyond its end that kernels may touch.
Region padded(Region region) {
  region.size = (region.size + plan::alignment - 1) / plan::alignment * plan::alignment;
  return region;
}

bool intersects(const Region& a, const Region& b) {
  return a.arena == b.arena && a.buffer == b.buffer && a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

bool contains(const Region& whole, const Region& part) {
  return intersects(whole, part) && whole.offset <= part.offset && part.offset + part.size <= whole.offset + whole.size;
}

/// Where storage buffers are few, a kernel reaches neighbouring tensors through one, so they must stay neighbours.
bool shares_a_binding(const plan::Plan& plan, const Region& tensor) {
  return std::any_of(plan.dispatches.begin(), plan.dispatches.end(), [&](const plan::Dispatch& dispatch) {
    return std::any_of(dispatch.bindings.begin(), dispatch.bindings.end(),
                       [&](const Region& bound) { return intersects(tensor, bound) && !contains(tensor, bound); });
  });
}

}  // namespace

bool overlap(const VulkanRange& a, const VulkanRange& b) {
  return a.buffer == b.buffer && std::max(a.offset, b.offset) < std::min(a.offset + a.size, b.offset + b.size);
}

bool can_bind_each_tensor(const plan::Plan& plan) {
  const auto shares = [&](const plan::Transfer& transfer) { return shares_a_binding(plan, padded(transfer.region)); };
  return std::ranges::none_of(plan.inputs, shares) && std::ranges::none_of(plan.outputs, shares);
}

IoBindings::IoBindings(const plan::Plan& plan, const Workspace& workspace, uint64_t least_left)
    : workspace_(workspace) {
  for (const auto* transfers : {&plan.inputs, &plan.outputs}) {
    for (const plan::Transfer& transfer : *transfers) {
      const Region& region = transfer.region;
      if (region.size == 0 || region.size >= least_left || &workspace.host_buffer(region) == &workspace.buffer(region))
        continue;
      add_copy(region, workspace.host_buffer(region).handle(), region.offset);
    }
  }
}

IoBindings::IoBindings(const plan::Plan& plan, const Workspace& workspace, const Endpoints& endpoints)
    : workspace_(workspace), has_endpoints_(true) {
  const std::vector<Endpoint>& inputs = endpoints.inputs;
  const std::vector<Endpoint>& outputs = endpoints.outputs;
  for (size_t i = 0; i < inputs.size(); ++i) connect(plan, plan.inputs.at(i), inputs[i], false);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Region& region = plan.outputs.at(i).region;
    const VulkanRange written{outputs[i].range.buffer, outputs[i].range.offset, padded(region).size};
    const auto is_touched = [&](const Endpoint& other) {
      return &other != &outputs[i] && overlap(other.range, written);
    };
    connect(plan, plan.outputs[i], outputs[i],
            std::any_of(inputs.begin(), inputs.end(), is_touched) ||
                std::any_of(outputs.begin(), outputs.end(), is_touched));
  }
}

void IoBindings::connect(const plan::Plan& plan, const plan::Transfer& transfer, const Endpoint& endpoint,
                         bool is_aliased) {
  const Region& region = transfer.region;
  if (region.size == 0) return;
  const Region whole = padded(region);
  const VulkanRange& range = endpoint.range;
  const bool is_far = endpoint.is_mapped && workspace_.is_far(region.arena, region.size);
  if (is_aliased || is_far || range.offset % plan::alignment != 0 || range.size < whole.size ||
      shares_a_binding(plan, whole)) {
    add_copy(region, range.buffer, range.offset);
    if (transfer.is_state) after_.push_back({before_.back().to, before_.back().from});
  } else {
    moved_.emplace_back(whole, range);
  }
}

void IoBindings::add_copy(const Region& region, VkBuffer other, uint64_t other_offset) {
  const VulkanRange inside{workspace_.buffer(region).handle(), region.offset, region.size};
  const VulkanRange outside{other, other_offset, region.size};
  if (region.arena == Arena::inputs) {
    before_.push_back({outside, inside});
  } else {
    after_.push_back({inside, outside});
  }
}

VulkanRange IoBindings::locate(const Region& region) const {
  for (const auto& [tensor, range] : moved_) {
    if (contains(tensor, region)) return {range.buffer, range.offset + region.offset - tensor.offset, region.size};
  }
  return {workspace_.buffer(region).handle(), region.offset, region.size};
}

}  // namespace pumice::vulkan

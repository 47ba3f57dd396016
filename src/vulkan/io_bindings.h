// How a plan's inputs and outputs reach its kernels: in place, or by copies around them.
#pragma once

#include <vector>

#include "pumice/vulkan.h"
#include "vulkan/workspace.h"

namespace pumice::vulkan {

/// A caller's memory for one input or output.
struct Endpoint {
  VulkanRange range;
  bool is_mapped = false;
};

/// One for each of a plan's inputs and outputs.
struct Endpoints {
  std::vector<Endpoint> inputs, outputs;
};

struct Copy {
  VulkanRange from, to;  ///< Of one size.
};

/// Whether the first `a.size` and `b.size` bytes share one.
bool overlap(const VulkanRange& a, const VulkanRange& b);
/// Whether every input and output has storage buffers of its own, and so can be reached wherever it lies.
bool can_bind_each_tensor(const plan::Plan& plan);

class IoBindings {
 public:
  /// Through the workspace's host buffers. Tensors of `least_left` bytes or more are left for the caller to copy, in
  /// submissions before and after.
  IoBindings(const plan::Plan& plan, const Workspace& workspace, uint64_t least_left = UINT64_MAX);
  IoBindings(const plan::Plan& plan, const Workspace& workspace, const Endpoints& endpoints);

  /// Where a kernel finds what the plan put in `region`.
  VulkanRange locate(const plan::Region& region) const;
  const Workspace& workspace() const { return workspace_; }
  const std::vector<Copy>& copies_before() const { return before_; }
  const std::vector<Copy>& copies_after() const { return after_; }
  /// Whether other work on the queue may touch the inputs and outputs, with no wait of the host between.
  bool has_endpoints() const { return has_endpoints_; }

 private:
  void add_copy(const plan::Region& region, VkBuffer other, uint64_t other_offset);
  void connect(const plan::Plan& plan, const plan::Transfer& transfer, const Endpoint& endpoint, bool is_aliased);

  const Workspace& workspace_;
  bool has_endpoints_ = false;
  std::vector<std::pair<plan::Region, VulkanRange>> moved_;
  std::vector<Copy> before_, after_;
};

}  // namespace pumice::vulkan

// Streams weights to the device, so that neither the staging memory nor the prepared tensors grow with the model.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "vulkan/commands.h"

namespace pumice::vulkan {

/// Puts each upload into its region of `buffers`. `on_done` is called after each, from any thread.
void upload(Device& device, const std::vector<Buffer>& buffers, std::span<const plan::Upload> uploads,
            const Patience& patience, const std::function<void()>& on_done);

}  // namespace pumice::vulkan

// Shares a shader's storage buffers out among its tensors.
#pragma once

#include <optional>
#include <vector>

#include "kernels/access/context.h"
#include "plan/plan.h"

namespace pumice::plan {

struct Bindings {
  std::vector<kernels::Binding> of_tensors;
  std::vector<Region> regions;
};

/// One binding from `first`, or as many as `region` spans.
kernels::Binding own_binding(uint32_t first, const Region& region, const Capabilities& capabilities);

/// Binds the `needed` part of each of `tensors`, if the device has enough storage buffers. A binding for each lets
/// drivers see that they do not alias, so tensors share only where there are too few.
std::optional<Bindings> assign_bindings(const std::vector<Region>& tensors, const std::vector<Region>& needed,
                                        const Capabilities& capabilities);

}  // namespace pumice::plan

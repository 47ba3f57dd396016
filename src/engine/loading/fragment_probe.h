// Asks a device which thread holds which element of a cooperative matrix.
#pragma once

#include "vulkan/commands.h"
#include "vulkan/pipelines.h"

namespace pumice::engine {

/// Nothing if the answer is not of the form that `FragmentLayout` describes. The device must have matrices.
std::optional<FragmentLayout> probe_fragments(vulkan::Device& device, vulkan::PipelineStore& store,
                                              const vulkan::Patience& patience);

}  // namespace pumice::engine

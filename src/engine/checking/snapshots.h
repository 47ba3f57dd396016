// Reads a device's memory around a run, for `locate_fault`.
#pragma once

#include "engine/checking/locate.h"
#include "engine/execution/host_io.h"
#include "engine/loading/device_program.h"

namespace pumice::engine {

/// Replays `recording` of `plan` from the first state.
Snapshot run_and_snapshot(DeviceProgram& program, HostIo& io, const plan::Plan& plan, vulkan::Recording& recording,
                          std::span<const Tensor> inputs);

}  // namespace pumice::engine

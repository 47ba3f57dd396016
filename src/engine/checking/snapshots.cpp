#include "engine/checking/snapshots.h"

#include <algorithm>

namespace pumice::engine {

Snapshot run_and_snapshot(DeviceProgram& program, HostIo& io, const plan::Plan& plan, vulkan::Recording& recording,
                          std::span<const Tensor> inputs) {
  using plan::Arena;
  program.drop_state();
  program.fill_state();
  Snapshot snapshot{.state_before = program.workspace().download(Arena::state, program.patience())};
  io.execute(plan, recording, inputs);
  for (const Arena arena : {Arena::state, Arena::inputs, Arena::outputs, Arena::scratch})
    snapshot.after.at(static_cast<size_t>(arena)) = program.workspace().download(arena, program.patience());
  if (plan.inputs.empty() || !plan.inputs.back().is_state) return snapshot;
  // A segment's states lie among its inputs.
  snapshot.state_before = program.workspace().download(Arena::inputs, program.patience());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const plan::Region& region = plan.inputs[i].region;
    std::copy_n(inputs[i].data(), region.size, snapshot.state_before.at(region.buffer).data() + region.offset);
  }
  return snapshot;
}

}  // namespace pumice::engine

#include "engine/checking/snapshots.h"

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
  return snapshot;
}

}  // namespace pumice::engine

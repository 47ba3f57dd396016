// Work that is split among workgroups, and finished by whichever of them ends last. No workgroup waits for another.
#pragma once

#include "kernels/access/context.h"

namespace pumice::kernels {

/// Partial results and counters take two more bindings, and pay only where the chip is known to be large.
inline bool may_split(const Capabilities& capabilities) {
  return capabilities.max_storage_buffers >= 8 && capabilities.compute_units != 0;
}

/// Publishes what this workgroup wrote to coherent memory, and tells whether the other `parts` of `block` have all done
/// so. `counters` is a temporary with a word for each block; the vector at `flag` of `memory` passes the answer on.
Bool arrives_last(Context& context, int counters, const Expr& block, int parts, const shader::Shared& memory, int flag);

}  // namespace pumice::kernels

// Split-K: several workgroups share one sum. The last to finish, found with an atomic counter, adds the partial sums in
// a fixed order. No workgroup waits for another.
#pragma once

#include "kernels/access/context.h"

namespace pumice::kernels {

/// Partial results and counters take two more bindings, and pay only on a chip of several units.
inline bool can_split_k(const Capabilities& capabilities) {
  // A software driver has no units to fill.
  const bool has_units = capabilities.compute_units != 0 || !capabilities.family.compiles_slowly;
  return capabilities.max_storage_buffers >= 8 && has_units;
}

/// Publishes what this workgroup wrote to coherent memory, and tells whether the other `parts` of `block` have all done
/// so. `counters` is a temporary with a word for each block; the vector at `flag` of `memory` passes the answer on.
Bool is_last_split(Context& context, int counters, const Expr& block, int parts, const shader::Shared& memory,
                   int flag);

}  // namespace pumice::kernels

#pragma once

#include "kernels/problem.h"
#include "plan/plan.h"

namespace pumice::plan {

/// The bytes of a tensor whose allocation is at `region`.
Footprint footprint(const kernels::Storage& storage, const Shape& shape, Region region, const SymbolValues& symbols);
/// Appends the part of `whole` that lies in `window`.
void append_within(std::vector<Footprint>& list, const Footprint& whole, const Region& window);

}  // namespace pumice::plan

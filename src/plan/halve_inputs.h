// Sends an input across the bus as halves, where the plan would round it to those anyway. No bit of a result changes.
#pragma once

#include "plan/plan.h"
#include "target/capabilities.h"

namespace pumice::plan {

/// Gives each rounded input of `least_bytes` or more a region of halves, from which a new first dispatch widens it into
/// its old place. Returns the module of those dispatches, or null if there are none.
std::shared_ptr<const Module> halve_inputs(Plan& plan, const Capabilities& capabilities, uint64_t least_bytes);

}  // namespace pumice::plan

// Independent checks of a finished plan. They share no code with the planner, and see what the validation layer
// cannot: races between dispatches.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "target/capabilities.h"

namespace pumice::plan {

/// A sentence for each of these faults; none for a sound plan.
/// - Two dispatches with no barrier between them touch one byte, and at least one writes it.
/// - A footprint lies outside its dispatch's bindings, or a binding outside its buffer or off the alignment.
/// - A dispatch writes weights or inputs, or reads outputs, or reads scratch that no dispatch has written.
/// - A byte of an output is never written.
std::vector<std::string> find_hazards(const Plan& plan);

/// A sentence for each limit that the plan exceeds, and each feature that its modules use and the device lacks.
std::vector<std::string> find_exceeded_limits(const Plan& plan, const Capabilities& capabilities);

/// Whether the two have a byte in common.
bool share_a_byte(const Footprint& a, const Footprint& b);
/// Whether every byte of `footprint` is in one of `others`.
bool is_covered(const Footprint& footprint, std::span<const Footprint> others);

}  // namespace pumice::plan

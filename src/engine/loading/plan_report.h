// Describing a plan to people.
#pragma once

#include <string>

#include "plan/plan.h"
#include "pumice/report.h"

namespace pumice::engine {

DispatchInfo describe_dispatch(const plan::Dispatch& dispatch);
/// All but `staging_bytes`, which depends on the device.
Summary summarize(const plan::Plan& plan);
/// The device memory that a plan needs.
uint64_t total_bytes(const Summary& summary);
/// As in "1.5 MiB".
std::string describe_bytes(uint64_t bytes);
/// What the memory goes to, with the largest activations and where they come from.
std::string describe_memory(const plan::Plan& plan);

}  // namespace pumice::engine

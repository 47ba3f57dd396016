// Cuts a stage's workgroups into runs that each reach little enough memory to be bound.
#pragma once

#include <map>
#include <vector>

#include "kernels/access/context.h"
#include "plan/plan.h"

namespace pumice::plan {

/// The addresses that a shader computes, in terms of its workgroup.
struct Trace {
  int group = 0;  ///< The id of that local variable.
  Expr thread;
  std::map<int, Expr> meanings;
  std::vector<kernels::Context::Access> accesses;
};

struct Slice {
  int64_t first, count;
  std::vector<Region> needed;  ///< Of each tensor.
};

/// Slices of at most `most_groups`, in order. They stop at a single workgroup that cannot be bound.
std::vector<Slice> slice_to_fit(const Trace& trace, const std::vector<kernels::MemoryId>& ids,
                                const std::vector<Region>& tensors, int64_t groups, int64_t most_groups,
                                const kernels::Problem& problem);

}  // namespace pumice::plan

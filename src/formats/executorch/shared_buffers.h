// The mutable buffers that the methods of a file share.
//
// `MemoryPlanningPass(share_mutable_buffers=True)` leaves no flag. It gives every method one more arena, of one size,
// that holds those buffers alone, each at the same offset everywhere.
#pragma once

#include "formats/executorch/container.h"

namespace pumice::formats::executorch {

/// All of the file's, by offset, whether or not `method` uses them. Nothing unless it and another were planned so.
std::optional<std::vector<const pte::Tensor*>> find_shared_buffers(const Container& container,
                                                                   const pte::Method& method);

}  // namespace pumice::formats::executorch

// What ExecuTorch's `XnnpackPartitioner` leaves for a delegate: a list of XNNPACK's nodes, with images channels-last.
#pragma once

#include "formats/executorch/builder.h"

namespace pumice::formats::executorch {

/// Appends the blob's calls. `input` gives the argument at a position, and the result has the outputs by theirs. All
/// are in the order of their dimensions in memory, and a 0-d tensor is a vector.
std::map<size_t, Argument> read_xnnpack_blob(const Storage& blob, NamedData named, Builder& builder,
                                             const std::function<Argument(size_t position)>& input);

}  // namespace pumice::formats::executorch

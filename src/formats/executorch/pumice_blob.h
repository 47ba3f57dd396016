// What `PumicePartitioner` leaves for a delegate: a header of 64 bytes, and then a .pt2 archive of its part.
// The header holds "PMCE", the version (1) and flags (1: run as fp16), the last two as little-endian 32-bit numbers.
#pragma once

#include "formats/executorch/builder.h"

namespace pumice::formats::executorch {

/// The part as a method of its own.
Method read_pumice_blob(const Storage& blob);
/// A part's name for the buffer of this full name: "b_block_0_cache" for "block.0.cache".
std::string placeholder_name(std::string buffer);
/// Adds the buffers that `part` changes to the shared ones.
void share_buffers_of(const Program& part, Builder& builder);
/// Appends the calls and weights of `part`, and returns its outputs. Its dynamic sizes are left to the lowerings.
std::vector<Argument> merge(Builder& builder, Program part, const std::vector<Argument>& inputs);

}  // namespace pumice::formats::executorch

// A method's graph, to and from the tables of the index.
#pragma once

#include "formats/packed/codes.h"
#include "formats/packed/packed.h"

namespace pumice::formats::packed {

/// Gives the number of a block with these elements.
using StoreBlock = std::function<int(const Tensor&)>;
/// Gives a block as a tensor of this type.
using LoadBlock = std::function<Tensor(int, DType, std::vector<int64_t>)>;

flatbuffers::Offset<stored::Method> write_graph(flatbuffers::FlatBufferBuilder& builder, const Method& method,
                                                const std::map<NodeId, Weight>& weights, const StoreBlock& store);
/// The work is bounded by a multiple of `index_bytes`.
Graph read_graph(const stored::Method& method, size_t index_bytes, const LoadBlock& load);

}  // namespace pumice::formats::packed

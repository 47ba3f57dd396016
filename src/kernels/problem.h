// What the planner asks of a kernel: one primitive, the work fused around it, and where its tensors live.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "target/capabilities.h"

namespace pumice::kernels {

/// How large a kernel lets an index grow as it passes through views.
constexpr int64_t most_index_atoms = 1024;

/// A tensor in memory: element `index` is at `offset + index . strides` of its allocation.
struct Storage {
  int allocation = -1;
  DType dtype = DType::f32;  ///< float16 may stand in for a node's float32.
  Expr offset;
  Index strides;
  bool is_weight = false;

  Expr address(const Index& index) const;
};

/// Roughly how many elements apart in memory the neighbours along each dimension are; 0 if they coincide or nothing is
/// known. They decide only speed.
using StrideEstimates = std::vector<double>;
/// The dimensions from the slowest to the fastest. Those of unknown stride or size 1 come first.
std::vector<int> order_by_stride(const StrideEstimates& strides);

/// For each node of a graph, its strides and its memory. A node with no home is computed wherever it is read.
struct Layout {
  std::vector<std::optional<Storage>> homes;
  std::vector<StrideEstimates> strides;
};

/// A norm along the depth of a product's left factor. The product may take the norm's input in its place, gather each
/// row's statistics as it goes, and scale its results. That saves the wait for the norm, and often its dispatch.
struct FusedNorm {
  NodeId norm;
  NodeId stored;  ///< The result of the norm's own kernel.
  Index index;    ///< Into the norm, in terms of the left factor's axes.
  /// The casts and gains between the two, which are then computed in float32: the input's range is not the result's.
  std::vector<NodeId> widened;
  /// Whether the left factor would then be halves straight from memory, which cannot overflow when they are rounded.
  bool reads_halves;
};

/// The work of one kernel. It computes `anchor`, turns each element into one of `root` by elementwise ops and
/// one-to-one views, and stores that.
struct Group {
  NodeId anchor = -1;
  NodeId root = -1;
  Index root_index;  ///< In terms of the anchor's axes.
  /// Whether the anchor is only read and stored again, as when one tensor is needed in two places.
  bool is_copy = false;
  Storage destination;
  StrideEstimates result_strides;  ///< Of the destination, along the anchor's dimensions.
  /// If set, two neighbouring columns of a product make one element of `root`, as a gate and its value do. These are
  /// the views of the even and of the odd columns. The kernel must deliver both of a pair together.
  std::optional<std::array<NodeId, 2>> pair;
  std::optional<FusedNorm> norm;
};

struct Problem {
  const Graph& graph;
  const Layout& layout;
  const Group& group;
  const Capabilities& capabilities;
  /// The sizes now. They may steer the choice of a variant, but a shader must hold for all sizes.
  const SymbolValues& symbols;
  /// Whether float32 operands may be rounded to halves.
  bool half_precision;
  /// Whether to offer even the variants that rank too low to be worth timing, as when one of them was saved.
  bool offers_all = false;

  const Node& node() const { return graph[group.anchor]; }
  const Node& operand(int position) const { return graph[node().inputs.at(position)]; }
  const StrideEstimates& operand_strides(int position) const { return layout.strides[node().inputs.at(position)]; }
  int64_t now(const Expr& size) const { return size.evaluate(symbols); }
  const GpuFamily& family() const { return capabilities.family; }
  /// How many workgroups run side by side at the least.
  int64_t compute_units() const { return capabilities.likely_compute_units(); }
};

}  // namespace pumice::kernels

// A kernel's only way to its tensors. Views, padding, layout, dtype and fused work are applied here, once for all
// kernels. Kernels ask for single elements; loads and stores of neighbours merge into vectors wherever the index
// arithmetic shows that they are aligned.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "kernels/access/buffer_view.h"
#include "kernels/access/operand.h"
#include "kernels/kernel.h"

namespace pumice::kernels {

/// One of the plan's allocations, or one of the recipe's temporaries.
struct MemoryId {
  enum class Kind : uint8_t { allocation, temporary };
  Kind kind;
  int index;

  static MemoryId of(const Storage& storage) { return {Kind::allocation, storage.allocation}; }
  bool operator==(const MemoryId&) const = default;
};

/// Memory, and how a shader uses it.
struct Use {
  MemoryId id;
  Usage usage;
  bool operator==(const Use&) const = default;
};

/// A prefetch issues the memory reads of a load and none of its arithmetic, so its value means nothing. The real load
/// later finds those reads already made.
enum class Fetch : uint8_t { value, prefetch };

class Context {
 public:
  using Binder = std::function<Binding(const Use&)>;
  Context(const Problem& problem, Shader& shader, Binder bind, Expr group, Expr thread, const Stage& stage);

  const Problem& problem() const { return problem_; }
  Shader& shader() const { return shader_; }
  /// This workgroup among `Stage::groups`, and this thread within it. In a stage that uses subgroups, each run of
  /// `subgroup_size` threads is one subgroup, in order.
  const Expr& group() const { return group_; }
  const Expr& thread() const { return thread_; }
  U32 argument(int position) const { return shader_.push_constant(shader::push::Argument{position}); }
  /// Which of `Stage::repeats` this is.
  U32 repeat() const { return shader_.push_constant(shader::push::Repeat{}); }
  /// `min(position, extent - 1)`, as an index that is known to be in range.
  Expr clamped(const Expr& position, const Expr& extent) const;
  /// One component of the vector that starts at the aligned position `first`. Where `extent` allows, the vector is
  /// moved into range as a whole, which keeps it one load.
  Expr clamped_component(const Expr& first, int component, int vector_width, const Expr& extent) const;
  /// `unflatten`, with each position computed once and then taken as given.
  Index unravel(const Expr& position, const Shape& shape) const;

  /// An element of one of the anchor's operands. `index` must be in range unless `guard` is false, and then the
  /// result is arbitrary.
  Element load(int operand, const Index& index, std::optional<Bool> guard = {});
  /// Issues the memory reads of the same `load` now, to hide their latency.
  void prefetch(int operand, const Index& index, std::optional<Bool> guard = {});
  /// Whether the left factor comes without `Group::norm`, so that the kernel must apply that to its results.
  bool fuses_norm() const { return stage_.fuses_norm; }
  /// The element of that norm's input behind `index` of the left factor.
  F32 load_norm_input(const Index& index);
  /// What the norm multiplies a row by, given the sum of its input's elements and of their squares.
  F32 norm_factor(F32 sum, F32 squares) const;
  /// Four elements of an operand that `holds_bytes`, as one word.
  U32 load_bytes(int operand, const std::vector<Index>& four, Bool guard, Fetch fetch);
  /// An element of an anchor that is itself pointwise.
  Element compute(const Index& index);
  /// Delivers the anchor's elements at `indices`, in its dtype. Each must be delivered once. List neighbours in turn.
  void store(const std::vector<Index>& indices, const std::vector<Element>& values);
  /// Issues the memory reads of the work fused after the anchor.
  void prefetch_for_store(const Index& index);

  /// The memory behind an operand that needs no fused work.
  BufferView memory_of(const PlainHalves& operand);
  BufferView temporary(int position, Usage usage) { return buffer({{MemoryId::Kind::temporary, position}, usage}); }

  /// The nodes that were read from memory.
  const std::set<NodeId>& nodes_read() const { return nodes_read_; }

  /// Every address in use, with its tensor's home.
  struct Access {
    const Storage* storage;
    Expr address;
  };
  const std::vector<Access>& accesses() const { return accesses_; }

 private:
  struct Frame;
  BufferView buffer(const Use& use) { return {shader_, problem_.capabilities, bind_(use), use.usage}; }
  BufferView buffer_to_read(const Storage& home);
  /// `index` into a view of this shape. If the view would multiply it to a large expression, its positions are computed
  /// first and taken as given, so that a chain of views costs its length.
  Index ready_for(const op::View& view, Index index, const Shape& shape) const;
  /// The same address, with the offset of a slice or of a part of a concat in a push constant. Kernels that differ only
  /// in that then share a pipeline. The first access along each `path` sets the offset, and the others count from it.
  Expr with_offset_pushed(const Storage& storage, uint64_t path, const Expr& address);
  Element read(NodeId id, Frame& frame);
  Element read_memory(NodeId id, const Frame& frame);
  std::optional<U32> read_word(NodeId id, std::vector<Index> four, Bool guard, Fetch fetch);
  Element evaluate(NodeId id, Frame& frame);
  Element evaluate_view(NodeId id, const Frame& frame);
  Element evaluate_concat(const Node& node, const Frame& frame);
  Element evaluate_gather(const Node& node, Frame& frame);

  const Problem& problem_;
  Shader& shader_;
  Binder bind_;
  Expr group_, thread_;
  const Stage& stage_;
  /// While the epilogue is evaluated: the anchor's value, or those of a pair.
  std::map<NodeId, Element> delivered_;
  std::set<NodeId> nodes_read_;
  std::vector<Access> accesses_;
  /// By allocation, path and the elements in a unit; nothing where the offset stays in the code.
  std::map<std::tuple<int, uint64_t, int64_t>, std::optional<Expr>> view_offsets_;
};

}  // namespace pumice::kernels
